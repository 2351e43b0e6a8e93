// Compares many pairs of slices with the whole grid, whatever their number and length.
//
// `Pairs` says what to compare and takes the outcome:
//   pair(item)                  the two slices
//   reset(item)                 comes before any of the next
//   differs(item, pair, chunk)  for the first differing chunk, and perhaps for later ones
//   settled(item, chunk)        may say that nothing from that chunk on matters
//   differ_soon()               says that pairs which differ often do so in their first chunk
//   kAnyDifference              is true if any differing chunk serves as well as the first
#pragma once

#include "cuda/primitives/loops.cuh"
#include "cuda/runtime/launcher.cuh"
#include "cuda/slices/team.cuh"

namespace flaggems_cpp::cuda {

struct SlicePair {
  u32 slice;
  u32 other;  // kNone if the item needs no comparison.
  u32 from;   // They are known to agree before this chunk.
};

struct Comparison {
  SliceView view;
  SliceView others;  // Where each pair's other slice is. It has the same grain.
  u32 count;
  bool nan_differs;  // A NaN counts as a difference, at no particular chunk.
  Flag nan;          // Raised if equal slices may hold one.
};

FGC_INLINE bool compares_short(const SliceView& view) {
  return view.chunks() <= 2;
}

// For slices of up to two chunks. A thread owns pairs, and has two in flight.
template <class Pairs>
struct CompareShort {
  static constexpr Traits kTraits{};
  static constexpr u32 kBatch = 2;

  Comparison task;
  Pairs pairs;

  u32 blocks(u32 full) const { return blocks_for(task.count, kBatch * kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    with_grain(task.view.grain, [&](auto unit) { run_with<decltype(unit)>(grid); });
  }

  template <class Unit>
  FGC_DEVICE void run_with(Grid grid) const {
    const Folder folder(task.view.codec);
    bool nan_seen = false;
    for (u32 base = grid.spread_thread(); base < task.count; base += kBatch * grid.threads()) {
      SlicePair batch[kBatch];
      FGC_UNROLL
      for (u32 k = 0, item = base; k < kBatch; ++k, item += grid.threads()) {
        batch[k] = item < task.count ? pairs.pair(item) : SlicePair{0, kNone, 0};
      }
      FGC_NO_UNROLL
      for (u32 chunk = 0; chunk < task.view.chunks(); ++chunk) {
        Chunk own[kBatch] = {};
        Chunk other[kBatch] = {};
        FGC_UNROLL
        for (u32 k = 0; k < kBatch; ++k) {
          if (batch[k].other != kNone) {
            own[k] = task.view.chunk<Unit>(task.view.slice(batch[k].slice), chunk);
            other[k] = task.others.chunk<Unit>(task.others.slice(batch[k].other), chunk);
          }
        }
        FGC_UNROLL
        for (u32 k = 0, item = base; k < kBatch && item < task.count; ++k, item += grid.threads()) {
          const bool nan = has_nan(folder, own[k]);
          nan_seen |= nan;
          if (chunk == 0) {
            pairs.reset(item);
          }
          if ((nan && task.nan_differs) || !equal(folder, own[k], other[k])) {
            pairs.differs(item, batch[k], chunk);
            batch[k].other = kNone;
          }
        }
      }
    }
    task.nan.raise_if(nan_seen && !task.nan_differs);
  }
};

// The stretches of slices that each warp is about to compare.
struct SegmentQueues {
  struct Segment {
    u32 a;  // Slices of the data.
    u32 b;
    u64 chunk;  // The one to start at; afterwards the first that differs, or kMaxKey.
    bool nan;   // One was met before that chunk, or a little past it.
  };

  SliceView view;
  SliceView others;
  i64 segment_chunks;
  Segment queue[Grid::kWarps][32];
};

// The warp's teams share out its queue. As a call of its own, this gets all the registers.
template <class Unit>
FGC_OUTLINED void compare_queue(SegmentQueues& shared, u32 length) {
#ifdef __CUDA_ARCH__
  __builtin_assume(__isShared(&shared));
#endif
  const SliceView& view = shared.view;
  const SliceView& others = shared.others;
  const Team<Unit> team(view);
  FGC_NO_UNROLL
  for (u32 i = team.index(); i - team.index() < length; i += team.per_warp()) {
    SegmentQueues::Segment& segment = shared.queue[warp()][min(i, length - 1)];
    const i64 begin = static_cast<i64>(segment.chunk);
    bool nan = false;
    const u64 found = team.template first_difference<true>(
        view, view.data + segment.a * view.slice_stride, others,
        others.data + segment.b * others.slice_stride, begin,
        min(begin + shared.segment_chunks, view.chunks()), i < length, nan);
    nan = team.any(nan);
    __syncwarp();
    if (i < length && team.leads()) {
      segment.chunk = found;
      segment.nan = nan;
    }
  }
}

// The chunks that a team compares before it asks whether the pair is settled.
FGC_INLINE i64 segment_chunks(const SliceView& view) {
  return 4 * kTeamDepth << team_shift(view);
}

// Across a matrix, fewer threads keep fewer of its rows in L2 at once.
inline u32 comparing_blocks(const SliceView& view, u32 full) {
  return view.column_major() ? max(full / 2, 1U) : full;
}

// Into how many parts to cut the slices of `pairs` pairs, to keep the teams of these blocks busy.
FGC_INLINE u32 comparing_parts(const SliceView& view, u32 pairs, u32 blocks) {
  const u32 teams = blocks * kThreads >> team_shift(view);
  return static_cast<u32>(
      clamp<i64>(2 * teams / pairs, 1, ceil_div(view.chunks(), segment_chunks(view))));
}

// For longer slices. Few long ones are cut into interleaved parts, and their pairs must have been
// reset already. A lane owns one part of one pair, and the warp's teams do the reading.
template <class Pairs>
struct CompareLong {
  static constexpr Traits kTraits{};
  using Shared = SegmentQueues;

