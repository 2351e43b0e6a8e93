// Ranks up to kBlockCapacity keys in one block's shared memory.
//
// A sample of 127 keys cuts the range into gaps and each gap is cut evenly into bins, so bins hold
// a few keys whatever the distribution. A key's rank is its bin's start plus the smaller keys there.
#pragma once

#include "cuda/work.cuh"

namespace flaggems_cpp::cuda {

// In a sparse rank: no other key is equal.
inline constexpr u32 kAlone = 1U << 31;

// A range of keys that a block ranks at once.
struct Piece {
  u32 count;
  u32 bucket_start;  // Entries for groups are placed from here.
  u32 keys_before;   // In the bucket's earlier pieces.
  u32 groups_before;
};

inline constexpr u32 kGaps = 128;
inline constexpr u32 kGapBins = 64;
inline constexpr u32 kLocalSplitters = 1024;

struct BlockRankMemory {
  u64 key[kBlockCapacity];
  union {
    struct {
      alignas(16) u16 bin[kGaps * kGapBins + 8];
      u64 sample[kGaps];
      u64 tree[kGaps];
      u64 bound[kGaps + 1];
    } bins;
    u32 tag[kBlockCapacity];
    u32 listed[kBlockCapacity];  // A caller's positions, which are read before anything is written.
  };
  u32 heads[kBlockCapacity / 32 + 1];  // A bit at each group's rank, and one at the end.
  u32 heads_before[kBlockCapacity / 32 + 1];
  u64 splitter[kLocalSplitters];  // Left alone, for callers.
};

// Where the i-th smallest of 2^depth - 1 keys lies in a search tree stored level by level.
FGC_DEVICE u32 tree_node(u32 i, int depth) {
  return ((1U << depth) + i + 1) >> __ffs(static_cast<int>(i + 1));
}

// The k-th of `samples` positions spread evenly, with jitter, over [0, count).
FGC_DEVICE u32 sample_position(u32 k, u32 samples, u32 count) {
  const float share = (static_cast<float>(k) + static_cast<float>(scramble(k) >> 8) * 0x1p-24F) /
                      static_cast<float>(samples);
  return lesser(static_cast<u32>(share * static_cast<float>(count)), count - 1);
}

// The keys of one thread: items threadIdx.x + k * kThreads.
class BlockRanker {
 public:
  FGC_DEVICE explicit BlockRanker(u32 count)
      : memory_(stage_memory<BlockRankMemory>()), count_(count) {}

  template <class Position>
  FGC_DEVICE u32 run(const RankInput& in, const RankOutputs& out, const Piece& piece,
                     Position position) {
    u32 at[kItems] = {};
    const u64* keys = global(in.key);
    const int tag_bits = in.tag_bits;
    const u32* tags = in.tag;
    each([&](u32 k, u32 item) {
      at[k] = position(item);
      key_[k] = keys[at[k]];
      tag_[k] = tags != nullptr ? global(tags)[at[k]] : in.code.tag(at[k]);
    });
    u64 sample = kMaxKey;
    if (count_ > kFewKeys && threadIdx.x < kGaps - 1) {
      sample = keys[position(sample_position(threadIdx.x, kGaps - 1, count_))] >> tag_bits;
    }
    KeyRange range;
    each([&](u32 k, u32 /*item*/) {
      tag_[k] = tag_bits != 0 ? static_cast<u32>(key_[k] & low_mask(tag_bits)) : tag_[k];
      key_[k] >>= tag_bits;
      range.add(key_[k]);
    });
    if (threadIdx.x <= kBlockCapacity / 32) {
      memory_.heads[threadIdx.x] = threadIdx.x == count_ / 32 ? 1U << (count_ % 32) : 0;
    }
    if (count_ > kFewKeys) {
      choose_bins(block_range(range), sample);
      fill_bins();
    } else {
      each([&](u32 k, u32 item) {
        memory_.key[item] = key_[k];
        state_[k] = count_ << 16;
      });
    }
    __syncthreads();
    count_smaller();
    gather_groups(out);

    if (u32* results = out.result; results != nullptr) {
      const bool dense = out.dense;
      each([&](u32 k, u32 /*item*/) {
        const u32 rank = state_[k] & ~kLeader;
        global(results)[at[k]] = dense ? piece.groups_before + group_at(rank)
                                       : (piece.keys_before + rank) | (is_head(rank + 1) ? kAlone : 0);
      });
    }
    __syncthreads();
    write_groups(out, piece);
    const u32 groups = group_at(count_);
    __syncthreads();
    return groups;
  }

 private:
  // So few keys are cheaper to compare with each other than to bin.
  static constexpr u32 kFewKeys = 192;
  static constexpr u32 kLeader = 1U << 31;
  static constexpr u32 kOneKey = 1U << 31;  // All keys in the bin are equal.
  static constexpr int kDepth = 7;

