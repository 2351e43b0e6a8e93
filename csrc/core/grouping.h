// Making a grouping from ids, and finding each member's place in one.
#pragma once

#include "core/combiners.h"
#include "core/members.h"

namespace flaggems_cpp {

// Lists the members of groups that are numbered beforehand. A slice whose id is negative or too
// large is in no group, and follows the last one.
struct GroupingIds {
  Features ids;  // One column of integers.
  u32 count;
  u32 groups;
  bool checked;  // Whether to find out if an id is too large.
  i64* numbers;  // Of the groups, from 0.
  i64* inverse;
  i64* order;
  i64* offsets;

  struct Label {
    u32 group;  // Or the number of groups, for none.
    bool too_large;
  };

  template <class Raw>
  FGC_INLINE Label label(Raw raw) const {
    const u64 id = extended(raw, ids.codec.kind);
    const bool negative = ids.codec.kind == Kind::kSigned && static_cast<i64>(id) < 0;
    return {static_cast<u32>(min<u64>(id, groups)), id >= groups && !negative};
  }

  FGC_INLINE i64 inverse_of(u32 label) const { return label == groups ? -1 : i64{label}; }
};

// Writes either each member's rank in its group, or the group at each position; -1 for none.
struct Placing {
  Members members;
  bool ranks;
  i64* places;

  // `among` must include the position's group, if it has one.
  FGC_INLINE void place(u32 position, Entries among) const {
    const u32 group = members.group_at(position, among);
    const Entries own = members.of(group);
    const i64 place = ranks ? position - own.begin : group;
    places[ranks ? members.at(position) : position] = own.holds(position) ? place : -1;
  }
};

}  // namespace flaggems_cpp
