// The stages that build a set of slices, search it, and add a batch to it.
#pragma once

#include "cuda/primitives/loops.cuh"
#include "cuda/primitives/scan.cuh"
#include "cuda/slices/set_table.cuh"

namespace flaggems_cpp::cuda {

template <class Own>
struct Enter {
  static constexpr Traits kTraits{"enter", kThreads, Own::kPerMultiprocessor};

  Owned owned;
  SetTable set;

  u32 blocks(u32 /*full*/) const { return owned.blocks(); }

  FGC_DEVICE void run(Grid grid) const { Own(grid, owned).template probe<true>(set); }
};

template <class Own>
struct Find {
  static constexpr Traits kTraits{"find", kThreads, Own::kPerMultiprocessor};

  Owned owned;
  SetTable set;
  Span<i64> positions;

  u32 blocks(u32 /*full*/) const { return owned.blocks(); }

  FGC_DEVICE void run(Grid grid) const {
    Own own(grid, owned);
    const u32 slot = own.template probe<false>(set);
    const bool absent = (own.holds_nan() && set.nan_differs) || slot == kNone;
    if (own.leads()) {
      store_output(&positions[own.slice()], absent ? -1 : i64{set.position_at(slot)});
    }
  }
};

// A batch that is being added. Its slices that the set lacks are in a table of their own, and
// until they are numbered, their positions are negative and tell where.
struct Sifted {
  static constexpr i64 kAlone = -1;  // A slice that equals no other.

  SetTable lacking;
  Span<i64> positions;

  static FGC_DEVICE i64 in_slot(u32 slot) { return kAlone - 1 - slot; }

  // The first slice of the batch that equals slice i, whose position is negative.
  FGC_DEVICE u32 first_like(u32 i) const {
    const i64 position = positions[i];
    return position == kAlone ? i : lacking.position_at(static_cast<u32>(kAlone - 1 - position));
  }
};

template <class Own>
struct Sift {
  static constexpr Traits kTraits{"sift", kThreads, 4};

  Owned owned;
  SetTable set;
  Sifted batch;

  u32 blocks(u32 /*full*/) const { return owned.blocks(); }

  FGC_DEVICE void run(Grid grid) const {
    Own own(grid, owned);
    const u32 known = own.template probe<false>(set, set.slices.count > 0);
    const u32 slot = own.template probe<true>(batch.lacking, known == kNone);
    const bool alone = own.holds_nan() && set.nan_differs;
    if (own.leads()) {
      const i64 position = known != kNone ? set.position_at(known) : Sifted::in_slot(slot);
      batch.positions[own.slice()] = alone ? Sifted::kAlone : position;
    }
  }
};

// The scan that numbers and lists the slices to be added.
struct Newcomers : Sifted {
  using Answer = u32;

  u32 count;
  u32 held;
  Span<u32> list;

  FGC_DEVICE u32 value(u32 i) const { return positions[i] < 0 && first_like(i) == i ? 1 : 0; }
  static FGC_DEVICE u32 answer(u32 total) { return total; }
  FGC_DEVICE void put(u32 i, u32 before, u32 is_new) const {
    if (is_new != 0) {
      list[before] = i;
      positions[i] = i64{held} + before;
    }
  }
};

// Gives the later copies of those slices their positions.
struct FollowFirst : Sifted {
  static constexpr Traits kTraits{"follow", kThreads, 8};

  u32 blocks(u32 full) const { return blocks_for(lacking.slices.count, kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    grid_for(grid, lacking.slices.count, [&](u32 i) {
      if (positions[i] < 0) {
        positions[i] = positions[first_like(i)];
      }
    });
  }
};

// Copies slices to adjacent rows. A thread owns a Unit, which is as wide as the view's grain.
template <class Unit>
struct Store {
  static constexpr Traits kTraits{"store", kThreads, 8};

  SliceView view;
  Span<Unit> rows;

  FGC_INLINE u64 per_slice() const { return view.slice_bytes() / sizeof(Unit); }
  u32 blocks(u32 /*full*/) const { return blocks_for(view.count * per_slice(), kThreads, 1 << 22); }

  FGC_DEVICE void run(Grid grid) const {
    const i64 step = view.dense() ? sizeof(Unit) : view.element_stride;
    for (u64 unit = grid.thread(); unit < view.count * per_slice(); unit += grid.threads()) {
      const u32 slice = static_cast<u32>(unit / per_slice());
      rows[unit] = load<Unit>(view.slice(slice) + (unit - slice * per_slice()) * step);
    }
  }
};

}  // namespace flaggems_cpp::cuda
