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

struct Difference {
  u64 chunk;  // The first that differs, or kMaxKey.
  bool nan;   // One was met before that chunk, or a little past it.
};

// Each lane names two slices of the data and up to `length` chunks from `begin` on to compare. The
// warp's teams share out the lanes that have any.
template <class Unit>
FGC_DEVICE Difference compare_segments(const Team<Unit>& team, u32 a, u32 b, i64 begin,
                                       i64 length) {
  const SliceView& view = work().view;
  const auto data = [&](u32 slice) { return view.data + slice * view.slice_stride; };
  const auto compare = [&](u32 own, u32 other, i64 from, bool& nan) {
    return team.template first_difference<true>(view, data(own), view, data(other), from,
                                                lesser(from + length, view.chunks()), true, nan);
  };
  Difference result{kMaxKey, false};
  if (team.size() == 1) {
    result.chunk = compare(a, b, begin, result.nan);
    return result;
  }
  // All lanes start fetching now, so that the teams wait for memory only once.
  if (view.dense()) {
    constexpr i64 kSectorPair = 4;
    const i64 end = lesser(begin + lesser<i64>(length, 4 * kSectorPair), view.chunks());
    FGC_NO_UNROLL
    for (i64 chunk = begin; chunk < end; chunk += kSectorPair) {
      prefetch(data(a) + chunk * kChunkBytes);
      prefetch(data(b) + chunk * kChunkBytes);
    }
  }
  // The k-th lane that waits is served in turn k / per_warp() by team k % per_warp().
  const u32 waiting = warp_ballot(begin < view.chunks());
  const u32 queued = count_below(waiting, lane());
  u32* const queue = stage_memory<u32[kWarps][32]>()[warp()];
  if (begin < view.chunks()) {
    queue[queued] = lane();
  }
  __syncwarp();
  FGC_NO_UNROLL
  for (u32 served = 0; served < static_cast<u32>(__popc(waiting)); served += team.per_warp()) {
    const bool busy = served + team.index() < static_cast<u32>(__popc(waiting));
    const int source = busy ? static_cast<int>(queue[served + team.index()]) : 0;
    const auto take = [&](auto value) { return __shfl_sync(kAllLanes, value, source); };
    const i64 from = take(begin);
    bool nan = false;
    const u64 chunk = compare(take(a), take(b), busy ? from : view.chunks(), nan);
    const int server = static_cast<int>((queued - served) * team.size() % 32);
    const u64 served_chunk = __shfl_sync(kAllLanes, chunk, server);
    const u32 nan_lanes = warp_ballot(nan) >> server & kAllLanes >> (32 - team.size());
    if (begin < view.chunks() && queued - served < team.per_warp()) {
      result = {served_chunk, nan_lanes != 0};
    }
  }
  __syncwarp();
  return result;
}

// Calls Outcome::differs(item, pair, chunk) for the first differing chunk of each pair, and perhaps
// for later ones, after Outcome::reset(item). Outcome::settled(item, chunk) may say that nothing
// from that chunk on matters. With `nan_differs` a NaN counts as a difference, at no particular
// chunk. Ends with a barrier.
//
// Few long slices are cut into interleaved parts. A lane owns one part of one pair.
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
    const u32 part = parts > 1 ? (base + lane()) / count : 0;
    const u32 item = base + lane() - part * count;
    const bool valid = lane() < batch && base + lane() < units;
    const SlicePair pair = valid ? pair_of(item) : SlicePair{0, kNone, 0};
    if (valid && parts == 1) {
      Outcome::reset(item);
    }
    i64 begin = pair.from + i64{part} * segment;
    for (bool open = pair.other != kNone && begin < chunks; warp_any(open);) {
      const u32 a = open ? view.source(pair.slice) : 0;
      const u32 b = open ? view.source(pair.other) : 0;
      const Difference found =
          compare_segments(team, a, b, open ? begin : chunks, parts > 1 ? segment : chunks);
      nan_seen |= found.nan;
      const u64 chunk = nan_differs && found.nan ? begin : found.chunk;
      if (chunk != kMaxKey) {
        Outcome::differs(item, pair, chunk);
      }
      begin += i64{parts} * segment;
      open =
          open && chunk == kMaxKey && parts > 1 && begin < chunks && !Outcome::settled(item, begin);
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
  static FGC_DEVICE void differs(u32 item, const SlicePair& /*pair*/, u64 /*chunk*/) {
    flags()[item] = 1;
  }
  static FGC_DEVICE bool settled(u32 item, i64 /*chunk*/) {
    return static_cast<const volatile u8*>(flags())[item] != 0;
  }
};

}  // namespace flaggems_cpp::cuda
