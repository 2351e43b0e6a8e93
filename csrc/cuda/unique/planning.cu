// The driver of planning. The decisions between its steps are the device's; see keys/plan.cuh.
#include "cuda/keys/fit.cuh"
#include "cuda/keys/locality.cuh"
#include "cuda/keys/make_plan.cuh"
#include "cuda/unique/planning.cuh"

namespace flaggems_cpp::cuda {
namespace {

// One block reads this many elements sooner than a grid can share them out.
constexpr u32 kFewElements = 8192;

u32 planned_columns(const SliceView& view) {
  return static_cast<u32>(min<i64>(view.length, kPlanColumns));
}

// Keys of up to this many bits get a bitmap, if that is allowed, however they scatter.
int sure_bitmap_bits(const Work& work) {
  const Tuning& limits = work.job.limits;
  const Request& request = work.job.request;
  if (limits.forced() != Strategy::kAuto || work.count < limits.scattered_min_slices) {
    return 64;
  }
  // Values alone take one access for each slice, and not three.
  const bool only_marks = request.by_value() && request.inverse == nullptr && !request.counts;
  return static_cast<int>(only_marks ? limits.scattered_mark_bits : limits.scattered_tally_bits);
}

PlanRules rules_for(const Launcher& run, const Work& work) {
  const Tuning& limits = work.job.limits;
  const SliceView& view = work.job.view;
  // The nested scratch has no room for a bitmap, and distinct slices would rarely suit one. Nor
  // would long ones, for which a call that never waits would have to launch its stages all the
  // same.
  const bool no_bitmap =
      work.nested || (!run.waits() && (work.small() || view.length > kPlanColumns));
  const bool may_decode = !work.nested && !work.wants_appearance();
  return {.bitmap_bits = no_bitmap ? -1 : widest_bitmap(limits, work.count),
          .sure_bitmap_bits = sure_bitmap_bits(work),
          .may_fit = may_fit(limits, view, work.count),
          .may_decode = may_decode,
          // That is settled before a sketch of longer slices.
          .may_hash = work.job.hash.table && !work.nested && view.length <= kPlanColumns,
          .may_move_tails = may_decode && run.waits() && work.scratch().sort.slots.tail.high,
          .must_fit = limits.fit_min_slices == 0,
          .must_cascade = limits.forced() == Strategy::kCascade};
}

}  // namespace

Planner::Planner(Launcher& run, const Work& work)
    : run_(run), work_(work), rules_(rules_for(run, work)) {
  // The sketch of all the slices serves for one of each group.
  if (const Plan* const outer = work.outer_plan;
      outer != nullptr && !outer->guessed && (outer->raw || outer->next == NextStep::kSurvey)) {
    plan_ = *outer;
    plan_->decodes = false;
    sketched_ = true;
  }
}

// A guess spares a pass over the slices, but takes a second try if it is wrong.
bool Planner::may_guess() const {
  const SliceView& view = work_.job.view;
  return work_.count >= work_.job.limits.guess_min_slices && view.length <= kFewColumns &&
         view.codec.kind != Kind::kFloat && !work_.nested && !work_.small() && run_.waits();
}

// A survey of a subset reads at random, which makes even a short one worth avoiding. Floats seldom
// pack, which a sketch shows sooner.
bool Planner::wants_sketch() const {
  const SliceView& view = work_.job.view;
  const bool floats = view.codec.kind == Kind::kFloat && view.slice_bytes() > 8;
  return rules_.must_cascade || may_guess() ||
         (work_.count > work_.job.limits.few_slices &&
          (view.length > kFewColumns || work_.nested || floats));
}

bool Planner::doubts_bitmap() const {
  return rules_.sure_bitmap_bits < rules_.bitmap_bits;
}

CheckLocality Planner::locality_check() const {
  const Job& job = work_.job;
  return {planned_keys(work_, 64),
          job.common.plan.data(),
          rules_,
          {static_cast<u32>(job.limits.scattered_percent), job.seed}};
}

// The host waits for a decision only if it has a choice to make by it.
template <class Stage>
void Planner::decide_by(const Stage& stage, bool may_be_ready) {
  const bool foregone = work_.small() && !sketched_ && !rules_.may_fit && rules_.bitmap_bits < 0;
  const bool asks = run_.waits() && !foregone;
  const Job& job = work_.job;
  if (!asks) {
    run_(stage);
    return;
  }
  run_.start_asking(stage);
  if (may_be_ready && doubts_bitmap()) {
    run_.also_ask(locality_check());
  }
  // The sort's first stage keeps the GPU busy while the answer is on its way.
  const bool samples = may_be_ready && !work_.small() && job.view.length <= kManyKeyColumns;
  if (samples) {
    enter(run_, work_, phase::kSort);
    run_.only_if({&job.common.plan.data()->plan.sorts_exactly}, [&] {
      store_sample(run_, job.limits, work_.scratch().sort, planned_keys(work_, 64), job.seed);
    });
  }
  // So does the survey that a sketch of many columns is likely to call for.
  Plan& stored = job.common.plan.data()->plan;
  const bool surveys = !may_be_ready && job.view.length > kFewColumns;
  if (surveys) {
    run_.only_if({&stored.surely_surveys},
                 [&] { survey_slices({planned_columns(job.view), &stored.survey_columns}); });
  }
  plan_ = run_.answer<Plan>();
  surveyed_ = surveys && plan_->surely_surveys != 0;
  sampled_ = samples && plan_->sorts_exactly != 0;
}

template <class Launch>
void Planner::if_next(NextStep step, Launch launch) {
  if (!plan_) {
    run_.only_if(work_.job.common.plan.data()->is_next(step), launch);
  } else if (plan_->next == step) {
    launch();
  }
}

void Planner::sketch() {
  const Job& job = work_.job;
  const bool guess = may_guess();
  sketched_ = true;
  decide_by(MakePlan{.view = work_.view(),
                     .leading_columns = planned_columns(job.view),
                     .rules = rules_,
                     .stored = job.common.plan.data(),
                     .nan = job.nan(),
                     .sample = guess ? static_cast<u32>(job.limits.guess_slices) : kSketchSlices,
                     .seed = job.seed,
                     .guess = guess},
            guess);
}

// That spares a wait.
void Planner::plan_by(const Glance& glance) {
  const SliceView& view = work_.job.view;
  ColumnCode code = ColumnCode::of(glance.range);
  const ColumnCode widened = code.widened(glance.range, view.codec, true);
  const bool guessed = !glance.exact && rules_.guesses(code.bits(), widened.bits(), view.count);
  code = guessed ? widened : code;
  const PlanShape shape{1, 1, code.bits(), true, guessed};
  Plan plan = glance.exact ? rules_.after_survey(shape, false, view)
                           : rules_.after_sketch(shape, Clashes::kRare, view);
  plan.nan = view.codec.is_nan(glance.range.high);
  if (rules_.doubts(plan) && glance.scattered) {
    plan.sort_instead();
  }
  run_(StorePlan{plan, code.placed(plan.bits), work_.job.common.plan.data()});
  plan_ = plan;
  sketched_ = true;
}

void Planner::survey_slices(Count columns) {
  const SliceView view = work_.view();
  SharedRanges* const ranges = &work_.job.signals()->ranges;
  if (view.codec.width > 2 || view.codec.kind == Kind::kFloat || view.grain < 4) {
    run_(Survey{view, columns, ranges});
  } else if (view.codec.width == 1) {
    run_(SurveyWords<u8>{view, columns, ranges});
  } else {
    run_(SurveyWords<u16>{view, columns, ranges});
  }
}

void Planner::survey(Count columns) {
  const Job& job = work_.job;
  const bool many = u64{work_.count} * columns.most > kFewElements;
  if (many && !surveyed_) {
    survey_slices(columns);
  }
  const SharedRanges* const ranges = many || surveyed_ ? &job.signals()->ranges : nullptr;
  decide_by(MakePlan{.view = work_.view(),
                     .leading_columns = columns,
                     .rules = rules_,
                     .stored = job.common.plan.data(),
                     .nan = job.nan(),
                     .follows_sketch = sketched_,
                     .surveyed = ranges},
            true);
}

// Leaves fitted keys in the scratch, their upper halves in the labels, and flags the exact slices.
void Planner::fit() {
  // A thread takes a slice's columns one by one, which only many slices make up for.
  constexpr u32 kSlicesPerColumn = 64;
  const Job& job = work_.job;
  const Scratch& scratch = work_.scratch();
  const i64 columns = min<i64>(job.limits.fit_columns, max(work_.count / kSlicesPerColumn, 128U));
  const Models models{ModelShape::of(static_cast<u32>(min(job.view.length, columns)),
                                     static_cast<u32>(job.limits.fit_samples)),
                      job.common.levels, job.common.level_counts};
  u32* const bits = &job.signals()->fitted_bits;
  enter(run_, work_, phase::kSort);
  run_(MakeModels{work_.view(), models, job.seed});
  run_(FitKeys{work_.view(), models, scratch.keys, scratch.label, scratch.flag, bits, job.nan()});
  decide_by(AdoptFit{work_.view(), rules_, bits, job.common.plan.data()}, true);
}

void Planner::finish() {
  const u32 columns = planned_columns(work_.job.view);
  if (const std::optional<Glance>& glance = work_.job.glance;
      glance && (glance->exact || may_guess())) {
    plan_by(*glance);
  } else if (!sketched_ && wants_sketch()) {
    sketch();
  }
  if (sketched_) {
    if_next(NextStep::kSurvey, [&] {
      survey(plan_ ? Count(plan_->survey_columns)
                   : Count(columns, &work_.job.common.plan.data()->plan.survey_columns));
    });
  } else {
    survey(columns);
  }
  if (rules_.may_fit) {
    if_next(NextStep::kFit, [&] { fit(); });
  }
  if (!run_.waits() && doubts_bitmap()) {
    run_(locality_check());
  }
}

void Planner::start_again() {
  survey(planned_columns(work_.job.view));
  if_next(NextStep::kFit, [&] { fit(); });
}

KeySource planned_keys(const Work& work, int bits) {
  return {.count = work.count,
          .bits = bits,
          .plain = {work.scratch().keys},
          .view = work.view(),
          .plan = work.job.common.plan.data(),
          .nan = work.job.nan()};
}

}  // namespace flaggems_cpp::cuda
