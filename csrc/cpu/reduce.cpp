// Reducing by group, and its derivative. core/reduction.h gives the order of the arithmetic.
#include <algorithm>

#include "cpu/parallel.h"

namespace flaggems_cpp::cpu {
namespace {

// The totals of this many columns stay in L1.
constexpr i64 kTileColumns = 256;

// Some columns of some rows of one batch.
struct Tile {
  i64 batch;
  i64 column;
  i64 width;
  u32 begin;
  u32 end;
};

// Calls f(tile) for tiles that cover `rows` rows of every batch. Rows differ in their cost, so each
// thread takes several tasks.
template <class F>
void for_tiles(const Machine& machine, const Reducing& job, u32 rows, F f) {
  const Features& shape = job.values;
  const i64 across = ceil_div(shape.columns, kTileColumns);
  const i64 items = shape.batches * across * rows;
  const i64 work = shape.batches * job.members.count * (4 + shape.columns / 4);
  const i64 tasks =
      clamp<i64>(work / tuning.task_work, 1, min<i64>(items, 16 * machine.device.threads));
  const i64 each = ceil_div(items, tasks);
  machine.for_tasks(tasks, [&](i64 task) {
    for (i64 item = task * each, end = min(item + each, items); item < end;) {
      const i64 column = item / rows % across * kTileColumns;
      const i64 row = item % rows;
      const i64 taken = min(rows - row, end - item);
      f(Tile{item / rows / across, column, min(kTileColumns, shape.columns - column),
             static_cast<u32>(row), static_cast<u32>(row + taken)});
      item += taken;
    }
  });
}

// Calls f with the tile's width, as a constant if it is small: a loop would cost more than its
// work.
template <class F>
FGC_INLINE void with_tile_width(const Tile& tile, F f) {
  switch (tile.width) {
    case 1:
      return f(std::integral_constant<i64, 1>{});
    case 3:
      return f(std::integral_constant<i64, 3>{});
    case 4:
      return f(std::integral_constant<i64, 4>{});
    default:
      return f(tile.width);
  }
}

// Computes a tile of the entries of `level`, or with level 0 of the result.
template <class Combiner>
struct Combine : Reducing {
  using Element = typename Combiner::Element;
  using Total = typename Combiner::Total;
  static constexpr bool kAverages = std::is_same_v<Combiner, AveragingFloats<Element>>;

  Combiner combiner;
  Levels levels;
  Total* totals;  // Both as (batches, the levels' rows, columns).
  u32* total_ties;

  // Calls f(column, element) for the tile's columns of the member at a position.
  template <class Width, class F>
  FGC_INLINE void read_member(const Tile& tile, Width width, u32 position, F f) const {
    const Element* const first_row = values.at<Element>(tile.batch, 0, tile.column);
    const auto read = [&](auto stride) {
      const Element* const row = first_row + members.at(position) * values.row_stride;
      for (i64 c = 0; c < width; ++c) {
        f(c, row[c * stride]);
      }
    };
    if (values.column_stride != 1) {
      return read(values.column_stride);
    }
    const u32 ahead = static_cast<u32>(clamp<i64>(kTileColumns / width, 4, kPrefetchDistance));
    const u32 later = members.at(min(position + ahead, members.count - 1));
    prefetch_row(first_row + later * values.row_stride, width);
    read(std::integral_constant<i64, 1>{});
  }

  // Averages a group of one run from its plain sums. Returns whether those are finite, as is usual.
  template <class Width>
  FGC_INLINE bool average_plainly(const Tile& tile, Width width, u32 group, Entries run) const {
    Wide<Element> sum[kTileColumns];
    std::fill_n(sum, i64{width}, Adding<Element>::none());
    for (u32 position = run.begin; position < run.end; ++position) {
      read_member(tile, width, position, [&](i64 c, Element element) { sum[c] += widen(element); });
    }
    Element* const mean = static_cast<Element*>(result) +
                          (tile.batch * members.groups + group) * values.columns + tile.column;
    u32 others = 0;
    for (i64 c = 0; c < width; ++c) {
      mean[c] = Combiner::finish_finite(sum[c], run.size());
      others += is_finite(sum[c]) ? 0 : 1;
    }
    return others == 0;
  }

  // The totals of a mean's first run. Its two sums vectorise well only in arrays of their own.
  template <class Width>
  FGC_INLINE void add_up_apart(const Tile& tile, Width width, Entries run, Total* own) const {
    Wide<Element> sum[kTileColumns];
    Wide<Element> scaled[kTileColumns];
    std::fill_n(sum, i64{width}, Combiner::none().sum);
    std::fill_n(scaled, i64{width}, Combiner::none().scaled);
    for (u32 position = run.begin; position < run.end; ++position) {
      read_member(tile, width, position, [&](i64 c, Element element) {
        sum[c] += combiner.total(element).sum;
        scaled[c] += combiner.total(element).scaled;
      });
    }
    for (i64 c = 0; c < width; ++c) {
      own[c] = {sum[c], scaled[c]};
    }
  }

