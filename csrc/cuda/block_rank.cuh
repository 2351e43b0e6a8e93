// Ranks up to kBlockCapacity keys in one block's shared memory.
//
// A sample of 127 keys cuts the range into gaps and each gap is cut evenly into bins, so bins hold
// a few keys whatever the distribution. A key's rank is its bin's start plus the smaller keys
// there.
#pragma once

#include "cuda/work.cuh"

namespace flaggems_cpp::cuda {

// In a rank: no other key is equal.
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
inline constexpr u32 kLocalSplitters = 512;

struct BlockRankMemory {
  u64 key[kBlockCapacity];
  union {
    struct {
      alignas(16) u16 start[kGaps * kGapBins + 8];
      u16 at[kBlockCapacity];  // For each binned key its bin, and then its rank.
    } bins;
    u32 tag[kBlockCapacity];
    u32 listed[kBlockCapacity];  // A caller's positions, which are read before anything is written.
  };
  u64 sample[kGaps];
  u64 tree[kGaps];
  u64 bound[kGaps + 1];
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
  const u32 stride = count / samples;
  return scale_to(k * (kNone / samples), count) + scale_to(scramble(k), stride);
}

// Calls f(k) for k < owned, unrolled so that k can index registers.
template <class F>
FGC_DEVICE void for_owned(u32 owned, F f) {
  FGC_UNROLL
  for (u32 k = 0; k < kItems; ++k) {
    if (k >= owned) {
      break;
    }
    f(k);
  }
}

// Finds the number of smaller keys for each of a block's keys, which are offsets from the smallest.
// Thread t owns keys t + k * kThreads, `owned` of them.
template <class Key>
class BinRanker {
 public:
  FGC_DEVICE BinRanker(u32 count, u32 owned)
      : memory_(stage_memory<BlockRankMemory>()), count_(count), owned_(owned) {}

  FGC_DEVICE void run(const Key (&keys)[kItems], Key sample, Key largest, u32 (&ranks)[kItems]) {
    choose_gaps(sample, largest);
    for_owned(owned_, [&](u32 k) { ranks[k] = take_place(keys[k]); });
    __syncthreads();
    sum_bins();
    for_owned(owned_, [&](u32 k) {
      const u32 bin = ranks[k] >> 16;
      ranks[k] = memory_.bins.start[bin & ~kOneKey] + (ranks[k] & 0xffff);
      as_keys(memory_.key)[ranks[k]] = keys[k];
      memory_.bins.at[ranks[k]] = static_cast<u16>(bin);
    });
    __syncthreads();
    count_smaller();
    for_owned(owned_, [&](u32 k) { ranks[k] = memory_.bins.at[ranks[k]]; });
  }

 private:
  static constexpr u32 kOneKey = 1U << 15;  // All keys in the bin are equal.
  static constexpr int kDepth = 7;

  static FGC_DEVICE Key* as_keys(u64* array) { return reinterpret_cast<Key*>(array); }

  // Sorts the sample into a search tree: eight threads count the samples below one.
  FGC_DEVICE void choose_gaps(Key sample, Key largest) {
    Key* samples = as_keys(memory_.sample);
    reinterpret_cast<uint4*>(memory_.bins.start)[threadIdx.x] = uint4{0, 0, 0, 0};
    if (threadIdx.x < kGaps) {
      samples[threadIdx.x] = threadIdx.x == 0 ? largest : sample;
    }
    __syncthreads();
    const u32 own = threadIdx.x / 8;
    const Key key = samples[own];
    u32 rank = 0;
    FGC_UNROLL
    for (u32 base = 0; base < kGaps; base += 8) {
      const u32 other = base + threadIdx.x % 8;
      rank += samples[other] < key || (samples[other] == key && other < own) ? 1 : 0;
    }
    FGC_UNROLL
    for (int step = 1; step < 8; step *= 2) {
      rank += __shfl_xor_sync(kAllLanes, rank, step);
    }
    if (threadIdx.x % 8 == 0) {
      as_keys(memory_.bound)[rank + 1] = key;
      as_keys(memory_.tree)[rank + 1 < kGaps ? tree_node(rank, kDepth) : 0] = key;
    }
    if (threadIdx.x == 0) {
      as_keys(memory_.bound)[0] = 0;
    }
    __syncthreads();
  }