  template <class F>
  FGC_DEVICE void each(F f) const {
    FGC_UNROLL
    for (u32 k = 0; k < kItems; ++k) {
      if (threadIdx.x + k * kThreads < count_) {
        f(k, threadIdx.x + k * kThreads);
      }
    }
  }

  // Sorts the sample into a search tree: eight threads count the samples below one.
  FGC_DEVICE void choose_bins(KeyRange range, u64 sample) {
    auto& bins = memory_.bins;
    reinterpret_cast<uint4*>(bins.bin)[threadIdx.x] = uint4{0, 0, 0, 0};
    if (threadIdx.x < kGaps) {
      bins.sample[threadIdx.x] = lesser(sample, range.high);
    }
    __syncthreads();
    const u32 own = threadIdx.x / 8;
    const u64 key = bins.sample[own];
    u32 rank = 0;
    FGC_UNROLL
    for (u32 base = 0; base < kGaps; base += 8) {
      const u32 other = base + threadIdx.x % 8;
      rank += (other < own ? bins.sample[other] <= key : bins.sample[other] < key) ? 1 : 0;
    }
    FGC_UNROLL
    for (int step = 1; step < 8; step *= 2) {
      rank += __shfl_xor_sync(kAllLanes, rank, step);
    }
    if (threadIdx.x % 8 == 0) {
      bins.bound[rank + 1] = key;
      bins.tree[rank + 1 < kGaps ? tree_node(rank, kDepth) : 0] = key;
    }
    if (threadIdx.x == 0) {
      bins.bound[0] = range.low;
    }
    __syncthreads();
  }

  // Copies the keys into their bins. Leaves in state_ the range to search: end << 16 | start.
  FGC_DEVICE void fill_bins() {
    auto& bins = memory_.bins;
    each([&](u32 k, u32 /*item*/) {
      u32 node = 1;
      FGC_UNROLL
      for (int level = 0; level < kDepth; ++level) {
        node = 2 * node + (bins.tree[node] < key_[k] ? 1 : 0);
      }
      // A gap's last bin is for its upper bound, which is often a frequent key.
      const u64 low = bins.bound[node - kGaps];
      const u64 high = bins.bound[node - kGaps + 1];
      const int shift = greater(bit_length(high - low) - 6, 0);
      const u32 step = lesser(static_cast<u32>((key_[k] - low) >> shift), kGapBins - 2);
      const u32 bin = (node - kGaps) * kGapBins + (key_[k] == high ? kGapBins - 1 : step);
      const u32 half = 16 * (bin % 2);
      const u32 pair = atomicAdd(reinterpret_cast<u32*>(bins.bin) + bin / 2, 1U << half);
      state_[k] = bin << 16 | ((pair >> half) & 0xffff) | (key_[k] == high || shift == 0 ? kOneKey : 0);
    });
    __syncthreads();

    uint4& own = reinterpret_cast<uint4*>(bins.bin)[threadIdx.x];
    const uint4 sizes = own;
    const u32 both = sizes.x + sizes.y + sizes.z + sizes.w;
    u32 start = block_scan((both >> 16) + (both & 0xffff)).before;
    const auto starts = [&start](u32 pair) {
      const u32 result = start | (start + (pair & 0xffff)) << 16;
      start = (result >> 16) + (pair >> 16);
      return result;
    };
    own = uint4{starts(sizes.x), starts(sizes.y), starts(sizes.z), starts(sizes.w)};
    __syncthreads();

    each([&](u32 k, u32 /*item*/) {
      const u32 bin = (state_[k] & ~kOneKey) >> 16;
      const u32 begin = bins.bin[bin];
      memory_.key[begin + (state_[k] & 0xffff)] = key_[k];
      state_[k] = ((state_[k] & kOneKey) != 0 ? begin : bins.bin[bin + 1]) << 16 | begin;
    });
  }

  // Leaves in state_ the number of smaller keys, and kLeader in one member of each group.
  FGC_DEVICE void count_smaller() {
    each([&](u32 k, u32 /*item*/) {
      u32 rank = state_[k] & 0xffff;
      const u32 end = state_[k] >> 16;
      FGC_NO_UNROLL
      for (u32 other = rank; other < end; other += 2) {
        rank += memory_.key[other] < key_[k] ? 1 : 0;
        rank += other + 1 < end && memory_.key[other + 1] < key_[k] ? 1 : 0;
      }
      const u32 bit = 1U << (rank % 32);
      state_[k] = rank | ((atomicOr(&memory_.heads[rank / 32], bit) & bit) == 0 ? kLeader : 0);
    });
    __syncthreads();
  }

