// Reduces by group with any combiner. core/members.h gives the order of the arithmetic.
#pragma once

#include "core/backend.h"
#include "core/reduction.h"
#include "cuda/groups/packs.cuh"
#include "cuda/primitives/cache.cuh"
#include "cuda/runtime/launcher.cuh"

namespace flaggems_cpp::cuda {

// A Reducing whose result is a table of `table_rows`. It has group_at_anchor(), row_of(group),
// which is past the table for a group that is left out, and deliver() for the totals of the others.
template <class Job>
concept DeliversItself = requires(const Job& job) { job.table_rows; };

// A thread owns a pack of one entry of `level`, or with level 0 of one group's result. The levels
// that it reads must be done, and its values start where the slab does.
template <class Combiner, u32 kColumns, bool kApart, class Job>
struct Combine : Job {
  using Job::members, Job::values, Job::result, Job::ties;
  using Element = typename Combiner::Element;
  using Total = typename Combiner::Total;
  using Result = typename Combiner::Result;
  using Elements = Pack<Element, kColumns>;
  using Own = Lanes<kColumns, kApart>;
  // Bits alone are added up only to pick one member.
  static constexpr bool kPicks = std::is_same_v<Combiner, Adding<Element>> && !kIsFloat<Element>;
  static constexpr u64 kTotalBytes = sizeof(Total) * kColumns;
  // As many blocks as the totals leave registers for. Narrow elements need the most in flight.
  static constexpr u32 blocks_at_once() {
    if (kPicks) {
      return 8;
    }
    if (kApart || Combiner::kCountsTies || kTotalBytes > 32) {
      return Combiner::kCentred && kTotalBytes > 32 ? 3 : 4;
    }
    return DeliversItself<Job> && sizeof(Element) == 2 ? 6 : 5;
  }
  static constexpr Traits kTraits{kThreads, blocks_at_once()};
  static constexpr u32 kInFlight = kPicks ? 1 : 4;

  struct Partial {
    Pack<Total, kColumns> total;
    Pack<u32, kColumns> ties;
  };

  Combiner combiner;
  Partials<Total> partials;
  Span<u32> partial_ties;
  u32 level;
  Packs<kColumns, kApart> packs;
  Layout of_result;

  u32 blocks(u32 /*full*/) const { return packs.blocks(); }
  FGC_DEVICE u64 partial_cell(const Place& place, u32 of_level, u32 entry) const {
    return partials.cell(packs.slab.batch + place.batch, of_level, entry,
                         packs.slab.column + place.column);
  }
  FGC_DEVICE bool counts_ties() const { return Combiner::kCountsTies && ties != nullptr; }

  FGC_DEVICE void join_members(Partial& own, Own lanes, const Element* first_row, Entries run,
                               const Elements& centre) const {
    const u64 row_bytes = values.row_stride * sizeof(Element);
    FGC_NO_UNROLL
    for (u32 position = run.begin; position < run.end; position += kInFlight) {
      u32 rows[kInFlight] = {};
      Elements loaded[kInFlight] = {};
      FGC_UNROLL
      for (u32 k = 0; k < kInFlight; ++k) {
        rows[k] = members.at(min(position + k, run.end - 1));
      }
      FGC_UNROLL
      for (u32 k = 0; k < kInFlight; ++k) {
        if (position + k < run.end) {
          const char* const row = reinterpret_cast<const char*>(first_row) + rows[k] * row_bytes;
          loaded[k] = lanes.load(reinterpret_cast<const Element*>(row), values.column_stride);
        }
      }
      FGC_UNROLL
      for (u32 k = 0; k < kInFlight; ++k) {
        FGC_UNROLL
        for (u32 c = 0; c < kColumns && position + k < run.end; ++c) {
          Combiner::join(own.total.at[c], own.ties.at[c],
                         total_of(combiner, loaded[k].at[c], rows[k], centre.at[c]), 1);
        }
      }
    }
  }

  FGC_DEVICE void join_entries(Partial& own, Own lanes, u64 first, u32 count) const {
    // More of the totals with two fields would take registers that limit the threads.
    constexpr u32 kEntries = std::is_class_v<Total> && kColumns > 1 ? 2 : kInFlight;
    FGC_NO_UNROLL
    for (u32 done = 0; done < count; done += kEntries) {
      Partial loaded[kEntries] = {};
      FGC_UNROLL
      for (u32 k = 0; k < kEntries; ++k) {
        const u64 at = first + min(done + k, count - 1) * partials.slab.columns;
        loaded[k].total = lanes.load(partials.totals + at);
        if (counts_ties()) {
          loaded[k].ties = lanes.load(&partial_ties[at]);
        }
      }
      FGC_UNROLL
      for (u32 k = 0; k < kEntries; ++k) {
        FGC_UNROLL
        for (u32 c = 0; c < kColumns && done + k < count; ++c) {
          Combiner::join(own.total.at[c], own.ties.at[c], loaded[k].total.at[c],
                         loaded[k].ties.at[c]);
        }
      }
    }
  }

