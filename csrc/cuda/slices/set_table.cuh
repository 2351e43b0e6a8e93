// A set of slices as stages see it, and stages in which a team or a thread owns one slice.
#pragma once

#include "core/slice_set.h"
#include "cuda/slices/hash_table.cuh"
#include "cuda/tuning.h"

namespace flaggems_cpp::cuda {

// The slices of a view, each of which has an owner of its own: a thread if they
// are one chunk long, and otherwise a team.
struct OwnedSlices {
  SliceView view;

  u32 blocks() const { return blocks_for(u64{view.count} << team_shift(view), kThreads, kMaxU32); }
};

// Whole warps make these and call their functions. With kWord, a slice is one Unit of integers.
template <class Unit, bool kShort, bool kWord = false>
class Owner {
 public:
  using Grain = Unit;

  // Probes are bound by latency, and a short one needs few registers.
  static constexpr u32 kPerMultiprocessor = kShort ? 8 : 4;

  // With `once`, no later stage reads the slices.
  FGC_DEVICE Owner(Grid grid, const OwnedSlices& owned, bool once = false)
      : view_(owned.view), team_(view_) {
    const u64 own =
        kShort ? grid.thread()
               : (u64{grid.block} * Grid::kWarps + warp()) * team_.per_warp() + team_.index();
    valid_ = own < view_.count;
    slice_ = static_cast<u32>(own);
    if (kShort && valid_) {
      chunk_ = once ? short_slice_once<Unit>(known(view_), view_.slice(slice_))
                    : known(view_).template chunk<Unit>(view_.slice(slice_), 0);
    }
  }

  FGC_DEVICE u32 slice() const { return slice_; }
  // True in one thread for each slice.
  FGC_DEVICE bool leads() const { return valid_ && (kShort || team_.leads()); }
  // Known after a probe or a hash.
  FGC_DEVICE bool holds_nan() const { return kShort ? nan_ : team_.any(nan_); }

  // HashTable::probe(), with the result in all of the team.
  template <bool kInsert, class Table>
  FGC_DEVICE u32 probe(const Table& set, bool wanted = true) {
    const bool active = valid_ && wanted;
    if constexpr (kShort) {
      return active ? set.template probe_short<kInsert, Unit>(Folder(known(view_).codec),
                                                              known(set.slices), chunk_, slice_,
                                                              nan_, set.seed)
                    : kNone;
    } else {
      return team_.from_leader(
          set.template probe<kInsert>(team_, set.slices, view_, slice_, active, nan_, set.seed));
    }
  }

  FGC_DEVICE u64 hash(const HashSeed& seed, bool wanted = true) {
    if constexpr (kShort) {
      return finish_hash(
          hash_chunk(fold_noting_nan(Folder(known(view_).codec), chunk_, nan_), 0, seed));
    } else {
      const bool active = valid_ && wanted;
      return team_.hash(view_, active ? view_.slice(slice_) : nullptr, seed, active, nan_);
    }
  }

  // Makes the slice the set's at `position`, unless that is kNone. It must be the same in the team,
  // and the set must lack the slice. One that nothing can equal gets no entry.
  template <class Table>
  FGC_DEVICE void append(const Table& set, Span<Unit> rows, u32 position) {
    const bool active = position != kNone;
    const char* const slice = active ? view_.slice(slice_) : nullptr;
    const u64 own_hash = hash(set.seed, active);
    const bool alone = holds_nan() && set.nan_differs;
    const u64 units = active ? known(view_).slice_bytes() / sizeof(Unit) : 0;
    const i64 step = view_.dense() ? sizeof(Unit) : view_.element_stride;
    for (u64 unit = kShort ? 0 : team_.member(); unit < units; unit += kShort ? 1 : team_.size()) {
      rows[position * units + unit] = load<Unit>(slice + unit * step);
    }
    if (active && leads() && !alone) {
      set.claim(own_hash, position);
    }
  }

  template <class T>
  FGC_DEVICE T from_leader(T value) const {
    return kShort ? value : team_.from_leader(value);
  }

 private:
  // The view with all that the compiler may assume, which halves a probe's instructions.
  static FGC_DEVICE SliceView known(SliceView view) {
    if constexpr (kWord) {
      view.codec = {1, Kind::kUnsigned, 0};
      view.length = sizeof(Unit);
      view.element_stride = 1;
    }
    return view;
  }

  const SliceView& view_;
  Team<Unit> team_;
  Chunk chunk_{};
  u32 slice_;
  bool valid_;
  bool nan_ = false;
};

struct SetTable : HashTable {
  SliceView slices;
  HashSeed seed;
  bool nan_differs;
  Holes holes;

  // `grain` must suit every view that a stage reads along with the set.
  SetTable(const SliceSet& set, int grain)
      : HashTable{{set.slots, set.format.slots()},
                  set.format,
                  static_cast<u64>(tuning.hash_mask),
                  set.format.slots()},
        slices(set.slices),
        seed(process_seed()),
        nan_differs(set.nan_differs()),
        holes(set.holes) {
    slices.grain = grain;
  }

  FGC_DEVICE u32 position_at(u32 slot) const { return format.slice(slots[slot]); }
};

// Calls f with a null pointer to the kind of Owner that the view's slices need.
template <class F>
void with_owner(const SliceView& view, F f) {
  with_grain(view.grain, [&]<class Unit>(Unit /*unit*/) {
    if constexpr (sizeof(Unit) >= sizeof(u32)) {
      if (view.slice_bytes() == sizeof(Unit) && !Folder(view.codec).folds()) {
        f(static_cast<Owner<Unit, true, true>*>(nullptr));
        return;
      }
    }
    if (view.chunks() == 1) {
      f(static_cast<Owner<Unit, true>*>(nullptr));
    } else {
      f(static_cast<Owner<Unit, false>*>(nullptr));
    }
  });
}

}  // namespace flaggems_cpp::cuda
