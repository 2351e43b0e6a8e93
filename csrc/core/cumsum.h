// Running sums within groups, over the levels of core/members.h.
//
// On the way up, each entry gets the sum of the run that it stands for. On the way down, a group
// and then each entry hands the sum so far to the entries below it, and writes that of its members.
#pragma once

#include "core/backend.h"
#include "core/reduction.h"

namespace flaggems_cpp {

struct Accumulating {
  Members members;
  Features values;
  // Contiguous, as (batches, members, columns). Integers give 64-bit ones. A slice in no group is
  // left as it is.
  void* result;
};

// One step of the way, for a slab.
template <class Combiner>
struct RunningSums : Accumulating {
  using Element = typename Combiner::Element;
  using Total = typename Combiner::Total;

  Combiner combiner;
  Partials<Total> partials;
  u32 level = 0;
  bool down = false;

  // The groups, or the entries of the level.
  FGC_INLINE u32 rows() const { return level == 0 ? members.groups : partials.levels.size(level); }

  FGC_INLINE Entries entries_of(u32 row) const {
    return level == 0
               ? members.of(row)
               : members.below(level, row, members.likely_group_at(Entries::anchor(level, row)));
  }

  // `left` is what entries_of() gives.
  FGC_INLINE void walk(i64 batch, u32 row, i64 column, Entries left) const {
    if (left.size() == 0) {
      return;
    }
    Total* const own =
        level == 0 ? nullptr : partials.totals + partials.cell(batch, level, row, column);
    Total sum = down && level != 0 ? *own : Combiner::none();
    for (u32 from = max(level, 1U) - 1; left.size() != 0; left = left.above(from++)) {
      const Entries run = left.first_run(from);
      if (from == 0) {
        in_fours(run, sum, OfMembers{*this, batch, column});
      } else {
        in_fours(run, sum, OfLevel{*this, partials.totals + partials.cell(batch, from, 0, column)});
      }
    }
    if (!down) {
      *own = sum;
    }
  }

  // Calls f(step) for each step in turn.
  template <class F>
  void each_step(F f) {
    down = false;
    for (level = 1; level <= partials.levels.count; ++level) {
      f(*this);
    }
    down = true;
    level = 0;
    f(*this);
    for (level = partials.levels.count; level != 0; --level) {
      f(*this);
    }
  }

 private:
  struct OfMembers {
    const RunningSums& step;
    i64 batch;
    i64 column;

    FGC_INLINE u32 place(u32 position) const { return step.members.at(position); }
    FGC_INLINE Total read(u32 member) const {
      return step.combiner.total(*step.values.template at<Element>(batch, member, column), member);
    }
    FGC_INLINE void write(u32 member, Total /*before*/, Total after) const {
      const i64 cell = (batch * step.members.count + member) * step.values.columns + column;
      static_cast<typename Combiner::Result*>(step.result)[cell] = step.combiner.finish(after, 1);
    }
  };

  struct OfLevel {
    const RunningSums& step;
    Total* first;

    FGC_INLINE u32 place(u32 entry) const { return entry; }
    FGC_INLINE Total read(u32 entry) const { return first[entry * step.partials.slab.columns]; }
    FGC_INLINE void write(u32 entry, Total before, Total /*after*/) const {
      first[entry * step.partials.slab.columns] = before;
    }
  };

  // Four reads at a time, since none may pass a write.
  template <class Source>
  FGC_INLINE void in_fours(Entries run, Total& sum, const Source source) const {
    FGC_NO_UNROLL
    for (u32 first = run.begin; first < run.end; first += 4) {
      u32 places[4];
      Total totals[4];
      FGC_UNROLL
      for (u32 k = 0; k < 4; ++k) {
        places[k] = source.place(min(first + k, run.end - 1));
        totals[k] = source.read(places[k]);
      }
      FGC_UNROLL
      for (u32 k = 0; k < 4 && first + k < run.end; ++k) {
        if (down) {
          source.write(places[k], sum, sum + totals[k]);
        }
        sum += totals[k];
      }
    }
  }
};

// Calls f(a RunningSums) for each step of each slab.
template <class F>
void each_cumsum_step(Context& context, const Accumulating& job, F f) {
  const auto with = [&]<class Combiner>(const Combiner& combiner) {
    Partials<typename Combiner::Total> all(job.values, job.members.count);
    const Buffer<typename Combiner::Total> totals(context, all.cells());
    all.totals = totals.get();
    all.each_slab(job.values, [&](const auto& partials) {
      RunningSums<Combiner>{job, combiner, partials}.each_step(f);
    });
  };
  with_element(job.values.codec, [&]<class Element>(Element /*zero*/) {
    if constexpr (kIsFloat<Element>) {
      with(Adding<Element>{});
    } else {
      with(AddingIntegers<Element>{{}, job.values.codec.kind});
    }
  });
}

}  // namespace flaggems_cpp