  template <class Width>
  FGC_INLINE void run(u32 level, const Tile& tile, Width width) const {
    const bool counts_ties = Combiner::kCountsTies && ties != nullptr;
    const auto place = [&](u32 of_level, u32 entry) {
      return (tile.batch * levels.rows() + levels.start(of_level) + entry) * values.columns +
             tile.column;
    };
    Total own[kTileColumns];
    u32 own_ties[kTileColumns];
    const auto join = [&](u32 from, u32 entry) {
      if (from == 0) {
        read_member(tile, width, entry, [&](i64 c, Element element) {
          Combiner::join(own[c], own_ties[c], combiner.total(element), 1);
        });
        return;
      }
      const i64 at = place(from, entry);
      for (i64 c = 0; c < width; ++c) {
        Combiner::join(own[c], own_ties[c], totals[at + c], counts_ties ? total_ties[at + c] : 0);
      }
    };
    for (u32 row = tile.begin; row < tile.end; ++row) {
      Entries left = level == 0 ? members.read_by(reduction, row) : members.below(level, row);
      const u32 size = left.size();
      if (level != 0 && size == 0) {
        continue;
      }
      if constexpr (kAverages) {
        if (level == 0 && left.above(0).size() == 0 && average_plainly(tile, width, row, left)) {
          continue;
        }
      }
      for (i64 c = 0; c < width; ++c) {
        own[c] = Combiner::none();
        own_ties[c] = 0;
      }
      for (u32 from = max(level, 1U) - 1; left.size() != 0; left = left.above(from++)) {
        if constexpr (kAverages) {
          if (from == 0) {
            add_up_apart(tile, width, left.first_run(0), own);
            continue;
          }
        }
        for (u32 entry = left.begin, end = left.first_run(from).end; entry < end; ++entry) {
          join(from, entry);
        }
      }
      const i64 at = level == 0 ? (tile.batch * members.groups + row) * values.columns + tile.column
                                : place(level, row);
      if (counts_ties) {
        std::copy_n(own_ties, i64{width}, (level == 0 ? ties : total_ties) + at);
      }
      if (level != 0) {
        std::copy_n(own, i64{width}, totals + at);
        continue;
      }
      for (i64 c = 0; c < width; ++c) {
        static_cast<typename Combiner::Result*>(result)[at + c] = combiner.finish(own[c], size);
      }
    }
  }
};

template <class Element, class Width>
FGC_INLINE void spread_tile(const Spreading job, const Tile& tile, Width width) {
  const Members& members = job.members;
  const i64 columns = job.values.columns;
  const i64 start = tile.batch * members.groups * columns + tile.column;
  const auto* const gradient = static_cast<const Element*>(job.gradient);
  const auto* const result = static_cast<const Element*>(job.result);
  const u32 ahead = static_cast<u32>(clamp<i64>(kTileColumns / width, 4, kPrefetchDistance));
  for (u32 member = tile.begin; member < tile.end; ++member) {
    const i64 later = min<u64>(members.inverse[min(member + ahead, tile.end - 1)], members.groups);
    prefetch_row(gradient + start + later * columns, width);
    Element* __restrict const own = static_cast<Element*>(job.spread) +
                                    (tile.batch * members.count + member) * columns + tile.column;
    const u64 group = members.inverse[member];
    const u32 sharers = group < members.groups
                            ? members.sharers(job.reduction, member, static_cast<u32>(group))
                            : 0;
    if (sharers == 0) {
      std::fill_n(own, i64{width}, Element{});
      continue;
    }
    const i64 at = start + static_cast<i64>(group) * columns;
    if (!is_extreme(job.reduction)) {
      __builtin_prefetch(members.offsets + later);
      for (i64 c = 0; c < width; ++c) {
        own[c] = share_of(gradient[at + c], sharers);
      }
      continue;
    }
    prefetch_row(result + start + later * columns, width);
    prefetch_row(job.ties + start + later * columns, width);
    const auto share_extremes = [&](auto stride) {
      const Element* const value = job.values.at<Element>(tile.batch, member, tile.column);
      for (i64 c = 0; c < width; ++c) {
        // A mask, since a branch would be a coin toss and would not be vectorised.
        using Bits = Word<Wide<Element>>;
        const Bits tied = -Bits{same_number(widen(value[c * stride]), widen(result[at + c]))};
        const Wide<Element> share = widen(share_of(gradient[at + c], job.ties[at + c]));
        own[c] = narrow<Element>(same_bits<Wide<Element>>(same_bits<Bits>(share) & tied));
      }
    };
    if (job.values.column_stride == 1) {
      share_extremes(std::integral_constant<i64, 1>{});
    } else {
      share_extremes(job.values.column_stride);
    }
  }
}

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
        vectorized([&] {
          const Combine<Combiner> step{job, combiner, levels, totals.get(), ties.get()};
          with_tile_width(tile, [&](auto width) { step.run(level, tile, width); });
        });
      });
    };
    for (u32 level = 1; level <= levels.count; ++level) {
      combine(level, levels.size(level));
    }
    combine(0, job.members.groups);
  });
}

void spread_gradient(Context& context, const Device& device, const Spreading& job) {
  with_float(job.values.codec, [&]<class Element>(Element /*zero*/) {
    for_tiles({context, device}, job, job.members.count, [&](const Tile& tile) {
      vectorized([&] {
        with_tile_width(tile, [&](auto width) { spread_tile<Element>(job, tile, width); });
      });
    });
  });
}

}  // namespace flaggems_cpp::cpu
