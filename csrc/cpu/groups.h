// The grouping that every strategy yields, and the strategies and steps that produce it.
#pragma once

#include "cpu/survey.h"

namespace flaggems_cpp::cpu {

struct Groups {
  u32 count = 0;
  Buffer<u32> first;  // Empty if nothing needs it.
  Buffer<u32> size;
  Buffer<u64> key;        // If set, the values can be decoded from these by the plan.
  bool nan_free = false;  // It is known that no slice holds a NaN.
};

// What a strategy owes besides the groups' sizes.
struct Wanted {
  i64* label;  // If set, gets each slice's group.
  bool firsts;
  bool keys;
};

// Strategies. They treat all NaNs as one value.

// Requires a complete plan of at most 32 bits.
Groups group_by_bitmap(const Machine& machine, const SliceView& view, const Plan& plan,
                       const Wanted& wanted);

// Sorts the keys of a complete plan.
Groups group_by_keys(const Machine& machine, const SliceView& view, const Plan& plan,
                     const Wanted& wanted);

// Sorts the keys, and settles their ties.
Groups group_by_cascade(const Machine& machine, const SliceView& view, const Plan& plan,
                        i64* label);

inline Groups group_by_sort(const Machine& machine, const SliceView& view, const Plan& plan,
                            const Wanted& wanted) {
  return plan.complete ? group_by_keys(machine, view, plan, wanted)
                       : group_by_cascade(machine, view, plan, wanted.label);
}

// The slices' records, sorted. Their keys must fit, and `spare` have room for as many.
Buffer<u64> sort_keys(const Machine& machine, const SliceView& view, const Plan& plan, u64* spare);

// The slots to hash the slices into, or 0 if sorting promises better.
u32 choose_table(const Machine& machine, const SliceView& view, bool sorted);

// Returns no groups if it gives up, as when the table overflows. Unless `sorted`, they are in order
// of first appearance.
Groups group_by_hash(const Machine& machine, const SliceView& view, u32 slots, bool sorted,
                     i64* label);

// Groups the runs of equal slices. With `nan_differs`, a slice that holds a NaN stands alone.
Groups group_adjacent(const Machine& machine, const SliceView& view, bool nan_differs, i64* label);

// Steps on top of a grouping with labels and first slices.

// Gives each slice that holds a NaN a group of its own. Returns false if nothing changed.
bool split_nan_groups(const Machine& machine, const SliceView& view, Groups& groups, i64* label);
void order_by_appearance(const Machine& machine, u32 slices, Groups& groups, i64* label);
void list_members(const Machine& machine, u32 slices, const i64* label, i64* order);

void emit(const Machine& machine, const SliceView& view, const Request& request, const Plan& plan,
          const Groups& groups, const GroupOutputs& out);

}  // namespace flaggems_cpp::cpu
