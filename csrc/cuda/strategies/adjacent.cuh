// The adjacent-row diff: groups the runs of equal slices in a view.
#pragma once

#include "cuda/slices/compare.cuh"
#include "cuda/strategies/job.cuh"

namespace flaggems_cpp::cuda {

struct AdjacentPairs : DifferenceFlags {
  static FGC_DEVICE SlicePair pair(u32 i) { return {i, i == 0 ? kNone : i - 1, 0}; }
};

// The scan over the slices that start a run.
struct Runs {
  using Answer = u32;

  SliceView view;
  u32 count;
  Span<u8> differs;
  LabelSink sink;
  Span<u32> first;
  Span<u32> offsets;  // If wanted.
  Span<i64> order;    // Likewise.

  FGC_DEVICE u32 value(u32 i) const { return i == 0 ? 1 : differs[i]; }
  static FGC_DEVICE u32 answer(u32 total) { return total; }

  FGC_DEVICE void put(u32 i, u32 before, u32 starts) const {
    if (i >= count) {
      return;
    }
    const u32 slice = view.source(i);
    sink.put(slice, before + starts - 1);
    if (order) {
      order[i] = slice;
    }
    if (starts != 0) {
      first[before] = slice;
    }
    if (offsets && starts != 0) {
      offsets[before] = i;
    }
    if (offsets && i + 1 == count) {
      offsets[before + starts] = count;
    }
  }
};

template <class Run>
FGC_DRIVER Groups group_adjacent(Run& run, const Work& work) {
  const Job& job = work.job;
  const Scratch& scratch = job.scratch;
  Groups groups{.strategy = job.view.subset != nullptr ? Strategy::kLean : Strategy::kAdjacent,
                .form = Groups::Form::kRuns,
                .members = work.wants_members() && !work.wants_appearance()};
  const bool nan_differs = !job.request.equal_nan && job.view.codec.kind == Kind::kFloat;
  announce(run, work, groups.strategy);
  compare_pairs(run, {job.view, job.view, work.count, nan_differs, job.nan()},
                AdjacentPairs{{scratch.flag}});
  groups.count =
      scan(run,
           Runs{job.view, work.count, scratch.flag, work.sink(groups), scratch.first,
                scratch.offsets, Span<i64>(job.request.order, work.count).only_if(groups.members)},
           job.common.sums);
  return groups;
}

}  // namespace flaggems_cpp::cuda
