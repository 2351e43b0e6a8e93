// Sorting the members of each group by a score: for a new order, the best few, or the median.
//
// Each column of each batch of the scores is a lane, which is sorted on its own. A member's key is
// the code of its score, and then a number that breaks ties.
#pragma once

#include "core/members.h"

namespace flaggems_cpp {

struct Ordering {
  enum class Wanted : u8 { kOrder, kLeaders, kMedian };

  Wanted wanted;
  Members members;
  Features scores;  // Only a median has more than one lane.
  bool descending;
  i64 picks;  // For each group: how many leaders, or 1 for a median.
  // The new order, or the picks' members as (batches, groups, picks, columns), or -1.
  i64* chosen;
  void* chosen_scores;  // Those of the picks, or 0.
  u32* last = nullptr;  // Scratch for a median, shaped as `chosen`: whose score is the largest.

  FGC_INLINE i64 lanes() const { return scores.batches * scores.columns; }
  FGC_INLINE i64 cells() const {
    return wanted == Wanted::kOrder ? 0 : lanes() * members.groups * picks;
  }
  // The ranks from this one on do not matter.
  FGC_INLINE u32 ranks_kept() const {
    return static_cast<u32>(wanted == Wanted::kLeaders ? min<i64>(picks, kNone) : kNone);
  }

  struct Lane {
    i64 batch;
    i64 column;
  };

  FGC_INLINE Lane lane(i64 number) const {
    return lanes() == 1 ? Lane{0, 0} : Lane{number / scores.columns, number % scores.columns};
  }

  template <class Raw>
  FGC_INLINE Word<Raw> code(Lane lane, u32 member) const {
    const Word<Raw> own =
        scores.codec.encode<Raw>(*scores.at<Raw>(lane.batch, member, lane.column));
    return descending ? ~own : own;
  }

  // A new order keeps the old one among equal scores. Picks go by input order.
  FGC_INLINE u32 tie(u32 position, u32 member) const {
    return wanted == Wanted::kOrder ? position : member;
  }

  // Takes the key of some rank in a group, whose positions are `own`.
  FGC_INLINE void put(Lane lane, u32 group, Entries own, u32 rank, u32 tie) const {
    if (wanted == Wanted::kOrder) {
      chosen[own.begin + rank] = members.order[min(tie, members.count - 1)];
    } else if (wanted == Wanted::kLeaders) {
      if (rank < picks) {
        chosen[group * picks + rank] = tie;
      }
    } else {
      const i64 cell = (lane.batch * members.groups + group) * scores.columns + lane.column;
      if (rank == (own.size() - 1) / 2) {
        chosen[cell] = tie;
      }
      if (rank == own.size() - 1) {
        last[cell] = tie;
      }
    }
  }

  // Completes one of the cells, after all keys have been put. A median is a NaN if any score is.
  template <class Raw>
  FGC_INLINE void finish(i64 cell) const {
    const i64 row = cell / (picks * scores.columns);
    const i64 within = cell - row * picks * scores.columns;
    const i64 batch = scores.batches == 1 ? 0 : row / members.groups;
    const i64 column = wanted == Wanted::kMedian ? within : 0;
    const auto clamped = [&](u64 member) {
      return static_cast<u32>(min<u64>(member, members.count - 1));
    };
    i64 member = -1;
    Raw score = 0;
    if (within - column < members.of(static_cast<u32>(row - batch * members.groups)).size()) {
      const bool nan = wanted == Wanted::kMedian && scores.codec.kind == Kind::kFloat &&
                       scores.codec.holds_nan(*scores.at<Raw>(batch, clamped(last[cell]), column));
      member = clamped(nan ? last[cell] : chosen[cell]);
      score = *scores.at<Raw>(batch, static_cast<u32>(member), column);
    }
    chosen[cell] = member;
    static_cast<Raw*>(chosen_scores)[cell] = score;
  }
};

}  // namespace flaggems_cpp
