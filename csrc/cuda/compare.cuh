// Compares many pairs of slices with the whole grid, whatever their number and length.
#pragma once

#include "cuda/team.cuh"
#include "cuda/work.cuh"

namespace flaggems_cpp::cuda {

struct SlicePair {
  u32 slice;
  u32 other;  // kNone if the item needs no comparison.
  u32 from;   // They are known to agree before this chunk.
};

// Calls Outcome::differs(item, pair, chunk) for the first differing chunk of each pair, and perhaps
// for later ones, after Outcome::reset(item). Outcome::settled(item, chunk) may say that nothing
// from that chunk on matters. With `nan_differs` a NaN counts as a difference, at no particular
// chunk. Ends with a barrier.
//
// Few long slices are cut into interleaved parts. Each lane fetches one part's pair, and the warp's
// teams then share out those that need comparing.
template <class Unit, class Outcome, class PairOf>
FGC_STAGE void compare_pairs_by(u32 count, bool nan_differs, PairOf pair_of) {
  const SliceView& view = work().view;
  const Team<Unit> team(view);
  const i64 chunks = view.chunks();
  const u32 segment = 4 * kTeamDepth * team.size();
  const u32 teams = grid_warps() * team.per_warp();
  const u32 parts =
      static_cast<u32>(bounded<i64>(2 * teams / count, 1, ceil_div<i64>(chunks, segment)));
  if (parts > 1) {
    grid_for(count, [&](u32 item) { Outcome::reset(item); });
    grid_barrier(Stage::kClear);
  }
  const u32 units = parts * count;
  const u32 batch = bounded(units / (4 * grid_warps()), team.per_warp(), 32U);
  bool nan_seen = false;
  for (u32 base = spread_warp() * batch; base < units; base += grid_warps() * batch) {
    const u32 unit = base + lane();
    const u32 own_part = parts > 1 ? unit / count : 0;
    const u32 own_item = unit - own_part * count;
    SlicePair own{0, kNone, 0};
    if (lane() < batch && unit < units) {
      own = pair_of(own_item);
      if (parts == 1) {
        Outcome::reset(own_item);
      }
    }
    __syncwarp();
    for (u32 waiting = warp_ballot(own.other != kNone); waiting != 0;) {
      // Team t takes the t-th waiting lane.
      int source = static_cast<int>(lane());
      bool active = own.other != kNone;
      if (team.size() > 1) {
        active = false;
        for (u32 t = 0; t < team.per_warp() && waiting != 0; ++t, waiting &= waiting - 1) {
          source = t == team.index() ? __ffs(static_cast<int>(waiting)) - 1 : source;
          active = active || t == team.index();
        }
      } else {
        waiting = 0;
      }
      const auto take = [&](u32 value) { return __shfl_sync(kAllLanes, value, source); };
      const SlicePair pair{take(own.slice), take(own.other), take(own.from)};
      const u32 item = take(own_item);
      i64 begin = pair.from + i64{take(own_part)} * segment;
      const char* a = active ? view.slice(pair.slice) : nullptr;
      const char* b = active ? view.slice(pair.other) : nullptr;
      for (active = active && begin < chunks; warp_any(active);) {
        const i64 end = parts > 1 ? lesser<i64>(begin + segment, chunks) : chunks;
        bool nan = false;
        u64 found = team.template first_difference<true>(view, a, view, b, begin, end, active, nan);
        nan_seen |= nan;
        found = nan_differs && team.any(nan) ? begin : found;
        if (found != kMaxKey && team.leads()) {
          Outcome::differs(item, pair, found);
        }
        begin += i64{parts} * segment;
        active = active && found == kMaxKey && parts > 1 && begin < chunks;
        if (parts > 1) {
          active = !team.any(!active || Outcome::settled(item, begin));
        }
      }
    }
  }
  note_nan(nan_seen);
}

template <class Outcome, class PairOf>
FGC_DEVICE void compare_pairs(u32 count, bool nan_differs, PairOf pair_of) {
  with_grain(work().view.grain, [&](auto unit) {
    compare_pairs_by<decltype(unit), Outcome>(count, nan_differs, pair_of);
  });
  grid_barrier(Stage::kCompare);
}

// An outcome that only records whether each pair differs, in bytes at lanes.bucket.
struct DifferenceFlags {
  static FGC_DEVICE u8* flags() { return global(reinterpret_cast<u8*>(work().lanes.bucket)); }

  static FGC_DEVICE void reset(u32 item) { flags()[item] = 0; }
  static FGC_DEVICE void differs(u32 item, const SlicePair& /*pair*/, u64 /*chunk*/) { flags()[item] = 1; }
  static FGC_DEVICE bool settled(u32 item, i64 /*chunk*/) {
    return static_cast<const volatile u8*>(flags())[item] != 0;
  }
};

}  // namespace flaggems_cpp::cuda
