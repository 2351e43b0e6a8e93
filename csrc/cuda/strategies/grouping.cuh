// The whole grouping: chooses a strategy, runs it, and adds the steps that the request needs.
#pragma once

#include "cuda/strategies/adjacent.cuh"
#include "cuda/strategies/hash_first.cuh"
#include "cuda/strategies/members.cuh"
#include "cuda/strategies/refine.cuh"

namespace flaggems_cpp::cuda {

// Groups with all NaNs as one value.
template <class Run>
FGC_DRIVER Groups find_groups(Run& run, const Work& work) {
  const Job& job = work.job;
  if (compares_all_pairs(work)) {
    announce(run, work, Strategy::kAllPairs);
    return group_few(run, work, {}, static_cast<u32>(job.view.length), true, Strategy::kAllPairs);
  }
  Plan sketch{};
  if (job.hash.table) {
    sketch = sketch_plan(run, work);
    const u32 slots = hash_slots(job.limits, job.view, job.request.sorted, sketch, [&] {
      return take_census(run, job.view, job.seed, job.common.census);
    });
    if (slots != 0) {
      if (const Groups groups =
              aside(run, [&](Run& own) { return group_by_hash(own, work, slots); });
          !groups.failed()) {
        return groups;
      }
    }
  }
  return group_sorted(run, work, sketch);
}

// Writes the outputs that have an entry per slice, and leaves the groups in the scratch.
template <class Run>
FGC_DRIVER Groups group(Run& run, const Job& job) {
  const Work work{job, job.view.count, false};
  enter(run, work, 0);
  Groups groups = job.adjacent ? group_adjacent(run, work) : find_groups(run, work);
  if (work.splits(groups)) {
    groups = aside(run, [&](Run& own) { return split_nan_groups(own, work, groups); });
  }
  report(run, job, groups);
  if (work.wants_appearance() && !groups.by_appearance) {
    groups = order_by_appearance(run, work, groups);
  }
  if (work.wants_members() && !groups.members) {
    aside(run, [&](Run& own) { list_members(own, work, groups); });
  }
  return groups;
}

}  // namespace flaggems_cpp::cuda
