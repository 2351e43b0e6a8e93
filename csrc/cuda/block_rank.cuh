// Ranks up to kBlockCapacity keys with one block, and writes their groups.
#pragma once

#include "cuda/bin_rank.cuh"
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

// The k-th of `samples` positions spread evenly, with jitter, over [0, count).
FGC_DEVICE u32 sample_position(u32 k, u32 samples, u32 count) {
  const u32 stride = count / samples;
  return scale_to(k * (kNone / samples), count) + scale_to(scramble(k), stride);
}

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
