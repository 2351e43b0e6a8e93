// Decides how much of the slices to look at for their key plan.
#pragma once

#include "cuda/keys/fit.cuh"
#include "cuda/keys/plan.cuh"
#include "cuda/strategies/job.cuh"

namespace flaggems_cpp::cuda {

// Each block reads this many elements for itself sooner than the grid can share them out.
inline constexpr u32 kFewElements = 8192;

struct Plan : PlanShape {
  bool made = false;
  bool raw = false;  // It is raw_plan(), and not in the scratch.
  bool nan = false;
  bool clash = false;   // Its keys are often the same for slices that differ.
  bool fitted = false;  // In its place the scratch has fitted keys, whose leading bits count.
};

FGC_INLINE KeySource keys_by(const Work& work, const Plan& plan) {
  const Job& job = work.job;
  return {.count = work.count,
          .bits = plan.bits,
          .plain = {.shift = plan.fitted ? 64 - plan.bits : 0},
          .view = work.view(),
          .plan = plan.raw ? nullptr : job.common.plan.data(),
          .columns = plan.columns,
          .nan = job.nan(),
          .misfit = {plan.guessed ? &job.signals()->sort.failed : nullptr}};
}

// True if a guess at the plan can spare a pass over the slices.
FGC_INLINE bool may_guess(const Work& work) {
  const SliceView& view = work.job.view;
  return work.count >= work.job.limits.guess_min_slices && view.length <= kFewColumns &&
         view.codec.kind != Kind::kFloat && !work.nested && !work.few();
}

FGC_INLINE bool may_fit(const Work& work) {
  return !work.few() && may_fit(work.job.limits, work.job.view, work.count);
}

// Plans the leading columns from a sample of this many slices, or with 0 from all.
template <class Run>
FGC_DRIVER Plan plan_from(Run& run, Work work, u32 columns, u32 sample, bool guess) {
  const Job& job = work.job;
  const SharedRanges* ranges = sample == 0 ? job.surveyed : nullptr;
  if (sample == 0 && ranges == nullptr && u64{work.count} * columns > kFewElements) {
    ranges = &job.signals()->ranges;
    run(Survey{work.view(), columns, &job.signals()->ranges});
  }
  // A small input with short tails settles its ties in about the time that a probe takes.
  const bool probe =
      sample != 0 && may_fit(work) &&
      (work.count > job.limits.resident_slices || job.view.slice_bytes() > kChunkBytes);
  const Planned planned = run.ask(MakePlan{work.view(), columns, ranges, sample, job.seed, guess,
                                           widest_bitmap(job.limits, work.count), probe,
                                           job.common.plan.data(), job.nan()});
  return {planned.shape, true, false, planned.nan != 0, planned.clash != 0};
}

// Unless it gives a guess, the true plan needs at least these bits and at most these columns.
template <class Run>
FGC_DRIVER Plan sketch_plan(Run& run, const Work& work) {
  const bool guess = may_guess(work);
  return plan_from(run, work, static_cast<u32>(min<i64>(work.job.view.length, kPlanColumns)),
                   guess ? static_cast<u32>(work.job.limits.guess_slices) : kSketchSlices, guess);
}

// Leaves fitted keys in the scratch, their upper halves in the labels, and flags the exact slices.
template <class Run>
FGC_SIDE_DRIVER Plan fit_keys(Run& run, Work work) {
  // A thread takes a slice's columns one by one, which only many slices make up for.
  constexpr u32 kSlicesPerColumn = 64;
  const Job& job = work.job;
  const Scratch& scratch = work.scratch();
  const i64 columns = min<i64>(job.limits.fit_columns, max(work.count / kSlicesPerColumn, 128U));
  const Models models{ModelShape::of(static_cast<u32>(min(job.view.length, columns)),
                                     static_cast<u32>(job.limits.fit_samples)),
                      job.common.levels, job.common.level_counts};
  enter(run, work, phase::kSort);
  run(MakeModels{work.view(), models, job.seed});
  run(FitKeys{work.view(), models, scratch.keys, scratch.label, scratch.flag,
              &job.signals()->fitted_bits, job.nan()});
  const int bits = static_cast<int>(run.ask(Peek{job.signals()}).fitted_bits);
  Plan plan{{.bits = min(bits, 64), .complete = bits <= 64}};
  plan.fitted = true;
  return plan;
}

// Makes the plan to sort by, and the sketch if that is needed and not yet made. If keys are to be
// fitted instead, all that is set is `clash`.
template <class Run>
FGC_DRIVER Plan make_plan(Run& run, const Work& work, Plan& sketch) {
  const SliceView& view = work.job.view;
  const Strategy forced = work.job.limits.forced();
  // Few keys rank equally fast at any width, so packing pays only where it may complete them.
  const bool raw =
      forced == Strategy::kCascade ||
      (forced == Strategy::kAuto && work.few() &&
       (view.slice_bytes() <= 8 || (view.length > kPlanColumns / 2 && view.codec.width <= 4)));
  // A survey of a subset reads at random, which makes even a short one worth avoiding. Floats
  // seldom pack, which a sketch shows sooner.
  const bool many_floats = view.codec.kind == Kind::kFloat && view.slice_bytes() > 8 &&
                           u64{work.count} * view.length > kFewElements;
  if (!raw && !sketch.made &&
      (view.length > kFewColumns || work.nested || many_floats || may_guess(work))) {
    sketch = sketch_plan(run, work);
  }
  if (!raw && may_fit(work) && (sketch.clash || work.job.limits.fit_min_slices == 0)) {
    return {{}, false, false, false, true};
  }
  if (raw || (sketch.made && sketch.gains_little(view))) {
    return {raw_plan(view), true, true};
  }
  if (sketch.guessed) {
    return sketch;
  }
  return plan_from(run, work, sketch.made ? sketch.reach() : static_cast<u32>(view.length), 0,
                   false);
}

}  // namespace flaggems_cpp::cuda