  FGC_DEVICE void finish(const Partial& own, Own lanes, u64 at, u32 size) const {
    if (counts_ties()) {
      lanes.store(own.ties, ties + at);
    }
    if (this->keeps_totals) {
      lanes.store(own.total, static_cast<Total*>(result) + at);
      return;
    }
    Pack<Result, kColumns> finished;
    FGC_UNROLL
    for (u32 c = 0; c < kColumns; ++c) {
      finished.at[c] = size == 0 ? Combiner::empty() : combiner.finish(own.total.at[c], size);
    }
    lanes.store(finished, static_cast<Result*>(result) + at);
  }

  FGC_DEVICE u32 group_at(i64 anchor) const {
    if constexpr (DeliversItself<Job>) {
      return this->group_at_anchor(anchor);
    } else {
      return members.likely_group_at(anchor);
    }
  }

  // `left` has the entries of level `from`.
  FGC_DEVICE Partial add_up(const Place& place, Own lanes, u32 from, Entries left, u32 row) const {
    Elements centre{};
    if constexpr (Combiner::kCentred) {
      centre = lanes.load(static_cast<Element*>(result) + of_result.at(place, row));
    }
    Partial own{};
    FGC_UNROLL
    for (Total& total : own.total.at) {
      total = Combiner::none();
    }
    if (from == 0) {
      join_members(own, lanes, values.template at<Element>(place.batch, 0, place.column),
                   left.first_run(0), centre);
      left = left.above(from++);
    }
    FGC_NO_UNROLL
    for (; !kPicks && left.size() != 0; left = left.above(from++)) {
      join_entries(own, lanes, partial_cell(place, from, left.begin), left.first_run(from).size());
    }
    return own;
  }

  FGC_DEVICE void run(Grid grid) const {
    packs.with_own(grid, [&](const Place& place) {
      const bool last = kPicks || level == 0;
      const u32 group = last ? place.row : group_at(Entries::anchor(level, place.row));
      u32 row = group;
      if constexpr (DeliversItself<Job>) {
        row = this->row_of(group);
      }
      const Entries left = kPicks ? this->read_in(group)
                           : last ? members.of(group)
                                  : members.below(level, place.row, group);
      if ((DeliversItself<Job> || !last) && left.size() == 0) {
        return;
      }
      if constexpr (DeliversItself<Job>) {
        if (row == this->table_rows) {
          return;
        }
        if (last) {
          prefetch(static_cast<Element*>(result) + of_result.at(place, row));
        }
      }
      const Own lanes = packs.lanes_at(place);
      const Partial own = add_up(place, lanes, last ? 0 : level - 1, left, row);
      if (!last) {
        const u64 at = partial_cell(place, level, place.row);
        lanes.store(own.total, partials.totals + at);
        if (counts_ties()) {
          lanes.store(own.ties, &partial_ties[at]);
        }
      } else if constexpr (DeliversItself<Job>) {
        this->deliver(own.total, lanes, static_cast<Element*>(result) + of_result.at(place, row),
                      left.size());
      } else {
        finish(own, lanes, of_result.at(place, row), left.size());
      }
    });
  }
};

template <u32 kColumns, bool kApart = false, class Job, class Combiner>
void combine(Context& context, Launcher& run, const Job& job, const Combiner& combiner) {
  Partials<typename Combiner::Total> all(job.values, job.most_read());
  const Buffer<typename Combiner::Total> totals(context, all.cells());
  const Buffer<u32> ties(context, job.ties != nullptr ? all.cells() : 0);
  all.totals = totals.get();
  u32 result_rows = job.members.groups;
  if constexpr (DeliversItself<Job>) {
    result_rows = job.table_rows;
  }
  all.each_slab(job.values, [&](const auto& partials) {
    const auto run_level = [&](u32 level, u32 rows) {
      Packs<kColumns, kApart>::cover(partials.slab, rows, [&](const auto& packs) {
        Job own = job;
        own.values = packs.template within<typename Combiner::Element>(job.values);
        const Layout of_result(packs.slab, result_rows, job.values.columns);
        run(Combine<Combiner, kColumns, kApart, Job>{
            own, combiner, partials, {ties.get(), all.cells()}, level, packs, of_result});
      });
    };
    for (u32 level = 1; level <= all.levels.count; ++level) {
      run_level(level, all.levels.size(level));
    }
    run_level(0, job.members.groups);
  });
}

// With as many columns to a thread as the rows allow. `destination` must suit the packs too.
template <class Job, class Combiner, class Element = typename Combiner::Element>
void combine_rows(Context& context, Launcher& run, const Job& job, const Combiner& combiner,
                  const void* destination = nullptr) {
  with_pack<Element>(job.values, destination, nullptr, [&](auto columns) {
    // Only the commonest of them get a kernel for rows of odd widths. Short rows do without.
    if constexpr (columns == 1 && sizeof(Element) < 8 &&
                  (kIsFloat<Element> || std::is_same_v<Combiner, Adding<Element>>) &&
                  sizeof(typename Combiner::Total) <= 8) {
      if (job.values.columns > 4) {
        combine<4, true>(context, run, job, combiner);
        return;
      }
    }
    combine<columns>(context, run, job, combiner);
  });
}

}  // namespace flaggems_cpp::cuda