  // Returns the key's bin above its place in there.
  FGC_DEVICE u32 take_place(Key key) {
    u32 node = 1;
    FGC_UNROLL
    for (int level = 0; level < kDepth; ++level) {
      node = 2 * node + (as_keys(memory_.tree)[node] < key ? 1 : 0);
    }
    // A gap's last bin is for its upper bound, which is often a frequent key.
    const Key low = as_keys(memory_.bound)[node - kGaps];
    const Key high = as_keys(memory_.bound)[node - kGaps + 1];
    const int shift = bit_length((high - low) / kGapBins);
    const u32 step = lesser(static_cast<u32>((key - low) >> shift), kGapBins - 2);
    const u32 bin = (node - kGaps) * kGapBins + (key == high ? kGapBins - 1 : step);
    const u32 half = 16 * (bin % 2);
    const u32 pair = atomicAdd(reinterpret_cast<u32*>(memory_.bins.start) + bin / 2, 1U << half);
    return (bin | (key == high || shift == 0 ? kOneKey : 0)) << 16 | ((pair >> half) & 0xffff);
  }

  // Turns sizes into starts. A thread owns eight bins.
  FGC_DEVICE void sum_bins() {
    uint4& own = reinterpret_cast<uint4*>(memory_.bins.start)[threadIdx.x];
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
  }

  // A thread owns binned keys here, so that a large bin holds up few warps.
  FGC_DEVICE void count_smaller() {
    const Key* keys = as_keys(memory_.key);
    FGC_NO_UNROLL
    for (u32 at = threadIdx.x; at < count_; at += kThreads) {
      const u32 bin = memory_.bins.at[at];
      const Key key = keys[at];
      u32 rank = memory_.bins.start[bin & ~kOneKey];
      const u32 end = (bin & kOneKey) != 0 ? rank : memory_.bins.start[bin + 1];
      // Later bins hold only larger keys, so a step may run on into them, though not past the last.
      u32 other = rank;
      FGC_NO_UNROLL
      for (const u32 safe = lesser(end, count_ - lesser(count_, 3U)); other < safe; other += 4) {
        FGC_UNROLL
        for (u32 k = 0; k < 4; ++k) {
          rank += keys[other + k] < key ? 1 : 0;
        }
      }
      FGC_NO_UNROLL
      for (; other < end; ++other) {
        rank += keys[other] < key ? 1 : 0;
      }
      memory_.bins.at[at] = static_cast<u16>(rank);
    }
    __syncthreads();
  }

  BlockRankMemory& memory_;
  u32 count_;
  u32 owned_;
};

// Ranks a piece and writes the outputs. Thread t owns its keys t + k * kThreads.
class BlockRanker {
 public:
  FGC_DEVICE explicit BlockRanker(u32 count)
      : memory_(stage_memory<BlockRankMemory>()),
        count_(count),
        owned_((count + kThreads - 1 - threadIdx.x) / kThreads) {}

  // Key i of the piece is at position(i). With kListed, that can be asked only at the start.
  template <bool kListed, class Position>
  FGC_DEVICE u32 run(const RankInput& in, const RankOutputs& out, const Piece& piece,
                     Position position) {
    u32 listed[kItems] = {};
    u64 keys[kItems] = {};
    u32 tags[kItems] = {};
    const int tag_bits = in.tag_bits;
    const u64* const input = global(in.key);
    const auto at = [&](u32 k) {
      return kListed ? listed[k] : position(threadIdx.x + k * kThreads);
    };
    for_owned(owned_, [&](u32 k) {
      listed[k] = kListed ? position(threadIdx.x + k * kThreads) : 0;
      keys[k] = input[at(k)];
    });
    const u64 sample =
        threadIdx.x < kGaps ? input[position(threadIdx.x * count_ / kGaps)] >> tag_bits : 0;
    if (const u32* separate = in.tag; separate != nullptr) {
      for_owned(owned_, [&](u32 k) { tags[k] = global(separate)[at(k)]; });
    } else if (tag_bits != 0) {
      for_owned(owned_, [&](u32 k) {
        tags[k] = static_cast<u32>(keys[k]) & ((1U << tag_bits) - 1);
        keys[k] >>= tag_bits;
      });
    }
    if (threadIdx.x <= kBlockCapacity / 32) {
      memory_.heads[threadIdx.x] = threadIdx.x == count_ / 32 ? 1U << (count_ % 32) : 0;
    }
    KeyRange range;
    for_owned(owned_, [&](u32 k) { range.add(keys[k]); });
    range = block_range(range);
    if (range.high - range.low <= kNone) {
      find_ranks<u32>(keys, sample, range);
    } else {
      find_ranks<u64>(keys, sample, range);
    }
    count_heads();
    if (out.tag != nullptr) {
      find_smallest_tags(tags);
    }
    if (u32* results = out.result; results != nullptr) {
      const bool dense = out.dense;
      for_owned(owned_, [&](u32 k) {
        const u32 rank = ranks_[k] & ~kLeader;
        global(results)[at(k)] =
            (dense ? piece.groups_before + group_at(rank) : piece.keys_before + rank) |
            (is_head(rank + 1) ? kAlone : 0);
      });
    }
    write_groups(out, piece);
    const u32 groups = group_at(count_);
    __syncthreads();
    return groups;
  }

