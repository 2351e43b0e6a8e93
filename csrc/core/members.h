// The members of groups, and the fixed order in which both back ends combine them.
//
// Level 0 is the list of all members, group after group. A group adds up its first 32 members
// itself. Each further run of 32 is added up apart, as one entry of level 1. The group goes on with
// its first 64 entries there, each further run of 64 is an entry of level 2, and so on. So no task
// is long however skewed the groups are, and a group's bits depend on its own members alone.
#pragma once

#include "core/codec.h"

namespace flaggems_cpp {

// Neighbouring entries of one level.
struct Entries {
  u32 begin;
  u32 end;

  static FGC_INLINE constexpr int run_shift(u32 level) { return level == 0 ? 5 : 6; }

  // The position of a member of the only group to which an entry can belong.
  static FGC_INLINE i64 anchor(u32 level, u32 entry) {
    return level == 0 ? entry : i64{entry} << (run_shift(0) + (level - 1) * run_shift(1));
  }

  FGC_INLINE u32 size() const { return end - begin; }

  FGC_INLINE bool holds(u32 entry) const { return entry - begin < size(); }

  FGC_INLINE Entries first_run(u32 level) const {
    return {begin, begin + min(size(), 1U << run_shift(level))};
  }

  // The entries of the next level that stand for all but the first run. A run's entry is its start
  // divided by the length of runs, which no run of another group shares.
  FGC_INLINE Entries above(u32 level) const {
    const u32 first = (begin >> run_shift(level)) + 1;
    return {first, first + ((max(size(), 1U) - 1) >> run_shift(level))};
  }
};

// A grouping as a user holds it. Every number in it is clamped, since they may have changed any.
struct Members {
  const i64* inverse;
  const i64* order;
  const i64* offsets;
  u32 count;
  u32 groups;

  FGC_INLINE u32 at(u32 position) const {
    return min(static_cast<u32>(order[position]), count - 1);
  }

  FGC_INLINE Entries of(u32 group) const {
    const i64* const bounds = offsets + group;
    const u32 begin = min(static_cast<u32>(bounds[0]), count);
    return {begin, clamp(static_cast<u32>(bounds[1]), begin, count)};
  }

  // The last of some groups that starts at or before a position, or else the first.
  FGC_INLINE u32 group_at(i64 position, Entries among) const {
    u32 group = among.begin;
    for (u32 left = among.size(); left > 1; left -= left / 2) {
      group += offsets[group + left / 2] <= position ? left / 2 : 0;
    }
    return group;
  }
  FGC_INLINE u32 group_at(i64 position) const { return group_at(position, {0, groups}); }

  // The same in three steps, where there is an inverse and it agrees with the offsets.
  FGC_INLINE u32 likely_group_at(i64 position) const {
    const u64 group = inverse != nullptr ? inverse[at(static_cast<u32>(position))] : -1;
    return group < groups && of(static_cast<u32>(group)).holds(static_cast<u32>(position))
               ? static_cast<u32>(group)
               : group_at(position);
  }

  // The groups to which the positions from `first` to `last` can belong.
  FGC_INLINE Entries groups_between(i64 first, i64 last) const {
    const u32 lowest = group_at(first);
    return {lowest, max(group_at(last), lowest) + 1};
  }

  // The entries of the level below that an entry of `level` stands for; often none. `group` is the
  // one at the entry's anchor.
  FGC_INLINE Entries below(u32 level, u32 entry, u32 group) const {
    Entries own = of(group);
    FGC_NO_UNROLL
    for (u32 lower = 0; lower + 1 < level; ++lower) {
      own = own.above(lower);
    }
    const Entries upper = own.above(level - 1);
    if (!upper.holds(entry)) {
      return {0, 0};
    }
    const u32 begin = own.begin + ((entry - upper.begin + 1) << Entries::run_shift(level - 1));
    return Entries{begin, own.end}.first_run(level - 1);
  }
};

// Where the levels from 1 up lie in scratch, as rows of partial results.
struct Levels {
  static constexpr u32 kMost = 5;

  u32 count = 0;
  u32 ends[kMost + 1] = {};

  explicit Levels(u32 members) {
    for (Entries all{0, members}; all.above(count).size() != 0; ++count) {
      all.end = all.above(count).end;
      ends[count + 1] = ends[count] + all.end;
    }
  }

  FGC_INLINE u32 start(u32 level) const { return ends[level - 1]; }
  FGC_INLINE u32 size(u32 level) const { return ends[level] - ends[level - 1]; }
  FGC_INLINE u32 rows() const { return ends[count]; }
};

// Some columns of some batches.
struct Slab {
  i64 batch;
  i64 batches;
  i64 column;
  i64 columns;

  // Calls f(a part of it) until they cover it.
  template <class F>
  void each_part(i64 most_batches, i64 most_columns, F f) const {
    for (i64 b = 0; b < batches; b += most_batches) {
      for (i64 c = 0; c < columns; c += most_columns) {
        f(Slab{batch + b, min(most_batches, batches - b), column + c,
               min(most_columns, columns - c)});
      }
    }
  }
};

// A tensor as batches of rows, a row for each member. Strides count elements.
struct Features {
  const void* data;
  i64 batches;
  i64 columns;
  i64 batch_stride;
  i64 row_stride;
  i64 column_stride;
  Codec codec;

  template <class Element>
  FGC_INLINE const Element* at(i64 batch, u32 row, i64 column) const {
    return static_cast<const Element*>(data) + batch * batch_stride + row * row_stride +
           column * column_stride;
  }

  FGC_INLINE Slab whole() const { return {0, batches, 0, columns}; }
};

// The partial results of the levels. Wide values are taken a slab at a time, so that these need no
// more than 16 bytes for each member, or 16 MiB.
template <class Total>
struct Partials {
  Levels levels;
  Slab slab;  // The first, and then the current one.
  Total* totals = nullptr;

  Partials(const Features& values, u32 members) : levels(members), slab(values.whole()) {
    constexpr i64 kRowBytes = 512;
    const i64 bytes = max(kRowBytes, (i64{16} << 20) / max(levels.rows(), 1U));
    const i64 cells = static_cast<i64>(std::bit_floor(bytes / sizeof(Total)));
    slab.columns = min(slab.columns, cells);
    slab.batches = min(slab.batches, cells / slab.columns);
  }

  FGC_INLINE u64 cells() const { return slab.batches * levels.rows() * slab.columns; }

  FGC_INLINE u64 cell(i64 batch, u32 level, u32 entry, i64 column) const {
    return ((batch - slab.batch) * levels.rows() + levels.start(level) + entry) * slab.columns +
           column - slab.column;
  }

  // Calls f(the partial results of a slab).
  template <class F>
  void each_slab(const Features& values, F f) const {
    Partials own = *this;
    values.whole().each_part(slab.batches, slab.columns, [&](const Slab& part) {
      own.slab = part;
      f(own);
    });
  }
};

}  // namespace flaggems_cpp
