// The scatter: turns ranks into each slice's group, and each group's size and first slice.
#pragma once

#include "cuda/outputs/groups.cuh"
#include "cuda/rank/all_pairs.cuh"

namespace flaggems_cpp::cuda {

// Follows each slice's place to its rank, unless the sort has failed. Blocks take stretches of
// slices in turn, since neighbouring stretches read neighbouring slots.
template <u32 kBlockThreads>
struct Scatter {
  static constexpr Traits kTraits{"scatter", kBlockThreads, 2048 / kBlockThreads};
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
  Span<u8> alone;   // If wanted: the slice is known to have its key to itself.
  bool keep_flags;  // Those that are set already stay so.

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
    block_for<kBlockThreads>(cached() ? buckets.count : 0,
                             [&](u32 b) { shared.before[b] = buckets.table.groups_before(b); });
    sync_block();
    FGC_NO_UNROLL
    for (u32 begin = grid.block * stretch; begin < count; begin += grid.blocks * stretch) {
      const u32 end = min(begin + stretch, count);
      u32 place[kBatch];
      u32 rank[kBatch];
      FGC_UNROLL
      for (u32 k = 0, i = begin + threadIdx.x; k < kBatch; ++k, i += kBlockThreads) {
        place[k] = i < end ? load_last(places[i]) : buckets.place(0, buckets.head_offset());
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
          sink.put(i, before + (rank[k] & ~kAloneInBucket));
          if (alone && (!keep_flags || (rank[k] & kAloneInBucket) != 0)) {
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
  static constexpr Traits kTraits{"list", kThreads, 6};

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

// The whole scatter for the positions that AllPairs found. Each block finds all the groups for
// itself, and then writes for its own slices.
struct ScatterFew {
  static constexpr Traits kTraits{"scatter"};
  using Answer = Outcome;

  // The first two by position, the third by slice, and the last by whichever sets the order.
  struct Shared {
    u32 size[kMostFewKeys];
    u32 first[kMostFewKeys];
    u16 position[kMostFewKeys];
    u16 number[kMostFewKeys];
  };

  Span<u32> positions;
  u32 count;
  bool by_appearance;
  LabelSink sink;
  Span<u8> alone;  // If wanted.
  Span<u32> first;
  Span<u32> size;
  Flag nan;

  u32 blocks(u32 full) const { return blocks_for(count, kThreads, full); }

  FGC_DEVICE void run(Grid grid, Shared& shared, Reply<Answer> reply) const {
    const bool holds_nan = nan.raised();
    map_strided<8>(
        threadIdx.x, kThreads, count, [&](u32 i) { return positions[i]; },
        [&](u32 i, u32 position) {
          shared.position[i] = static_cast<u16>(position);
          shared.size[i] = 0;
          shared.first[i] = kNone;
        });
    sync_block();
    bool tie = false;
    block_for(count, [&](u32 i) { tie |= atomicAdd(&shared.size[shared.position[i]], 1U) != 0; });
    if (!block_any(tie)) {
      reply.send({count, false, holds_nan, false});
      grid_for(grid, count, [&](u32 i) { put(i, by_appearance ? i : shared.position[i], i, 1); });
      return;
    }
    block_for(count, [&](u32 i) { atomicMin(&shared.first[shared.position[i]], i); });
    sync_block();
    const u32 groups = scan_array(
        count,
        [&](u32 i) {
          return (by_appearance ? shared.first[shared.position[i]] == i : shared.size[i] != 0) ? 1U
                                                                                               : 0U;
        },
        [&](u32 i, u32 before) { shared.number[i] = static_cast<u16>(before); });
    reply.send({groups, false, holds_nan, false});
    grid_for(grid, count, [&](u32 i) {
      const u32 position = shared.position[i];
      const u32 group = shared.number[by_appearance ? shared.first[position] : position];
      put(i, group, shared.first[position], shared.size[position]);
    });
  }

  FGC_DEVICE void put(u32 slice, u32 group, u32 its_first, u32 its_size) const {
    sink.put(slice, group);
    if (alone) {
      alone[slice] = its_size == 1 ? 1 : 0;
    }
    if (its_first == slice) {
      first[group] = slice;
      size[group] = its_size;
    }
  }
};

}  // namespace flaggems_cpp::cuda