 private:
  static constexpr u32 kLeader = 1U << 31;

  // Leaves in ranks_ the number of smaller keys, and kLeader in one member of each group. That one
  // puts the key at its rank.
  template <class Key>
  FGC_DEVICE void find_ranks(const u64 (&keys)[kItems], u64 sample, KeyRange range) {
    Key offsets[kItems];
    FGC_UNROLL
    for (u32 k = 0; k < kItems; ++k) {
      offsets[k] = static_cast<Key>(keys[k] - range.low);
    }
    BinRanker<Key>(count_, owned_)
        .run(offsets, static_cast<Key>(sample - range.low),
             static_cast<Key>(range.high - range.low), ranks_);
    for_owned(owned_, [&](u32 k) {
      const u32 bit = 1U << (ranks_[k] % 32);
      if ((atomicOr(&memory_.heads[ranks_[k] / 32], bit) & bit) == 0) {
        memory_.key[ranks_[k]] = range.low + offsets[k];
        ranks_[k] |= kLeader;
      }
    });
    __syncthreads();
  }

  FGC_DEVICE void count_heads() {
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
  }

  FGC_DEVICE void find_smallest_tags(const u32 (&tags)[kItems]) {
    for_owned(owned_, [&](u32 k) {
      if ((ranks_[k] & kLeader) != 0) {
        memory_.tag[ranks_[k] & ~kLeader] = tags[k];
      }
    });
    __syncthreads();
    for_owned(owned_, [&](u32 k) {
      if ((ranks_[k] & kLeader) == 0) {
        atomicMin(&memory_.tag[ranks_[k]], tags[k]);
      }
    });
    __syncthreads();
  }

  // A thread owns ranks here, so that the stores coalesce.
  FGC_DEVICE void write_groups(const RankOutputs& out, const Piece& piece) const {
    const u32 first_rank = piece.bucket_start + piece.keys_before;
    if (u64* splitters = out.splitter; splitters != nullptr) {
      const int shift = out.splitter_shift;
      for (u32 i = (first_rank >> shift) + threadIdx.x; i < (first_rank + count_) >> shift;
           i += kThreads) {
        splitters[i] = memory_.key[head_up_to(((i + 1) << shift) - 1 - first_rank)];
      }
      return;
    }
    u64* const keys = out.key;
    u32* const tags = out.tag;
    u32* const sizes = out.size;
    const bool dense = out.dense;
    FGC_NO_UNROLL
    for (u32 rank = threadIdx.x; rank < count_; rank += kThreads) {
      if (!is_head(rank)) {
        continue;
      }
      const u32 entry =
          dense ? piece.bucket_start + piece.groups_before + group_at(rank) : first_rank + rank;
      if (keys != nullptr) {
        global(keys)[entry] = memory_.key[rank];
      }
      if (tags != nullptr) {
        global(tags)[entry] = memory_.tag[rank];
      }
      if (sizes != nullptr) {
        global(sizes)[entry] = head_after(rank) - rank;
      }
    }
  }

  FGC_DEVICE bool is_head(u32 rank) const {
    return (memory_.heads[rank / 32] >> (rank % 32) & 1) != 0;
  }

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
  u32 owned_;
  u32 ranks_[kItems] = {};
};

// Ranks the input keys from piece.bucket_start on. Returns the number of groups.
FGC_STAGE u32 rank_run(Piece piece) {
  return BlockRanker(piece.count).run<false>(work().input, work().task.out, piece, [&](u32 i) {
    return piece.bucket_start + i;
  });
}

// Ranks the keys at the positions in BlockRankMemory::listed.
FGC_STAGE u32 rank_listed(Piece piece) {
  const u32* listed = stage_memory<BlockRankMemory>().listed;
  return BlockRanker(piece.count).run<true>(work().input, work().task.out, piece, [&](u32 i) {
    return listed[i];
  });
}

// Fills BlockRankMemory::splitter with the quantiles of `count` keys, from 2^shift samples each.
FGC_STAGE void choose_local_splitters(const u64* keys, int tag_bits, u32 count, u32 splitters,
                                      int shift) {
  const u32 samples = splitters << shift;
  RankOutputs out{};
  out.splitter = stage_memory<BlockRankMemory>().splitter;
  out.splitter_shift = shift;
  BlockRanker(samples).run<false>({keys, nullptr, tag_bits}, out, {samples, 0, 0, 0},
                                  [&](u32 k) { return sample_position(k, samples, count); });
}

}  // namespace flaggems_cpp::cuda
