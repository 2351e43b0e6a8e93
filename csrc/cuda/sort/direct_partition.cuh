// The partition for so many buckets that a tile would hardly have two keys for one. Each key goes
// straight to its slot.
#pragma once

#include "cuda/sort/partition.cuh"

namespace flaggems_cpp::cuda {

// A block owns a range of keys, so that clustered input still spreads over all the counters. Shared
// memory has as many splitters as fit, the guides. If those are not all, the search ends in global
// memory.
struct DirectPartition : PartitionTask {
  static constexpr u32 kBlockThreads = kMostThreads;
  static constexpr Traits kTraits{kBlockThreads, 1};
  static constexpr u32 kBatch = 4;
  static constexpr u32 kStretch = kBatch * kBlockThreads;
  using Search = BucketSearch<kBlockThreads>;

  // The guides follow.
  struct Shared {
    PackPlan plan;
    Search::Shortcuts shortcuts;
    u64 packed[kStretch];
  };

  u32 stride;  // Buckets per guide.

  static FGC_INLINE u32 stride_for(u32 buckets, u32 shared_bytes) {
    return ceil_div<u32>(buckets, (shared_bytes - sizeof(Shared)) / sizeof(u64));
  }
  FGC_INLINE u32 guides() const { return ceil_div(buckets.count, stride); }
  FGC_INLINE u32 shared_bytes() const { return sizeof(Shared) + guides() * sizeof(u64); }
  u32 blocks(u32 full) const { return blocks_for(source.count, kStretch, full); }

  // A key on its way.
  struct Move {
    u32 bucket;
    u64 offset;
    bool wide;
    bool is_copy;
  };

  FGC_DEVICE void run(GridOf<kBlockThreads> grid, Shared& shared) const {
    u64* const guide = reinterpret_cast<u64*>(&shared + 1);
    const bool counts_copies = buckets.counts_copies.raised();
    source.prepare(shared.plan);
    block_for<kBlockThreads>(guides(),
                             [&](u32 k) { guide[k] = buckets.table.splitter(k * stride); });
    if (buckets.failed.raised_for_block()) {
      return;
    }
    const Search search(shared.shortcuts, guide, guides());
    const Share share = Share::of(grid, source.count);
    FGC_NO_UNROLL
    for (u32 begin = share.begin; begin < share.end; begin += kStretch) {
      const u32 end = min(begin + kStretch, share.end);
      source.for_each<kBlockThreads>(shared.plan, begin, end, [&](u32 i, u64 key, bool /*valid*/) {
        shared.packed[i - begin] = key;
      });
      Move move[kBatch] = {};
      u32 before[kBatch] = {};
      FGC_UNROLL
      for (u32 k = 0, i = begin + threadIdx.x; k < kBatch; ++k, i += kBlockThreads) {
        move[k] = i < end ? locate(search, guide, shared.packed[i - begin], counts_copies) : Move{};
      }
      // Ordered input would queue on one counter, so a run of lanes with one bucket shares an
      // atomic.
      LaneRun run[kBatch];
      FGC_UNROLL
      for (u32 k = 0, i = begin + threadIdx.x; k < kBatch; ++k, i += kBlockThreads) {
        const bool takes_slot = i < end && !move[k].is_copy;
        run[k] = run_of(takes_slot ? move[k].bucket : kNone);
        if (takes_slot && run[k].first == lane()) {
          before[k] = atomicAdd(&buckets.table.fill(move[k].bucket), run[k].length);
        }
      }
      bool overflows = false;
      FGC_UNROLL
      for (u32 k = 0, i = begin + threadIdx.x; k < kBatch; ++k, i += kBlockThreads) {
        if (counts_copies) {
          count_copy(i, move[k]);
        }
        const u32 offset = __shfl_sync(kAllLanes, before[k], static_cast<int>(run[k].first)) +
                           lane() - run[k].first;
        overflows |= i < end && !store(i, move[k], offset);
      }
      if (warp_any(overflows)) {
        buckets.failed.raise_if(true);
        break;
      }
    }
  }

  FGC_DEVICE Move locate(const Search& search, const u64* guide, u64 key,
                         bool counts_copies) const {
    const u32 first = search.find(key);
    u32 b = first * stride;
    u64 splitter = guide[first];
    for (u32 last = min(b + stride, buckets.count) - 1; b < last;) {
      const u32 middle = (b + last + 1) / 2;
      const u64 found = buckets.table.splitter(middle);
      b = found <= key ? middle : b;
      splitter = found <= key ? found : splitter;
      last = found <= key ? last : middle - 1;
    }
    // Writing the high word for a bucket that is not wide does no harm.
    const u64 next = first + 1 < guides() ? guide[first + 1] - 1 : low_mask(buckets.key_bits);
    return {b, key - splitter, next - splitter > kMaxU32, counts_copies && key == splitter};
  }

  // Whole warps call this. Copies of the same bucket share one atomic.
  FGC_DEVICE void count_copy(u32 i, const Move& move) const {
    const u32 peers = __match_any_sync(kAllLanes, move.is_copy ? move.bucket : kNone);
    if (move.is_copy && count_below(peers, lane()) == 0) {
      atomicAdd(&buckets.table.copies(move.bucket), static_cast<u32>(__popc(peers)));
      if (tags && i < buckets.table.first_copy(move.bucket)) {
        atomicMin(&buckets.table.first_copy(move.bucket), i);
      }
    }
  }

  // Returns false if the bucket is full.
  FGC_DEVICE bool store(u32 i, const Move& move, u32 offset) const {
    if (!move.is_copy && offset >= buckets.copies_offset()) {
      return false;
    }
    if (places) {
      places[i] = buckets.place(move.bucket, move.is_copy ? buckets.copies_offset() : offset);
    }
    if (!move.is_copy) {
      const u32 slot = buckets.first_slot(move.bucket) + offset;
      buckets.slots.low[slot] = static_cast<u32>(move.offset);
      if (move.wide) {
        buckets.slots.high[slot] = static_cast<u32>(move.offset >> 32);
      }
      if (tags) {
        buckets.slots.tag[slot] = i;
      }
    }
    return true;
  }
};

}  // namespace flaggems_cpp::cuda
