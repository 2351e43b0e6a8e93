// The adjacent-row diff: groups the runs of equal slices in a view.
#include "cuda/slices/compare.cuh"
#include "cuda/unique/strategies.cuh"

namespace flaggems_cpp::cuda {
namespace {

struct AdjacentPairs : DifferenceFlags {
  static FGC_DEVICE SlicePair pair(u32 i) { return {i, i == 0 ? kNone : i - 1, 0}; }
};

// The scan over the slices that start a run.
struct Runs {
  using Answer = Recount;

  SliceView view;
  u32 count;
  Span<u8> differs;
  LabelSink sink;
  Span<u32> first;
  Span<u32> offsets;  // If wanted.
  Span<i64> order;    // Likewise.
  u32* groups;

  FGC_DEVICE u32 value(u32 i) const { return i == 0 ? 1 : differs[i]; }
  FGC_DEVICE Recount answer(u32 total) const {
    *groups = total;
    return {total, 0};
  }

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

}  // namespace

Groups group_adjacent(Launcher& run, const Work& work) {
  const Job& job = work.job;
  const Scratch& scratch = job.scratch;
  const Groups groups{.count = {work.count, &job.signals()->groups},
                      .form = Groups::Form::kRuns,
                      .members = work.wants_members() && !work.wants_appearance()};
  const bool nan_differs = !job.request.equal_nan && job.view.codec.kind == Kind::kFloat;
  compare_pairs(run, {job.view, job.view, work.count, nan_differs, job.nan()},
                AdjacentPairs{{scratch.flag}});
  scan_asking(
      run,
      Runs{job.view, work.count, scratch.flag, work.sink(groups), scratch.first, scratch.offsets,
           Span<i64>(job.request.order, work.count).only_if(groups.members),
           &job.signals()->groups},
      job.common.sums);
  return groups;
}

}  // namespace flaggems_cpp::cuda
