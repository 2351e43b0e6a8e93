// Runs the strategy that a job's route, and then its data, call for.
#include "cuda/unique/strategies.cuh"

namespace flaggems_cpp::cuda {
namespace {

SampleCensus take_census(Launcher& run, const SliceView& view, u32 seed, Span<u32> words) {
  const Census census{words, census_slices(view.count, kCensusSlices)};
  run(Fill{words, Census::words_for(view.count), 0});
  run(HashSample{view, census, seed});
  return run.ask(ReadCensus{census});
}

// NOLINTNEXTLINE(misc-no-recursion): a nested call never hashes.
std::optional<Groups> hash_first(Launcher& run, const Work& work, Planner& planner) {
  const Job& job = work.job;
  if (!job.hash.table || work.nested) {
    return std::nullopt;
  }
  // The sketch of longer slices cannot be complete, so it has no say.
  if (job.view.length <= kPlanColumns) {
    planner.sketch();
  }
  const Plan sketch = planner.plan().value_or(Plan{});
  SampleCensus census{};
  const u32 slots = hash_slots(job.limits, job.view, job.request.sorted, sketch, [&] {
    return census = take_census(run, job.view, job.seed, job.common.census);
  });
  // Slices that move whole sort so quickly that only large groups, or a few huge ones, are for
  // hashing. One slice that the sample has thrice may be chance.
  constexpr u64 kLargeGroup = 16;
  const bool sorts_sooner = sketch.raw && sketch.decodes && !work.small() && census.drawn != 0 &&
                            census.drawn - census.once - 2 * census.twice <= 3 &&
                            census.likely_groups() * kLargeGroup > work.count;
  if (slots == 0 || sorts_sooner) {
    return std::nullopt;
  }
  planner.forget_sample();
  return group_by_hash(run, work, slots, planner.plan());
}

std::optional<Groups> group_by_keys(Launcher& run, const Work& work, const Planner& planner) {
  const std::optional<Plan>& plan = planner.plan();
  if (plan && plan->next == NextStep::kBitmap) {
    work.announce(Strategy::kBitmap);
    return group_by_bitmap(run, work, *plan);
  }
  if (plan && !work.small()) {
    work.announce(plan->complete ? Strategy::kPacked : Strategy::kCascade);
    return group_by_rank(run, work, *plan, planner.sampled());
  }
  work.announce(Strategy::kSmallSort);
  return plan && plan->raw ? group_small_by_prefix(run, work) : group_small_by_plan(run, work);
}

// NOLINTNEXTLINE(misc-no-recursion): a nested call never hashes.
Groups group_by_plan(Launcher& run, const Work& work) {
  Planner planner(run, work);
  if (const std::optional<Groups> groups = hash_first(run, work, planner)) {
    return *groups;
  }
  planner.finish();
  if (const std::optional<Groups> groups = group_by_keys(run, work, planner)) {
    return *groups;
  }
  planner.start_again();
  // NOLINTNEXTLINE(*-unchecked-optional-access): only a guess fails.
  return group_by_keys(run, work, planner).value();
}

}  // namespace

// NOLINTNEXTLINE(misc-no-recursion): hashing first calls this once more, for nested work.
Groups find_groups(Launcher& run, const Work& work) {
  const Job& job = work.job;
  const Route route = work.nested ? choose_route(job.limits, work.view(), {}, false) : job.route;
  Groups groups;
  if (job.adjacent()) {
    work.announce(route == Route::kLean ? Strategy::kLean : Strategy::kAdjacent);
    groups = group_adjacent(run, work);
  } else if (route == Route::kPlanned || route == Route::kAllPairs) {
    groups = group_by_plan(run, work);
  } else {
    work.announce(Strategy::kSmallSort);
    groups = group_small_by_prefix(run, work);
  }
  return work.needs_cascade(groups) ? cascade(run, work, groups) : groups;
}

}  // namespace flaggems_cpp::cuda
