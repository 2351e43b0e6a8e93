// Reduces by group with any combiner. core/members.h gives the order of the arithmetic.
#pragma once

#include <algorithm>

#include "cpu/tiles.h"

namespace flaggems_cpp::cpu {

// Rows of two to four elements take one vector.
inline constexpr i64 kShortRow = 4;

template <class Lanes>
inline constexpr bool kSingle = std::is_same_v<Lanes, Constant<1>>;

// Calls f(column). A loop of few steps is vectorised only if it has not been unrolled first.
template <class Lanes, class F>
FGC_INLINE void for_lanes(Lanes lanes, F f) {
  if constexpr (kSingle<Lanes>) {
    f(0);
  } else {
    const i64 count = lanes;
#pragma GCC unroll 1
    for (i64 c = 0; c < count; ++c) {
      f(c);
    }
  }
}

// The running totals of one row. Where they have two fields, those vectorise well only in arrays
// of their own.
template <class Combiner, class Lanes, bool kTies = false>
class Running {
 public:
  using Total = typename Combiner::Total;

  FGC_INLINE Total total(i64 c) const {
    if constexpr (std::is_class_v<Total>) {
      return {fields_[0][c], fields_[1][c]};
    } else {
      return fields_[0][c];
    }
  }

  const u32* ties() const { return ties_; }

  FGC_INLINE explicit Running(Lanes lanes) {
    for_lanes(lanes, [&](i64 c) {
      set(c, Combiner::none());
      if constexpr (kTies) {
        ties_[c] = 0;
      }
    });
  }

  FGC_INLINE void join(i64 c, Total other, u32 other_ties) {
    Total own = total(c);
    u32 uncounted = 0;
    Combiner::join(own, kTies ? ties_[c] : uncounted, other, other_ties);
    set(c, own);
  }

 private:
  static auto first_field(Total total) {
    if constexpr (std::is_class_v<Total>) {
      const auto [first, second] = total;
      return first;
    } else {
      return total;
    }
  }

  FGC_INLINE void set(i64 c, Total total) {
    if constexpr (std::is_class_v<Total>) {
      const auto [first, second] = total;
      fields_[0][c] = first;
      fields_[1][c] = second;
    } else {
      fields_[0][c] = total;
    }
  }

  using Field = decltype(first_field({}));

  // A single one stays in registers.
  static constexpr i64 kRoom = kSingle<Lanes> ? 1 : kTileColumns;

  alignas(kLineBytes) Field fields_[std::is_class_v<Total> ? 2 : 1][kRoom];
  u32 ties_[kRoom];
};

// Computes a tile of the entries of `level`, or with level 0 of the result. The lanes are the
// tile's columns, or a few more.
template <class Combiner, bool kTies, class Lanes>
struct Combine : Reducing {
  using Element = typename Combiner::Element;
  using Total = typename Combiner::Total;
  using Result = typename Combiner::Result;

  Combiner combiner;
  Partials<Total> partials;
  u32* partial_ties;
  u32 level;
  Tile tile;
  Lanes lanes;

  FGC_INLINE void run() const {
    constexpr u32 kFew = 64;
    for (u32 begin = tile.begin; begin < tile.end; begin += kFew) {
      const u32 end = min(begin + kFew, tile.end);
      Entries among{};
      u64 left = low_mask(static_cast<int>(end - begin));  // A bit for each row.
      if (level != 0) {
        among =
            members.groups_between(Entries::anchor(level, begin), Entries::anchor(level, end - 1));
      } else if constexpr (std::is_same_v<Combiner, AveragingFloats<Element>>) {
        left &= ~average_plainly(begin, end);
      } else if constexpr (kSingle<Lanes>) {
        left &= keeps_totals ? kMaxKey : ~combine_short(begin, end);
      }
      for (; left != 0; left &= left - 1) {
        const u32 row = begin + trailing_zeros(left);
        const u32 group = level == 0 ? row : members.group_at(Entries::anchor(level, row), among);
        const Entries entries = level == 0 ? read_in(group) : members.below(level, row, group);
        if (level == 0 || entries.size() != 0) {
          combine(group, row, entries);
        }
      }
    }
  }

