// Reducing by group. core/reduction.h gives the order of the arithmetic.
#include <algorithm>

#include "cpu/tiles.h"

namespace flaggems_cpp::cpu {
namespace {

// Rows of two to four elements take one vector.
constexpr i64 kShortRow = 4;

// Calls f with the tile's lanes, as a constant if they are few: a loop would cost more than its
// work.
template <class F>
void with_lanes(const Reducing& job, const Tile& tile, F f) {
  if (tile.width == 1) {
    f(Constant<1>{});
  } else if (tile.width <= kShortRow && job.values.row_stride >= 2) {
    f(Constant<kShortRow>{});
  } else {
    f(tile.width);
  }
}

// The widest vectors that are worth a copy of the code.
template <class Lanes>
constexpr i64 kUsefulBytes = 64;
template <i64 kLanes>
constexpr i64 kUsefulBytes<Constant<kLanes>> = kLanes * sizeof(double);

// Calls f(column). A loop of few steps is vectorised only if it has not been unrolled first.
template <class Lanes, class F>
FGC_INLINE void for_lanes(Lanes lanes, F f) {
  const i64 count = lanes;
#pragma GCC unroll 1
  for (i64 c = 0; c < count; ++c) {
    f(c);
  }
}

// The running totals of one row. Those of a mean have two fields, which vectorise well only in
// arrays of their own.
template <class Combiner, bool kTies = false>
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

  template <class Lanes>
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

  alignas(kLineBytes) Field fields_[std::is_class_v<Total> ? 2 : 1][kTileColumns];
  u32 ties_[kTileColumns];
};

// Computes a tile of the entries of `level`, or with level 0 of the result. The lanes are the
// tile's columns, or a few more.
template <class Combiner, bool kTies, class Lanes>
struct Combine : Reducing {
  using Element = typename Combiner::Element;
  using Total = typename Combiner::Total;
  using Result = typename Combiner::Result;

  Combiner combiner;
  Levels levels;
  Total* totals;  // Both as (batches, the levels' rows, columns).
  u32* total_ties;
  u32 level;
  Tile tile;
  Lanes lanes;

  FGC_INLINE void run() const {
    constexpr u32 kFew = 64;
    for (u32 begin = tile.begin; begin < tile.end; begin += kFew) {
      const u32 end = min(begin + kFew, tile.end);
      Members near = members;
      u64 left = low_mask(static_cast<int>(end - begin));  // A bit for each row.
      if (level != 0) {
        // An entry searches for its group, so only those that these can mean are kept.
        const u32 lowest = members.group_at(Entries::anchor(level, begin));
        const u32 highest = members.group_at(Entries::anchor(level, end - 1));
        near.offsets += lowest;
        near.groups = max(highest, lowest) - lowest + 1;
      } else if constexpr (std::is_same_v<Combiner, AveragingFloats<Element>>) {
        left &= ~average_plainly(begin, end);
      }
      for (; left != 0; left &= left - 1) {
        const u32 row = begin + trailing_zeros(left);
        const Entries entries = level == 0 ? near.read_by(reduction, row) : near.below(level, row);
        if (level == 0 || entries.size() != 0) {
          combine(row, entries);
        }
      }
    }
  }

  i64 result_of(u32 group) const {
    return (tile.batch * members.groups + group) * values.columns + tile.column;
  }

  i64 cell_of(u32 of_level, u32 entry) const {
    return (tile.batch * levels.rows() + levels.start(of_level) + entry) * values.columns +
           tile.column;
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
  FGC_INLINE void add_members(const Way& way, Entries run, Totals& own) const {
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
        for_lanes(lanes, [&](i64 c) { own.join(c, way.total(row[c]), 1); });
      } else {
        for_lanes(lanes, [&](i64 c) {
          own.join(c, way.total(row[min(c, tile.width - 1) * values.column_stride]), 1);
        });
      }
    }
  }

  // Averages the groups of one run from their plain sums. Returns a bit for each, provided that all
  // those sums are finite, as is usual.
  FGC_INLINE u64 average_plainly(u32 begin, u32 end) const {
    u64 done = 0;
    Running<Adding<Element>> zeros(lanes);  // Until a sum is not finite.
    for (u32 group = begin; group < end; ++group) {
      if (const Entries run = members.of(group); run.size() != 0 && run.above(0).size() == 0) {
        Running<Adding<Element>> sums(lanes);
        add_members(Adding<Element>{}, run, sums);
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

  FGC_INLINE void combine(u32 row, Entries left) const {
    const u32 size = left.size();
    const i64 at = level == 0 ? result_of(row) : cell_of(level, row);
    Running<Combiner, kTies> own(lanes);
    if (level <= 1) {
      add_members(combiner, left.first_run(0), own);
      left = left.above(0);
    }
    for (u32 from = max(level, 2U) - 1; left.size() != 0; left = left.above(from++)) {
      for (u32 entry = left.begin, end = left.first_run(from).end; entry < end; ++entry) {
        for_lanes(lanes, [&, first = cell_of(from, entry)](i64 c) {
          const i64 cell = first + (std::is_same_v<Lanes, i64> ? c : min(c, tile.width - 1));
          own.join(c, totals[cell], kTies ? total_ties[cell] : 0);
        });
      }
    }
    if constexpr (kTies) {
      write((level == 0 ? ties : total_ties) + at, [&](i64 c) { return own.ties()[c]; });
    }
    if (level == 0) {
      write(static_cast<Result*>(result) + at,
            [&](i64 c) { return combiner.finish(own.total(c), size); });
    } else {
      write(totals + at, [&](i64 c) { return own.total(c); });
    }
  }
};

}  // namespace

void reduce_groups(Context& context, const Device& device, const Reducing& job) {
  const Machine machine{context, device};
  const Levels levels(job.reduction, job.members.count);
  const u64 cells = job.values.batches * levels.rows() * job.values.columns;
  with_combiner(job.reduction, job.values.codec, [&]<class Combiner>(const Combiner& combiner) {
    const auto totals = machine.buffer<typename Combiner::Total>(cells);
    const auto ties = machine.buffer<u32>(job.ties != nullptr ? cells : 0);
    const auto combine = [&](u32 level, u32 rows) {
      for_tiles(machine, job, rows, [&](const Tile& tile) {
        with_lanes(job, tile, [&]<class Lanes>(Lanes lanes) {
          const auto run = [&]<bool kTies>(std::bool_constant<kTies>) {
            const Combine<Combiner, kTies, Lanes> step{job,        combiner, levels, totals.get(),
                                                       ties.get(), level,    tile,   lanes};
            vectorized<kUsefulBytes<Lanes>>([step] { step.run(); });
          };
          job.ties != nullptr ? run(std::bool_constant<Combiner::kCountsTies>{})
                              : run(std::false_type{});
        });
      });
    };
    for (u32 level = 1; level <= levels.count; ++level) {
      combine(level, levels.size(level));
    }
    combine(0, job.members.groups);
  });
}

}  // namespace flaggems_cpp::cpu
