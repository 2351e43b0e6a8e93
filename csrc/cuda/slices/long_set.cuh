// The stages that search and change a set of slices too few and too long for a team each. The whole
// grid hashes, compares and copies them, and a thread for each then goes to the table.
#pragma once

#include "cuda/slices/long_lookup.cuh"
#include "cuda/slices/set_stages.cuh"

namespace flaggems_cpp::cuda {

// What HashParts leaves for each slice of a view.
struct LongHashes {
  Span<u64> sums;
  Span<u32> holds_nan;

  FGC_DEVICE u64 of(u32 slice) const { return finish_hash(sums[slice]); }
};

// Calls step(slice) for each slice.
template <class Step>
struct EachSlice {
  static constexpr Traits kTraits{};

  u32 count;
  Step step;

  u32 blocks(u32 full) const { return blocks_for(count, kThreads, full); }

  FGC_DEVICE void run(Grid grid) const { grid_for(grid, count, step); }
};

// Pairs a query with the first slice of the set that may have its hash.
struct PairUp {
  SetTable set;
  LongHashes hashes;
  Matches matches;

  FGC_DEVICE void operator()(u32 query) const {
    const bool alone = set.nan_differs && hashes.holds_nan[query] != 0;
    const u32 position = alone ? kNone : set.first_candidate(hashes.of(query), set.slices);
    matches.positions[query] = position == kNone ? -1 : i64{position};
    matches.flags[query] = 0;
  }
};

// Leaves what Sift would, given each slice's position in the set and its first in the batch.
struct SiftLong {
  Sifted batch;
  Span<i64> firsts;
  bool searched;  // Otherwise the set is empty.

  FGC_DEVICE void operator()(u32 slice) const {
    batch.lacking.slots[slice] = slice;
    if (!searched || batch.positions[slice] < 0) {
      batch.positions[slice] =
          firsts[slice] < 0 ? Sifted::kAlone : Sifted::in_slot(static_cast<u32>(firsts[slice]));
    }
  }
};

// Enters a new slice, and notes its place.
struct PlaceLong {
  SetTable set;
  LongHashes hashes;
  Numbered batch;
  Span<u32> places;

  FGC_DEVICE void operator()(u32 slice) const {
    const u32 place = places[slice] = batch.settle(slice, set.holes);
    if (place != kNone && !(set.nan_differs && hashes.holds_nan[slice] != 0)) {
      set.claim(hashes.of(slice), place);
    }
  }
};

struct KeepUpLong {
  SliceView view;
  LongHashes hashes;
  Upkeep upkeep;

  FGC_DEVICE void operator()(u32 slice) const {
    upkeep.apply(view.source(slice), hashes.of(slice), hashes.holds_nan[slice] != 0);
  }
};

// Copies the slices that have a place. A block owns parts of them.
template <class Unit>
struct CopyLong {
  static constexpr Traits kTraits{kThreads, 8};
  static constexpr u32 kPart = 4 * kThreads;

  SliceView view;
  Span<u32> places;
  Span<Unit> rows;

  FGC_INLINE u64 units() const { return view.slice_bytes() / sizeof(Unit); }
  FGC_INLINE u64 parts() const { return ceil_div<u64>(units(), kPart); }
  u32 blocks(u32 full) const { return blocks_for(parts() * view.count, 1, full); }

  FGC_DEVICE void run(Grid grid) const {
    const i64 step = view.dense() ? sizeof(Unit) : view.element_stride;
    for (u64 item = grid.block; item < parts() * view.count; item += grid.blocks) {
      const u32 slice = static_cast<u32>(item / parts());
      const u64 first = item % parts() * kPart;
      const u32 count = places[slice] == kNone ? 0 : min<u64>(units() - first, kPart);
      map_strided(
          threadIdx.x, kThreads, count,
          [&](u32 k) { return load<Unit>(view.slice(slice) + (first + k) * step); },
          [&](u32 k, Unit unit) { rows[places[slice] * units() + first + k] = unit; });
    }
  }
};

}  // namespace flaggems_cpp::cuda
