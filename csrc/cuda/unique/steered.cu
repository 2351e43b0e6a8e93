// The host cannot learn here which strategy the plan calls for, so it launches the stages of each,
// and the device lets those that are not needed return at once. To keep that list short, nothing is
// guessed or hashed, and a sort that overflows leaves all slices to the cascade.
#include "cuda/outputs/emit.cuh"
#include "cuda/outputs/scatter.cuh"
#include "cuda/unique/steered.cuh"
#include "cuda/unique/strategies.cuh"

namespace flaggems_cpp::cuda {
namespace {

using Form = Groups::Form;

// Does for the later stages what a waiting driver does with the bitmap's or the sort's answer.
struct Conclude {
  static constexpr Traits kTraits{32, 1, Scope::kOneBlock};

  u64* answer;
  const Plan* plan;
  Signals* signals;

  FGC_DEVICE void run(GridOf<32> /*grid*/) const {
    if (threadIdx.x != 0) {
      return;
    }
    const Outcome outcome = Reply<Outcome>(answer).read();
    const bool sorted = plan->next == NextStep::kSort;
    const bool decodes = plan->decodes && !outcome.failed;
    const bool settled = plan->complete || (plan->tails && !outcome.counts_copies);
    signals->groups = outcome.failed ? 1 : outcome.groups;
    signals->settled = settled && !outcome.failed ? 1 : 0;
    signals->overflowed = outcome.failed ? 1 : 0;
    signals->to_list = sorted && !decodes && !outcome.failed ? 1 : 0;
    signals->form =
        static_cast<u32>(decodes ? (sorted ? Form::kBuckets : Form::kKeys) : Form::kListed);
  }
};

// The most that a plan by these rules may say.
Plan most_demanding(const PlanRules& rules, const SliceView& view) {
  Plan most = rules.ready({.bits = max(rules.bitmap_bits, 0), .complete = true}, view);
  most.bits = 64;
  most.complete = false;
  most.tails = true;
  return most;
}

Flag has_form(Signals* signals, Form form) {
  return {&signals->form, static_cast<u32>(form)};
}

// Writes the inverse, and unless the values decode also the labels, the flags and the lists.
void leave_buckets(Launcher& run, const Work& work, const Sort& sort) {
  const Scratch& scratch = work.scratch();
  Signals* const signals = work.job.signals();
  StoredPlan* const stored = work.job.common.plan.data();
  const Buckets& buckets = sort.buckets;
  const LabelSink sink = work.full_sink(Order::kSorted);
  run.only_if(stored->is_next(NextStep::kSort), [&] {
    enter(run, work, phase::kGroups);
    bring_back(run, sort,
               Labels{buckets.slots.rank,
                      buckets.table,
                      sink,
                      scratch.flag,
                      {&stored->plan.fitted},
                      has_form(signals, Form::kBuckets)});
  });
  run.only_if({&signals->to_list},
              [&] { run(ListGroups{buckets, work.count, scratch.first, scratch.size, {}}); });
  run.only_if({&signals->overflowed},
              [&] { run(OneGroup{work.count, sink, scratch.first, scratch.size, scratch.flag}); });
}

}  // namespace

void unique_steered(Launcher& run, const Work& work) {
  const Job& job = work.job;
  Signals* const signals = job.signals();
  StoredPlan* const stored = job.common.plan.data();
  work.announce(Strategy::kAuto);
  Planner planner(run, work);
  planner.finish();
  const Plan most = most_demanding(planner.rules(), job.view);
  const bool may_mark = most.bitmap_words != 0;
  if (may_mark) {
    run.only_if(stored->is_next(NextStep::kBitmap), [&] { start_bitmap(run, work, most); });
  }
  Groups groups{.count = {work.count, &signals->groups},
                .nan = true,
                .tied = true,
                .settled = {&signals->settled},
                .flagged = true};
  run.only_if(stored->is_next(NextStep::kSort),
              [&] { groups.sort = start_ranking(run, work, most); });
  run(Conclude{job.common.answers.data(), &stored->plan, signals});
  leave_buckets(run, work, groups.sort);

  const GroupOutputs out = job.context.allocate_outputs(job.request.size);
  const auto emit_if = [&](Form form, const Groups& found) {
    emit(run.device(), {job.view, job.request, work.table(found), out, 0, has_form(signals, form)},
         job.request.size);
  };
  if (most.decodes) {
    emit_if(Form::kBuckets, {.count = groups.count, .form = Form::kBuckets, .sort = groups.sort});
  }
  if (most.decodes && may_mark) {
    emit_if(Form::kKeys, {.count = groups.count, .form = Form::kKeys});
  }
  run.only_if(has_form(signals, Form::kListed), [&] { groups = cascade(run, work, groups); });
  emit_if(Form::kListed, work.needs_more(groups) ? order_by_appearance(run, work, groups) : groups);
}

}  // namespace flaggems_cpp::cuda