  i64 result_of(u32 group) const { return cell_of(tile.batch, group, tile.column); }

  i64 partial_of(u32 of_level, u32 entry) const {
    return partials.cell(tile.batch, of_level, entry, tile.column);
  }

  // Writes the tile's columns of a row from value_at(lane).
  template <class T, class ValueAt>
  FGC_INLINE void write(T* row, ValueAt value_at) const {
    if constexpr (std::is_same_v<Lanes, Constant<kShortRow>>) {
      T all[kShortRow];
      for_lanes(lanes, [&](i64 c) { all[c] = value_at(c); });
      if (tile.width == kShortRow) {
        std::memcpy(row, all, sizeof all);
      } else {
        std::memcpy(row, all, 2 * sizeof(T));
        row[tile.width - 1] = tile.width == 2 ? all[1] : all[2];
      }
    } else {
      for_lanes(lanes, [&](i64 c) { row[c] = value_at(c); });
    }
  }

  template <class Way, class Totals>
  FGC_INLINE void add_members(const Way& way, u32 group, Entries run, Totals& own) const {
    const auto centre = [row = static_cast<const Result*>(result) + result_of(group)](i64 c) {
      if constexpr (Way::kCentred) {
        return row[c];
      } else {
        return Element{};
      }
    };
    const Element* const first_row = values.at<Element>(tile.batch, 0, tile.column);
    const u32 ahead = static_cast<u32>(clamp<i64>(kTileColumns * 2 / lanes, 4, kPrefetchDistance));
    for (u32 position = run.begin; position < run.end; ++position) {
      const u32 later = members.at(min(position + ahead, members.count - 1));
      prefetch_row(first_row + later * values.row_stride, values.column_stride == 1 ? lanes : 1);
      const u32 member = members.at(position);
      const Element* const row = first_row + member * values.row_stride;
      // Spare lanes read on into the next row, if there is one.
      if (lanes == 1 || (values.column_stride == 1 &&
                         (lanes == tile.width || member + 1 < members.count))) [[likely]] {
        for_lanes(lanes, [&](i64 c) { own.join(c, total_of(way, row[c], member, centre(c)), 1); });
      } else {
        for_lanes(lanes, [&](i64 c) {
          const Element element = row[min(c, tile.width - 1) * values.column_stride];
          own.join(c, total_of(way, element, member, centre(c)), 1);
        });
      }
    }
  }

  static FGC_INLINE bool is_one_run(Entries all) {
    return all.size() != 0 && all.above(0).size() == 0;
  }

  // Averages the groups of one run from their plain sums. Returns a bit for each, provided that all
  // those sums are finite, as is usual.
  FGC_INLINE u64 average_plainly(u32 begin, u32 end) const {
    u64 done = 0;
    Running<Adding<Element>, Lanes> zeros(lanes);  // Until a sum is not finite.
    for (u32 group = begin; group < end; ++group) {
      if (const Entries run = members.of(group); is_one_run(run)) {
        Running<Adding<Element>, Lanes> sums(lanes);
        add_members(Adding<Element>{}, group, run, sums);
        write(static_cast<Result*>(result) + result_of(group), [&](i64 c) {
          zeros.join(c, sums.total(c) * 0, 0);
          return Combiner::finish_finite(sums.total(c), run.size());
        });
        done |= u64{1} << (group - begin);
      }
    }
    for_lanes(lanes,
              [&](i64 c) { done &= c < tile.width && is_nan(zeros.total(c)) ? 0 : kMaxKey; });
    return done;
  }

