// The scatter: turns ranks into each slice's group, and each group's size and first slice.
#pragma once

#include "cuda/outputs/groups.cuh"
#include "cuda/sort/bring_back.cuh"

namespace flaggems_cpp::cuda {

// The payload that brings each slice its group.
struct Labels {
  static constexpr u32 kAlone = 1U << 31;

  Span<u16> slots;  // The ranks.
  BucketTable table;
  LabelSink sink;       // Its labels may be the sort's record.
  Span<u8> alone;       // If wanted: the slice is known to have its key to itself.
  Flag keeps_alone;     // If raised, those that are set already stay so.
  Flag drops_labels{};  // If raised, only the sink's inverse is wanted after all.

  FGC_DEVICE u32 of_bucket(u32 b) const { return table.groups_before(b); }

  static FGC_DEVICE u32 word(u32 rank, u32 groups_before, bool /*is_copy*/) {
    return groups_before + rank + (rank & kAloneInBucket) * (kAlone / kAloneInBucket - 1);
  }

  FGC_DEVICE void put(const Tile& tile, const u32* words) const {
    const auto each = [&](auto f) {
      FGC_UNROLL_BY_4
      for (u32 i = threadIdx.x; i < tile.count; i += kMostThreads) {
        f(u64{tile.begin} + i, words[i]);
      }
    };
    if (sink.inverse) {
      each([&](u64 i, u32 word) { sink.put_inverse(i, word & ~kAlone); });
    }
    if (!sink.label || drops_labels.raised()) {
      return;
    }
    const bool keeps = keeps_alone.raised();
    each([&](u64 i, u32 word) {
      sink.label[i] = word & ~kAlone;
      if (alone && (!keeps || word >= kAlone)) {
        alone[i] = word >= kAlone ? 1 : 0;
      }
    });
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
            return uint2{groups.first(k), offsets || size ? groups.stored_size(k) : 0};
          },
          [&](u32 k, uint2 entry) {
            first[groups.before + k] = entry.x;
            if (offsets) {
              offsets[groups.before + k] = keys_before + entry.y;
            } else if (size) {
              size[groups.before + k] = groups.size_from(entry.y);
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