  Comparison task;
  Pairs pairs;
  u32 parts;

  u32 blocks(u32 full) const { return comparing_blocks(task.view, full); }

  FGC_DEVICE void run(Grid grid, Shared& shared) const {
    const i64 chunks = task.view.chunks();
    if (threadIdx.x == 0) {
      shared.view = task.view;
      shared.others = task.others;
      shared.segment_chunks = parts > 1 ? segment_chunks(task.view) : chunks;
    }
    __syncthreads();
    const u32 total = parts * task.count;
    const u32 batch = clamp(total / (4 * grid.warps()), 32U >> team_shift(task.view), 32U);
    grid_for_runs(grid, total, batch, [&](u32 own, bool valid) FGC_INLINED_LAMBDA {
      const u32 part = parts > 1 ? own / task.count : 0;
      const u32 item = own - part * task.count;
      const SlicePair pair = valid ? pairs.pair(item) : SlicePair{0, kNone, 0};
      if (valid && parts == 1) {
        pairs.reset(item);
      }
      i64 begin = pair.from + part * shared.segment_chunks;
      bool open = pair.other != kNone && begin < chunks;
      if (pairs.differ_soon() && open && parts == 1) {
        open = !with_grain(task.view.grain, [&]<class Unit>(Unit /*unit*/) {
          return differs_in_spots<Unit>(item, pair);
        });
      }
      while (warp_any(open)) {
        const Shared::Segment found = compare_segments(shared, open, pair, begin);
        task.nan.raise_if(found.nan && !task.nan_differs);
        const u64 chunk = task.nan_differs && found.nan ? begin : found.chunk;
        if (chunk != kMaxKey) {
          pairs.differs(item, pair, static_cast<u32>(chunk));
        }
        begin += parts * shared.segment_chunks;
        open = open && chunk == kMaxKey && begin < chunks && !pairs.settled(item, begin);
      }
    });
  }

  // A lane looks at a few chunks first, which spares most pairs that differ a whole team's reading.
  template <class Unit>
  FGC_DEVICE bool differs_in_spots(u32 item, const SlicePair& pair) const {
    const Folder folder(task.view.codec);
    const u32 chunks = Pairs::kAnyDifference ? static_cast<u32>(task.view.chunks()) : 0;
    FGC_NO_UNROLL
    for (u32 chunk = pair.from;; chunk = chunk == pair.from ? chunks / 2 : chunks - 1) {
      if (!equal(folder, task.view.chunk<Unit>(task.view.slice(pair.slice), chunk),
                 task.others.chunk<Unit>(task.others.slice(pair.other), chunk))) {
        pairs.differs(item, pair, chunk);
        return true;
      }
      if (chunks < 32 || chunk == chunks - 1) {
        return false;
      }
    }
  }

  // Compares one segment for each lane that is `open`.
  FGC_DEVICE Shared::Segment compare_segments(Shared& shared, bool open, const SlicePair& pair,
                                              i64 begin) const {
    const u32 waiting = warp_ballot(open);
    Shared::Segment& own = shared.queue[warp()][count_below(waiting, lane())];
    if (open) {
      own = {task.view.source(pair.slice), task.others.source(pair.other), static_cast<u64>(begin),
             false};
    }
    __syncwarp();
    with_grain(task.view.grain,
               [&](auto unit) { compare_queue<decltype(unit)>(shared, __popc(waiting)); });
    __syncwarp();
    const Shared::Segment found = open ? own : Shared::Segment{0, 0, kMaxKey, false};
    __syncwarp();
    return found;
  }
};

template <class Pairs>
struct ResetPairs {
  static constexpr Traits kTraits{};

  Pairs pairs;
  u32 count;

  u32 blocks(u32 full) const { return blocks_for(count, kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    grid_for(grid, count, [&](u32 item) { pairs.reset(item); });
  }
};

template <class Pairs>
void compare_pairs(Launcher& run, const Comparison& task, const Pairs& pairs) {
  if (compares_short(task.view)) {
    run(CompareShort<Pairs>{task, pairs});
    return;
  }
  const u32 parts =
      comparing_parts(task.view, task.count, comparing_blocks(task.view, run.blocks()));
  if (parts > 1) {
    run(ResetPairs<Pairs>{pairs, task.count});
  }
  run(CompareLong<Pairs>{task, pairs, parts});
}

// The part of `Pairs` that only records whether each pair differs.
struct DifferenceFlags {
  static constexpr bool kAnyDifference = true;

  Span<u8> flags;

  static FGC_DEVICE bool differ_soon() { return true; }
  FGC_DEVICE void reset(u32 item) const { flags[item] = 0; }
  FGC_DEVICE void differs(u32 item, const SlicePair& /*pair*/, u32 /*chunk*/) const {
    flags[item] = 1;
  }
  FGC_DEVICE bool settled(u32 item, i64 /*chunk*/) const {
    return static_cast<const volatile u8&>(flags[item]) != 0;
  }
};

}  // namespace flaggems_cpp::cuda