  // Finishes the groups of one run, and returns a bit for each. With a single column, the steps
  // that only longer groups need would take more time than the arithmetic.
  FGC_INLINE u64 combine_short(u32 begin, u32 end) const {
    u64 done = 0;
    for (u32 group = begin; group < end; ++group) {
      if (const Entries run = read_in(group); is_one_run(run)) {
        Running<Combiner, Lanes, kTies> own(lanes);
        add_members(combiner, group, run, own);
        if constexpr (kTies) {
          write(ties + result_of(group), [&](i64 c) { return own.ties()[c]; });
        }
        write(static_cast<Result*>(result) + result_of(group),
              [&](i64 c) { return combiner.finish(own.total(c), run.size()); });
        done |= u64{1} << (group - begin);
      }
    }
    return done;
  }

  FGC_INLINE void combine(u32 group, u32 row, Entries left) const {
    const u32 size = left.size();
    const i64 at = level == 0 ? result_of(row) : partial_of(level, row);
    Running<Combiner, Lanes, kTies> own(lanes);
    if (level <= 1) {
      add_members(combiner, group, left.first_run(0), own);
      left = left.above(0);
    }
    for (u32 from = max(level, 2U) - 1; left.size() != 0; left = left.above(from++)) {
      for (u32 entry = left.begin, end = left.first_run(from).end; entry < end; ++entry) {
        for_lanes(lanes, [&, first = partial_of(from, entry)](i64 c) {
          const i64 cell = first + (std::is_same_v<Lanes, i64> ? c : min(c, tile.width - 1));
          own.join(c, partials.totals[cell], kTies ? partial_ties[cell] : 0);
        });
      }
    }
    if constexpr (kTies) {
      write((level == 0 ? ties : partial_ties) + at, [&](i64 c) { return own.ties()[c]; });
    }
    if (level != 0 || keeps_totals) {
      write((level == 0 ? static_cast<Total*>(result) : partials.totals) + at,
            [&](i64 c) { return own.total(c); });
    } else if (size == 0) {
      std::fill_n(static_cast<Result*>(result) + at, tile.width, Combiner::empty());
    } else {
      write(static_cast<Result*>(result) + at,
            [&](i64 c) { return combiner.finish(own.total(c), size); });
    }
  }
};

// with_lanes(tile, f) calls f(lanes, the widest vectors to compile for, as a Constant of bytes).
template <class Combiner, class WithLanes>
void combine(const Machine& machine, const Reducing& job, const Combiner& combiner,
             WithLanes with_lanes) {
  Partials<typename Combiner::Total> all(job.values, job.most_read());
  const auto totals = machine.buffer<typename Combiner::Total>(all.cells());
  const auto ties = machine.buffer<u32>(job.ties != nullptr ? all.cells() : 0);
  all.totals = totals.get();
  const i64 read = max(job.most_read(), job.members.groups);
  all.each_slab(job.values, [&](const auto& partials) {
    const auto combine_level = [&](u32 level, u32 rows) {
      for_tiles(machine, read, partials.slab, rows, [&](const Tile& tile) {
        with_lanes(tile, [&]<class Lanes, class Bytes>(Lanes lanes, Bytes /*bytes*/) {
          const auto run = [&]<bool kTies>(std::bool_constant<kTies>) {
            const Combine<Combiner, kTies, Lanes> step{job,   combiner, partials, ties.get(),
                                                       level, tile,     lanes};
            vectorized<Bytes::value>([step] { step.run(); });
          };
          job.ties != nullptr ? run(std::bool_constant<Combiner::kCountsTies>{})
                              : run(std::false_type{});
        });
      });
    };
    for (u32 level = 1; level <= all.levels.count; ++level) {
      combine_level(level, all.levels.size(level));
    }
    combine_level(0, job.members.groups);
  });
}

// The reductions that are not pooling.
void reduce_statistic(const Machine& machine, const Reducing& job);

}  // namespace flaggems_cpp::cpu
