// Compares many pairs of slices with the whole grid, whatever their number and length.
#pragma once

#include "cuda/team.cuh"
#include "cuda/work.cuh"

namespace flaggems_cpp::cuda::inline FGC_SHAPE {

struct SlicePair {
  u32 slice;
  u32 other;  // kNone if the item needs no comparison.
  u32 from;   // They are known to agree before this chunk.
};

// A stretch of two slices of the data to compare, and then what was found there.
struct Segment {
  u32 a;
  u32 b;
  u64 chunk;  // The one to start at; afterwards the first that differs, or kMaxKey.
  bool nan;   // One was met before that chunk, or a little past it.
};

struct CompareMemory {
  Segment queue[kWarps][32];
  i64 segment_chunks;
  u32 parts;
  u32 batch;  // Lanes that own a part at a time.
};

// The warp's teams share out its queue. As a call of its own, this gets all the registers.
template <class Unit>
FGC_STAGE void compare_queue(u32 length) {
  auto& memory = stage_memory<CompareMemory>();
  const SliceView& view = work().view;
  const Team<Unit> team(view);
  FGC_NO_UNROLL
  for (u32 i = team.index(); i - team.index() < length; i += team.per_warp()) {
    Segment& segment = memory.queue[warp()][lesser(i, length - 1)];
    const i64 begin = static_cast<i64>(segment.chunk);
    bool nan = false;
    const u64 found = team.template first_difference<true>(
        view, view.data + segment.a * view.slice_stride, view,
        view.data + segment.b * view.slice_stride, begin,
        lesser(begin + memory.segment_chunks, view.chunks()), i < length, nan);
    nan = team.any(nan);
    __syncwarp();
    if (i < length && team.leads()) {
      segment.chunk = found;
      segment.nan = nan;
    }
  }
}

// Compares one segment for each lane that is `open`.
FGC_DEVICE Segment compare_segments(bool open, const SlicePair& pair, i64 begin) {
  const SliceView& view = work().view;
  const u32 waiting = warp_ballot(open);
  Segment& own = stage_memory<CompareMemory>().queue[warp()][count_below(waiting, lane())];
  if (open) {
    own = {view.source(pair.slice), view.source(pair.other), static_cast<u64>(begin), false};
  }
  __syncwarp();
  with_grain(view.grain, [&](auto unit) { compare_queue<decltype(unit)>(__popc(waiting)); });
  __syncwarp();
  const Segment found = open ? own : Segment{0, 0, kMaxKey, false};
  __syncwarp();
  return found;
}

// Cuts the slices into as many parts as it takes to keep all teams busy.
FGC_STAGE void shape_comparison(u32 count) {
  update([&](const Work& w) {
    auto& memory = stage_memory<CompareMemory>();
    const int shift = team_shift(w.view);
    const i64 segment = 4 * kTeamDepth << shift;
    const u32 teams = grid_threads() >> shift;
    memory.parts =
        static_cast<u32>(bounded<i64>(2 * teams / count, 1, (w.view.chunks() - 1) / segment + 1));
    memory.segment_chunks = memory.parts > 1 ? segment : w.view.chunks();
    memory.batch = bounded(memory.parts * count / (4 * grid_warps()), 32U >> shift, 32U);
  });
}

// compare_pairs() for slices of one chunk. A thread owns pairs, and has two in flight.
template <class Unit, class Outcome, class PairOf>
FGC_STAGE void compare_short_pairs(u32 count, bool nan_differs, PairOf pair_of) {
  constexpr u32 kBatch = 2;
  const SliceView& view = work().view;
  const Folder folder(view.codec);
  bool nan_seen = false;
  for (u32 base = 32 * spread_warp() + lane(); base < count; base += kBatch * grid_threads()) {
    SlicePair pairs[kBatch];
    Chunk own[kBatch] = {};
    Chunk other[kBatch] = {};
    FGC_UNROLL
    for (u32 k = 0, item = base; k < kBatch; ++k, item += grid_threads()) {
      pairs[k] = item < count ? pair_of(item) : SlicePair{0, kNone, 0};
    }
    FGC_UNROLL
    for (u32 k = 0; k < kBatch; ++k) {
      if (pairs[k].other != kNone) {
        own[k] = view.chunk<Unit>(view.slice(pairs[k].slice), 0);
        other[k] = view.chunk<Unit>(view.slice(pairs[k].other), 0);
      }
    }
    FGC_UNROLL
    for (u32 k = 0, item = base; k < kBatch && item < count; ++k, item += grid_threads()) {
      const bool nan = has_nan(folder, own[k]);
      nan_seen |= nan;
      Outcome::reset(item);
      if ((nan && nan_differs) || !equal(folder, own[k], other[k])) {
        Outcome::differs(item, pairs[k], 0);
      }
    }
  }
  note_nan(nan_seen);
}

// Calls Outcome::differs(item, pair, chunk) for the first differing chunk of each pair, and perhaps
// for later ones, after Outcome::reset(item). Outcome::settled(item, chunk) may say that nothing
// from that chunk on matters. With `nan_differs` a NaN counts as a difference, at no particular
// chunk. Ends with a barrier.
//
// Few long slices are cut into interleaved parts. A lane owns one part of one pair.
template <class Outcome, class PairOf>
FGC_DEVICE void compare_pairs(u32 count, bool nan_differs, PairOf pair_of) {
  if (work().view.chunks() == 1) {
    with_grain(work().view.grain, [&](auto unit) {
      compare_short_pairs<decltype(unit), Outcome>(count, nan_differs, pair_of);
    });
    grid_barrier(Stage::kCompare);
    return;
  }
  shape_comparison(count);
  const auto& shape = stage_memory<CompareMemory>();
  if (shape.parts > 1) {
    grid_for(count, [&](u32 item) { Outcome::reset(item); });
    grid_barrier(Stage::kClear);
  }
  for (u32 base = spread_warp() * shape.batch; base < shape.parts * count;
       base += grid_warps() * shape.batch) {
    const u32 part = shape.parts > 1 ? (base + lane()) / count : 0;
    const u32 item = base + lane() - part * count;
    const bool valid = lane() < shape.batch && base + lane() < shape.parts * count;
    const SlicePair pair = valid ? pair_of(item) : SlicePair{0, kNone, 0};
    if (valid && shape.parts == 1) {
      Outcome::reset(item);
    }
    i64 begin = pair.from + part * shape.segment_chunks;
    for (bool open = pair.other != kNone && begin < work().view.chunks(); warp_any(open);) {
      const Segment found = compare_segments(open, pair, begin);
      note_nan(found.nan);
      const u64 chunk = nan_differs && found.nan ? begin : found.chunk;
      if (chunk != kMaxKey) {
        Outcome::differs(item, pair, chunk);
      }
      begin += shape.parts * shape.segment_chunks;
      open = open && chunk == kMaxKey && begin < work().view.chunks() &&
             !Outcome::settled(item, begin);
    }
  }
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

}  // namespace flaggems_cpp::cuda::inline FGC_SHAPE
