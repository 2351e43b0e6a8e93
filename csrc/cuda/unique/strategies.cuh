// The ways to group slices, and the steps on top of them. Each has a file of its own.
//
// All write the outputs that have an entry per slice, as far as their groups allow, and leave the
// groups in the scratch. Those that return a count which is still on the device have asked a stage
// for a Recount, which awaited() reads.
#pragma once

#include <optional>

#include "cuda/unique/planning.cuh"

namespace flaggems_cpp::cuda {

// Takes the route that the work's shape calls for, and runs the cascade where that is needed.
Groups find_groups(Launcher& run, const Work& work);

// The runs of equal slices in the view.
Groups group_adjacent(Launcher& run, const Work& work);

// By the slices' leading bytes, or by the plan in the scratch.
Groups group_small_by_prefix(Launcher& run, const Work& work);
Groups group_small_by_plan(Launcher& run, const Work& work);

// These wait for their counts. They fail if the plan is a wrong guess, or the table overflows.
std::optional<Groups> group_by_bitmap(Launcher& run, const Work& work, const Plan& plan);
std::optional<Groups> group_by_rank(Launcher& run, const Work& work, Plan plan, bool sampled);
std::optional<Groups> group_by_hash(Launcher& run, const Work& work, u32 slots,
                                    const std::optional<Plan>& sketch);

// For a call that never waits, the first two as far as they go without an answer. `most` is the
// most that the plan may turn out to say. Both ask for an Outcome.
void start_bitmap(Launcher& run, const Work& work, const Plan& most);
Sort start_ranking(Launcher& run, const Work& work, const Plan& most);

// The steps on top need the groups listed and labelled.
Groups cascade(Launcher& run, const Work& work, Groups groups);
Groups order_by_appearance(Launcher& run, const Work& work, Groups groups);
void list_members(Launcher& run, const Work& work, const Groups& groups);

// In the place of that, where the work sorts_members(). It needs only the labels.
void sort_members(Launcher& run, const Work& work, u32 groups, Span<i64> offsets);

// Starts the cascade's first comparison while the groups' count is on its way to the host.
void compare_early(Launcher& run, const Work& work, Groups& groups);

}  // namespace flaggems_cpp::cuda