  // Puts each group's key and smallest tag at its rank, and counts the heads.
  FGC_DEVICE void gather_groups(const RankOutputs& out) {
    each([&](u32 k, u32 /*item*/) {
      if ((state_[k] & kLeader) != 0) {
        memory_.key[state_[k] & ~kLeader] = key_[k];
        memory_.tag[state_[k] & ~kLeader] = tag_[k];
      }
    });
    if (warp() == kWarps - 1) {
      u32 sum = 0;
      FGC_UNROLL
      for (u32 k = 0; k < kItems; ++k) {
        sum += __popc(memory_.heads[lane() * kItems + k]);
      }
      sum = warp_exclusive_sum(sum);
      FGC_UNROLL
      for (u32 k = 0; k < kItems; ++k) {
        memory_.heads_before[lane() * kItems + k] = sum;
        sum += __popc(memory_.heads[lane() * kItems + k]);
      }
      if (lane() == 31) {
        memory_.heads_before[32 * kItems] = sum;
      }
    }
    __syncthreads();
    if (out.tag != nullptr) {
      each([&](u32 k, u32 /*item*/) {
        if ((state_[k] & kLeader) == 0) {
          atomicMin(&memory_.tag[state_[k]], tag_[k]);
        }
      });
    }
  }

  // A thread owns ranks here, so that the stores coalesce.
  FGC_DEVICE void write_groups(const RankOutputs& out, const Piece& piece) const {
    FGC_NO_UNROLL
    for (u32 rank = threadIdx.x; rank < count_; rank += kThreads) {
      const u32 sorted = piece.bucket_start + piece.keys_before + rank;
      if (out.splitter != nullptr && ((sorted + 1) & low_mask(out.splitter_shift)) == 0) {
        out.splitter[sorted >> out.splitter_shift] = memory_.key[head_up_to(rank)];
      }
      if (!is_head(rank)) {
        continue;
      }
      const u32 entry =
          out.dense ? piece.bucket_start + piece.groups_before + group_at(rank) : sorted;
      if (out.key != nullptr) {
        global(out.key)[entry] = memory_.key[rank];
      }
      if (out.tag != nullptr) {
        global(out.tag)[entry] = memory_.tag[rank];
      }
      if (out.size != nullptr) {
        global(out.size)[entry] = head_after(rank) - rank;
      }
    }
  }

  FGC_DEVICE bool is_head(u32 rank) const { return (memory_.heads[rank / 32] >> (rank % 32) & 1) != 0; }

  FGC_DEVICE u32 group_at(u32 rank) const {
    return memory_.heads_before[rank / 32] + count_below(memory_.heads[rank / 32], rank % 32);
  }

  FGC_DEVICE u32 head_after(u32 rank) const {
    u32 word = rank / 32;
    u32 bits = memory_.heads[word] & (~1U << (rank % 32));
    while (bits == 0) {
      bits = memory_.heads[++word];
    }
    return 32 * word + __ffs(static_cast<int>(bits)) - 1;
  }

  FGC_DEVICE u32 head_up_to(u32 rank) const {
    u32 word = rank / 32;
    u32 bits = memory_.heads[word] & ~(~1U << (rank % 32));
    while (bits == 0) {
      bits = memory_.heads[--word];
    }
    return 32 * word + bit_length(bits) - 1;
  }

  BlockRankMemory& memory_;
  u32 count_;
  u64 key_[kItems] = {};
  u32 tag_[kItems] = {};
  u32 state_[kItems] = {};
};

// Ranks the input keys from piece.bucket_start on. Returns the number of groups.
FGC_STAGE u32 rank_run(Piece piece) {
  return BlockRanker(piece.count).run(work().input, work().task.out, piece, [&](u32 i) { return piece.bucket_start + i; });
}

// Ranks the keys at the positions in BlockRankMemory::listed.
FGC_STAGE u32 rank_listed(Piece piece) {
  const u32* listed = stage_memory<BlockRankMemory>().listed;
  return BlockRanker(piece.count).run(work().input, work().task.out, piece, [&](u32 i) { return listed[i]; });
}

// Fills BlockRankMemory::splitter with the quantiles of `count` keys, from 2^shift samples each.
FGC_STAGE void choose_local_splitters(const u64* keys, int tag_bits, u32 count, u32 splitters,
                                      int shift) {
  const u32 samples = splitters << shift;
  RankOutputs out{};
  out.splitter = stage_memory<BlockRankMemory>().splitter;
  out.splitter_shift = shift;
  BlockRanker(samples).run({keys, nullptr, tag_bits, {}}, out, {samples, 0, 0, 0},
                           [&](u32 k) { return sample_position(k, samples, count); });
}

}  // namespace flaggems_cpp::cuda
