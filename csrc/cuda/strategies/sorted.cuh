// Groups slices by sorting: by their packed keys, and where those are not enough by the cascade.
#pragma once

#include "cuda/strategies/cascade.cuh"

namespace flaggems_cpp::cuda {

// True if the slices are few and short enough to serve as their own keys.
FGC_INLINE bool compares_all_pairs(const Work& work) {
  const SliceView& view = work.job.view;
  const Tuning& limits = work.job.limits;
  return work.few() && limits.forced() == Strategy::kAuto &&
         view.slice_bytes() <= min<i64>(limits.few_slice_bytes, i64{8} * kMostKeyWords) &&
         work.count * view.length <= kFewElements &&
         work.count * AllPairs::words_for(view, view.length) <= kMostFewWords;
}

// Goes on from the sketch, if that was made.
template <class Run>
FGC_DRIVER Groups group_sorted(Run& run, Work work, Plan sketch) {
  const SliceView& view = work.job.view;
  Plan plan = make_plan(run, work, sketch);
  Groups groups;
  FGC_NO_UNROLL
  for (u32 attempt = 0; groups.failed(); ++attempt) {
    if (attempt != 0) {
      plan = plan_from(run, work, static_cast<u32>(view.length), 0, false);
    }
    if (plan.clash || (!plan.raw && spoilt(plan, sketch) && may_fit(work))) {
      plan = aside(run, [&](Run& own) { return fit_keys(own, work); });
    }
    Strategy strategy = sorting_strategy(work.job.limits, plan, work.count);
    // The nested scratch has no room for a bitmap, and distinct slices would rarely suit one.
    strategy = work.nested && strategy == Strategy::kBitmap ? Strategy::kPacked : strategy;
    announce(run, work, strategy);
    if (strategy == Strategy::kBitmap) {
      groups = group_by_bitmap(run, work, plan);
    } else {
      enter(run, work, phase::kSort);
      groups = group_by_rank(run, work, plan, strategy, attempt);
    }
  }
  if (!groups.tied) {
    return groups;
  }
  const u32 shared_chunks = plan.exact * view.codec.width / kChunkBytes;
  return aside(run, [&](Run& own) { return cascade(own, work, groups, shared_chunks); });
}

}  // namespace flaggems_cpp::cuda
