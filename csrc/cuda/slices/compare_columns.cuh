// Compares the columns of a row-major matrix with earlier columns, a row at a time.
//
// Comparing pair by pair reads a sector of L2 for each element of the earlier column. Here a block
// reads a row once, and finds those elements in shared memory. That pays only if many columns are
// compared to their ends, so a sample decides. `Pairs` is as in compare.cuh, with an item for each
// slice.
#pragma once

#include "core/key_plan.h"
#include "cuda/slices/compare.cuh"
#include "cuda/tuning.h"

namespace flaggems_cpp::cuda {

inline constexpr u32 kSampledPairs = 128;

// Resets the pairs, lists each slice's other, and counts the pairs of a sample that seem equal.
template <class Pairs>
struct ListOthers {
  static constexpr Traits kTraits{};
  static constexpr u32 kLook = 4;  // Elements for each thread.

  SliceView view;
  Pairs pairs;
  i64 first_row;
  Span<u32> others;
  u32 seed;
  u32* equal_pairs;

  static u32 blocks(u32 /*full*/) { return kSampledPairs; }

  FGC_DEVICE void run(Grid grid) const {
    grid_map(
        grid, view.count, [&](u32 item) { return pairs.pair(item).other; },
        [&](u32 item, u32 other) {
          others[item] = other;
          pairs.reset(item);
        });
    for (u32 k = grid.block; k < kSampledPairs; k += grid.blocks) {
      const SlicePair pair = pairs.pair(sampled_slice(k, view.count, seed));
      if (!block_any(pair.other == kNone || differ(pair)) && threadIdx.x == 0) {
        atomicAdd(equal_pairs, 1U);
      }
    }
  }

  FGC_DEVICE bool differ(const SlicePair& pair) const {
    return with_width(view.codec.width, [&]<class Raw>(Raw /*zero*/) {
      bool found = false;
      FGC_UNROLL
      for (u32 k = 0; k < kLook; ++k) {
        const i64 row = min<i64>(first_row + k * kThreads + threadIdx.x, view.length - 1);
        found |= view.code<Raw>(view.slice(pair.slice), row) !=
                 view.code<Raw>(view.slice(pair.other), row);
      }
      return found;
    });
  }
};

// A block owns rows. It goes through each in tiles, and loads the next while it compares one.
template <class Pairs, class Raw>
struct CompareColumns {
  static constexpr u32 kBlockThreads = 1024;
  static constexpr Traits kTraits{kBlockThreads, 1};
  static constexpr u32 kBatch = sizeof(Raw) == 8 ? 4 : 8;
  static constexpr u32 kTile = kBatch * kBlockThreads;

  using Shared = Raw;  // The first of the row's `staged` elements.

  struct Tile {
    Word<Raw> element[kBatch];
    u32 other[kBatch];
  };

  SliceView view;
  Pairs pairs;
  i64 first_row;
  Span<u32> others;
  u32 staged;
  Flag nan;

  u32 blocks(u32 full) const { return blocks_for(view.length - first_row, 1, full); }
  FGC_INLINE u32 shared_bytes() const { return staged * sizeof(Raw); }

  FGC_DEVICE void run(GridOf<kBlockThreads> grid, Shared& shared) const {
    Raw* const copy = &shared;
    bool nan_seen = false;
    Tile next = read(first_row + grid.block, 0);
    for (i64 row = first_row + grid.block; row < view.length; row += grid.blocks) {
      FGC_NO_UNROLL
      for (u32 begin = 0; begin < view.count; begin += kTile) {
        const Tile tile = next;
        const bool last = begin + kTile >= view.count;
        next = read(last ? row + grid.blocks : row, last ? 0 : begin + kTile);
        const u32 ready = min(begin + kTile, staged);
        if (begin < staged) {
          FGC_UNROLL
          for (u32 k = 0, i = begin + threadIdx.x; k < kBatch; ++k, i += kBlockThreads) {
            if (i < staged) {
              copy[i] = static_cast<Raw>(tile.element[k]);
            }
          }
          __syncthreads();
        }
        Word<Raw> theirs[kBatch];
        FGC_UNROLL
        for (u32 k = 0; k < kBatch; ++k) {
          const u32 other = tile.other[k];
          theirs[k] = other < ready ? copy[other] : tile.element[k];
          if (other >= ready && other != kNone) {
            theirs[k] = load<Raw>(row_at(row) + other * sizeof(Raw));
          }
        }
        u32 unequal = 0;
        FGC_UNROLL
        for (u32 k = 0; k < kBatch; ++k) {
          nan_seen |= view.codec.holds_nan(static_cast<Raw>(tile.element[k]));
          if (theirs[k] != tile.element[k] &&
              view.codec.encode<Raw>(theirs[k]) != view.codec.encode<Raw>(tile.element[k])) {
            unequal |= 1U << k;
          }
        }
        if (unequal != 0) {
          report(unequal, begin + threadIdx.x, static_cast<u32>(row * sizeof(Raw) / kChunkBytes));
        }
      }
      __syncthreads();
    }
    nan.raise_if(nan_seen && view.codec.kind == Kind::kFloat);
  }

 private:
  FGC_DEVICE const char* row_at(i64 row) const { return view.data + row * view.element_stride; }

  // Past the matrix there are no pairs.
  FGC_DEVICE Tile read(i64 row, u32 begin) const {
    const u32 end = row < view.length ? view.count : 0;
    Tile tile;
    FGC_UNROLL
    for (u32 k = 0, i = begin + threadIdx.x; k < kBatch; ++k, i += kBlockThreads) {
      tile.element[k] = i < end ? load<Raw>(row_at(row) + i * sizeof(Raw)) : 0;
      tile.other[k] = i < end ? others[i] : kNone;
    }
    return tile;
  }

  // Bit k of `unequal` stands for the thread's k-th slice of the tile.
  FGC_DEVICE void report(u32 unequal, u32 first, u32 chunk) const {
    u32 news = 0;
    FGC_UNROLL
    for (u32 k = 0; k < kBatch; ++k) {
      const bool known =
          (unequal >> k & 1) == 0 || pairs.settled(first + k * kBlockThreads, i64{chunk} + 1);
      news |= known ? 0 : 1U << k;
    }
    for (; news != 0; news &= news - 1) {
      const u32 item = first + (__ffs(static_cast<int>(news)) - 1) * kBlockThreads;
      pairs.differs(item, {item, others[item], 0}, chunk);
    }
  }
};

// The leading elements of a row that fit a block's shared memory.
FGC_INLINE u32 staged_elements(const Tuning& limits, const SliceView& view, u32 shared_bytes) {
  const i64 room = min<i64>(shared_bytes, limits.staging_bytes);
  return static_cast<u32>(min<i64>(view.count, room / view.codec.width));
}

// False where the shape, or the most pairs that there can be, rule CompareColumns out. It needs
// rows for the blocks, columns for their threads, and room for most of the earlier columns.
FGC_INLINE bool may_compare_columns(const Tuning& limits, const SliceView& view, u32 pairs,
                                    u32 staged) {
  constexpr u32 kFewestColumns = 4096;
  if (view.subset != nullptr || view.slice_stride != view.codec.width || staged == 0) {
    return false;
  }
  return limits.equal_columns_percent == 0 ||
         (view.length > kPlanColumns && view.count >= kFewestColumns && view.count <= 2 * staged &&
          i64{100} * pairs >= limits.equal_columns_percent * view.count);
}

}  // namespace flaggems_cpp::cuda
