// The stages that build a set of slices, search it, and add a batch to it.
#pragma once

#include "cuda/primitives/loops.cuh"
#include "cuda/primitives/scan.cuh"
#include "cuda/slices/set_table.cuh"

namespace flaggems_cpp::cuda {

template <class Own>
struct Enter {
  static constexpr Traits kTraits{kThreads, Own::kPerMultiprocessor};

  OwnedSlices owned;
  SetTable set;

  u32 blocks(u32 /*full*/) const { return owned.blocks(); }

  FGC_DEVICE void run(Grid grid) const { Own(grid, owned).template probe<true>(set); }
};

// Where the results of a search go.
struct SearchOutputs {
  Span<i64> positions;
  Span<bool> present{};  // In the place of the positions.
  bool invert = false;   // The latter.
  Span<u32> renamed{};   // If this is there, it has what stands for each position, or kNone.
  Span<u8> wanted{};     // If this is there, the other slices keep their positions.
};

template <class Own>
struct Find : SearchOutputs {
  static constexpr Traits kTraits{kThreads, Own::kPerMultiprocessor};

  OwnedSlices owned;
  SetTable set;

  u32 blocks(u32 /*full*/) const { return owned.blocks(); }

  FGC_DEVICE void run(Grid grid) const {
    Own own(grid, owned, true);
    const bool sought = !wanted || own.from_leader(own.leads() ? u32{wanted[own.slice()]} : 0) != 0;
    const u32 found = own.template probe<false>(set, sought);
    const bool absent = (own.holds_nan() && set.nan_differs) || found == kNone;
    if (own.leads() && sought) {
      const u32 position = absent ? kNone : renamed ? renamed[found] : found;
      if (present) {
        present[own.slice()] = (position != kNone) != invert;
      } else {
        store_output(&positions[own.slice()], position == kNone ? -1 : i64{position});
      }
    }
  }
};

// Notes for each slice that has an entry in the set the first slice that equals it.
template <class Own>
struct NoteFirsts {
  static constexpr Traits kTraits{kThreads, Own::kPerMultiprocessor};

  OwnedSlices owned;
  SetTable set;
  Span<u32> firsts;  // Starts out as kNone.

  u32 blocks(u32 /*full*/) const { return owned.blocks(); }

  FGC_DEVICE void run(Grid grid) const {
    Own own(grid, owned);
    const u32 found = own.template probe<false>(set);
    // Reading first, through L1, keeps the copies of a slice from queueing on one address.
    if (own.leads() && found != kNone && own.slice() < firsts[found]) {
      atomicMin(&firsts[found], own.slice());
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
  static constexpr Traits kTraits{kThreads, 4};

  OwnedSlices owned;
  SetTable set;
  Sifted batch;

  u32 blocks(u32 /*full*/) const { return owned.blocks(); }

  FGC_DEVICE void run(Grid grid) const {
    Own own(grid, owned);
    const u32 known = own.template probe<false>(set, set.slices.count > 0);
    const u32 slot = own.template probe<true>(batch.lacking, known == kNone);
    const bool alone = own.holds_nan() && set.nan_differs;
    if (own.leads()) {
      const i64 position = known != kNone ? known : Sifted::in_slot(slot);
      batch.positions[own.slice()] = alone ? Sifted::kAlone : position;
    }
  }
};

// The scan that numbers the slices to be added, as if the set had no holes.
struct Newcomers : Sifted {
  using Answer = u32;

  u32 count;
  u32 held;

  FGC_DEVICE u32 value(u32 i) const { return positions[i] < 0 && first_like(i) == i ? 1 : 0; }
  static FGC_DEVICE u32 answer(u32 total) { return total; }
  FGC_DEVICE void put(u32 i, u32 before, u32 is_new) const {
    if (is_new != 0) {
      positions[i] = i64{held} + before;
    }
  }
};

// A batch whose new slices are numbered.
struct Numbered : Sifted {
  u32 held;

  // Returns the place in the set of a slice that is the first of a new kind. Any other gets kNone,
  // and the number of its first copy.
  FGC_DEVICE u32 settle(u32 slice, const Holes& holes) const {
    const i64 position = positions[slice];
    if (position < 0) {
      positions[slice] = positions[first_like(slice)];
    }
    return position >= held ? holes.for_newcomer(static_cast<u32>(position) - held, held) : kNone;
  }
};

// Copies the numbered slices into the set and enters them. It reads none of the set's slices.
template <class Own>
struct Append {
  static constexpr Traits kTraits{kThreads, Own::kPerMultiprocessor};

  OwnedSlices owned;
  SetTable set;
  Span<typename Own::Grain> rows;
  Numbered batch;

  u32 blocks(u32 /*full*/) const { return owned.blocks(); }

  FGC_DEVICE void run(Grid grid) const {
    Own own(grid, owned);
    own.append(set, rows,
               own.from_leader(own.leads() ? batch.settle(own.slice(), set.holes) : kNone));
  }
};

// Turns the numbers of the new slices into their places, and tells which are new.
struct Renumber : Added {
  static constexpr Traits kTraits{kThreads, 8};

  u32 count;
  u32 held;
  Holes holes;

  u32 blocks(u32 full) const { return blocks_for(count, kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    grid_for(grid, count, [&](u32 i) {
      const u32 number = static_cast<u32>(positions[i]);
      if (number >= held) {
        positions[i] = holes.for_newcomer(number - held, held);
      }
      if (fresh != nullptr) {
        fresh[i] = number >= held;
      }
    });
  }
};

// What is done to the table for some of the set's own slices, given their hashes.
struct Upkeep {
  SetTable set;
  bool erases;  // Otherwise it enters those that are no holes.

  FGC_DEVICE void apply(u32 position, u64 hash, bool holds_nan) const {
    if (erases) {
      set.erase(hash, position);
    } else if (!(holds_nan && set.nan_differs) && !set.holes.have(position)) {
      set.claim(hash, position);
    }
  }
};

template <class Own>
struct KeepUp {
  static constexpr Traits kTraits{kThreads, Own::kPerMultiprocessor};

  OwnedSlices owned;
  Upkeep upkeep;

  u32 blocks(u32 /*full*/) const { return owned.blocks(); }

  FGC_DEVICE void run(Grid grid) const {
    Own own(grid, owned);
    const u64 hash = own.hash(upkeep.set.seed);
    const bool holds_nan = own.holds_nan();
    if (own.leads()) {
      upkeep.apply(owned.view.source(own.slice()), hash, holds_nan);
    }
  }
};

}  // namespace flaggems_cpp::cuda
