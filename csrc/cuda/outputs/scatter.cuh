// The scatter: turns ranks into each slice's group, and each group's size and first slice.
#pragma once

#include "cuda/outputs/groups.cuh"

namespace flaggems_cpp::cuda {

// Follows each slice's place to its rank, unless the sort has failed. Blocks take stretches of
// slices in turn, since neighbouring stretches read neighbouring slots.
struct Scatter {
  static constexpr u32 kBlockThreads = kMostThreads;
  static constexpr Traits kTraits{kBlockThreads, 2048 / kBlockThreads};
  static constexpr u32 kBatch = 8;
  static constexpr u32 kMostCached = 8192;

  // The table's groups_before, if they fit.
  struct Shared {
    u32 before[kMostCached];
  };

  Buckets buckets;
  Span<u32> places;  // These may be the sink's labels.
  u32 count;
  LabelSink sink;
  Span<u8> alone;       // If wanted: the slice is known to have its key to itself.
  Flag keeps_alone;     // If raised, those that are set already stay so.
  Flag drops_labels{};  // If raised, only the sink's inverse is wanted after all.

  FGC_INLINE bool cached() const { return buckets.count <= kMostCached; }
  FGC_INLINE u32 shared_bytes() const { return cached() ? buckets.count * sizeof(u32) : 0; }
  u32 blocks(u32 full) const { return blocks_for(count, kBlockThreads, full); }
  bool needs_cache() const { return count >= kManyReads; }

  FGC_DEVICE void run(GridOf<kBlockThreads> grid, Shared& shared) const {
    const u32 rounds = ceil_div(count, kBatch * grid.threads());
    const u32 stretch = ceil_div(count, 32 * rounds * grid.blocks) * 32;
    if (buckets.failed.raised() || grid.block * stretch >= count) {
      return;
    }
    const bool labels = !drops_labels.raised();
    const bool keeps = keeps_alone.raised();
    const LabelSink to{sink.label.only_if(labels), sink.inverse, sink.limit};
    block_for<kBlockThreads>(cached() ? buckets.count : 0,
                             [&](u32 b) { shared.before[b] = buckets.table.groups_before(b); });
    __syncthreads();
    FGC_NO_UNROLL
    for (u32 begin = grid.block * stretch; begin < count; begin += grid.blocks * stretch) {
      const u32 end = min(begin + stretch, count);
      u32 place[kBatch];
      u32 rank[kBatch];
      FGC_UNROLL
      for (u32 k = 0, i = begin + threadIdx.x; k < kBatch; ++k, i += kBlockThreads) {
        place[k] = i < end ? load_last(places[i]) : buckets.place(0, buckets.copies_offset());
      }
      FGC_UNROLL
      for (u32 k = 0; k < kBatch; ++k) {
        rank[k] = buckets.slots.rank[buckets.slot_of(place[k])];
      }
      FGC_UNROLL
      for (u32 k = 0, i = begin + threadIdx.x; k < kBatch; ++k, i += kBlockThreads) {
        if (i < end) {
          const u32 b = buckets.bucket_of(place[k]);
          const u32 before = cached() ? shared.before[b] : buckets.table.groups_before(b);
          to.put(i, before + (rank[k] & ~kAloneInBucket));
          if (alone && labels && (!keeps || (rank[k] & kAloneInBucket) != 0)) {
            alone[i] = (rank[k] & kAloneInBucket) != 0 ? 1 : 0;
          }
        }
      }
    }
  }
};

// Moves the groups' entries from the buckets into arrays without gaps. A block owns parts of
// buckets.
struct ListGroups {
  static constexpr Traits kTraits{kThreads, 6};

  Buckets buckets;
  u32 slices;
  Span<u32> first;
  Span<u32> size;     // If wanted.
  Span<u32> offsets;  // In its place, if the members were listed.

  u32 blocks(u32 full) const { return max(buckets.count, full); }

  FGC_DEVICE void run(Grid grid) const {
    for_bucket_parts(grid.block, grid.blocks, buckets.count, [&](u32 b, u32 part, u32 parts) {
      const BucketGroups groups(buckets, b);
      const u32 keys_before = offsets ? buckets.table.keys_before(b) : 0;
      map_strided(
          part * kThreads + threadIdx.x, parts * kThreads, groups.count,
          [&](u32 k) {
            return uint2{groups.first(k), offsets ? groups.start(k) : size ? groups.size(k) : 0};
          },
          [&](u32 k, uint2 entry) {
            first[groups.before + k] = entry.x;
            if (offsets || size) {
              (offsets ? offsets : size)[groups.before + k] = keys_before + entry.y;
            }
          });
      if (offsets && b + 1 == buckets.count && part == 0 && threadIdx.x == 0) {
        offsets[groups.before + groups.count] = slices;
      }
    });
  }
};

// Puts all slices in one group.
struct OneGroup {
  static constexpr Traits kTraits{kThreads, 8};

  u32 count;
  LabelSink sink;
  Span<u32> first;
  Span<u32> size;
  Span<u8> alone{};  // If wanted, as in Scatter.

  u32 blocks(u32 full) const { return sink ? blocks_for(count, kThreads, full) : 1; }

  FGC_DEVICE void run(Grid grid) const {
    grid_for(grid, sink ? count : 0, [&](u32 slice) {
      sink.put(slice, 0);
      if (alone) {
        alone[slice] = 0;
      }
    });
    if (grid.thread() == 0) {
      first[0] = 0;
      size[0] = count;
    }
  }
};

}  // namespace flaggems_cpp::cuda
