// Reducing by group, and its derivative. core/reduction.h gives the order of the arithmetic.
#include "cuda/backend.h"
#include "cuda/runtime/launcher.cuh"

namespace flaggems_cpp::cuda {
namespace {

// Neighbouring columns of a row, which one instruction loads or stores.
template <class T, u32 kColumns>
struct alignas(min<u64>(sizeof(T) * kColumns, kChunkBytes)) Pack {
  T at[kColumns];

  static FGC_DEVICE Pack load(const T* from) { return *reinterpret_cast<const Pack*>(from); }
  FGC_DEVICE void store(T* to) const { *reinterpret_cast<Pack*>(to) = *this; }
};

// The packs of a tensor that is shaped as (batches, rows, columns), one for each thread.
template <u32 kColumns>
struct Packs {
  const Features& shape;
  u32 rows;

  FGC_INLINE u64 count() const { return shape.batches * rows * (shape.columns / kColumns); }
  u32 blocks() const { return blocks_for(count(), kThreads, 1 << 22); }

  // Calls f(batch, row, the pack's first column).
  template <class F>
  FGC_DEVICE void each(Grid grid, F f) const {
    const u64 per_row = shape.columns / kColumns;
    FGC_NO_UNROLL
    for (u64 pack = grid.thread(); pack < count(); pack += grid.threads()) {
      const u64 line = per_row == 1 ? pack : pack / per_row;
      const u64 batch = shape.batches == 1 ? 0 : line / rows;
      f(batch, static_cast<u32>(line - batch * rows), (pack - line * per_row) * kColumns);
    }
  }
};

// Calls f with the columns in a pack, as a constant: several if every pack would be aligned.
template <class Element, class F>
void with_pack(const Features& values, const void* other, const void* another, F f) {
  constexpr u32 kColumns = min<u32>(4, kChunkBytes / sizeof(Element));
  const auto address = [](const void* data) { return reinterpret_cast<std::uintptr_t>(data); };
  const u64 starts = (address(values.data) | address(other) | address(another)) / sizeof(Element);
  if (values.column_stride == 1 &&
      (starts | values.columns | values.row_stride | values.batch_stride) % kColumns == 0) {
    f(std::integral_constant<u32, kColumns>{});
  } else {
    f(std::integral_constant<u32, 1>{});
  }
}

// A thread owns a pack of one entry of `level`, or with level 0 of one group's result. The levels
// that it reads must be done.
template <class Combiner, u32 kColumns>
struct Combine : Reducing {
  using Element = typename Combiner::Element;
  using Total = typename Combiner::Total;
  using Result = typename Combiner::Result;
  // Small totals leave the registers for a fifth block.
  static constexpr Traits kTraits{kThreads,
                                  !Combiner::kCountsTies && sizeof(Total) * kColumns <= 32 ? 5 : 4};
  static constexpr u32 kInFlight = 4;

  struct Partial {
    Pack<Total, kColumns> total;
    Pack<u32, kColumns> ties;
  };

  Combiner combiner;
  Levels levels;
  Span<Total> totals;  // Both as (batches, the levels' rows, columns).
  Span<u32> total_ties;
  u32 level = 0;

  FGC_INLINE Packs<kColumns> packs() const {
    return {values, level == 0 ? members.groups : levels.size(level)};
  }
  u32 blocks(u32 /*full*/) const { return packs().blocks(); }
  FGC_DEVICE bool counts_ties() const { return Combiner::kCountsTies && ties != nullptr; }

  FGC_DEVICE void join_members(Partial& own, const Element* first_row, Entries run) const {
    FGC_NO_UNROLL
    for (u32 position = run.begin; position < run.end; position += kInFlight) {
      u32 rows[kInFlight] = {};
      Pack<Element, kColumns> loaded[kInFlight] = {};
      FGC_UNROLL
      for (u32 k = 0; k < kInFlight; ++k) {
        rows[k] = members.at(min(position + k, run.end - 1));
      }
      FGC_UNROLL
      for (u32 k = 0; k < kInFlight; ++k) {
        if (position + k < run.end) {
          loaded[k] = Pack<Element, kColumns>::load(first_row + rows[k] * values.row_stride);
        }
      }
      FGC_UNROLL
      for (u32 k = 0; k < kInFlight; ++k) {
        FGC_UNROLL
        for (u32 c = 0; c < kColumns && position + k < run.end; ++c) {
          Combiner::join(own.total.at[c], own.ties.at[c], combiner.total(loaded[k].at[c]), 1);
        }
      }
    }
  }

  FGC_DEVICE void join_entries(Partial& own, u64 first, u32 count) const {
    // More of the wide totals of a mean would take registers that limit the threads.
    constexpr u32 kEntries = sizeof(Total) > sizeof(Wide<Element>) ? 2 : kInFlight;
    FGC_NO_UNROLL
    for (u32 done = 0; done < count; done += kEntries) {
      Partial loaded[kEntries] = {};
      FGC_UNROLL
      for (u32 k = 0; k < kEntries; ++k) {
        const u64 at = first + min(done + k, count - 1) * values.columns;
        loaded[k].total = Pack<Total, kColumns>::load(&totals[at]);
        if (counts_ties()) {
          loaded[k].ties = Pack<u32, kColumns>::load(&total_ties[at]);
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

  FGC_DEVICE void run(Grid grid) const {
    packs().each(grid, [&](u64 batch, u32 row, u64 column) {
      const auto place = [&](u32 of_level, u32 entry) {
        return (batch * levels.rows() + levels.start(of_level) + entry) * values.columns + column;
      };
      Entries left = level == 0 ? members.read_by(reduction, row) : members.below(level, row);
      const u32 size = left.size();
      if (level != 0 && size == 0) {
        return;
      }
      Partial own{};
      FGC_UNROLL
      for (Total& total : own.total.at) {
        total = Combiner::none();
      }
      for (u32 from = max(level, 1U) - 1; left.size() != 0; left = left.above(from++)) {
        if (from == 0) {
          join_members(own, values.at<Element>(batch, 0, column), left.first_run(0));
        } else {
          join_entries(own, place(from, left.begin), left.first_run(from).size());
        }
      }
      const u64 at =
          level == 0 ? (batch * members.groups + row) * values.columns + column : place(level, row);
      if (counts_ties()) {
        own.ties.store(level == 0 ? ties + at : &total_ties[at]);
      }
      if (level != 0) {
        own.total.store(&totals[at]);
        return;
      }
      Pack<Result, kColumns> finished;
      FGC_UNROLL
      for (u32 c = 0; c < kColumns; ++c) {
        finished.at[c] = combiner.finish(own.total.at[c], size);
      }
      finished.store(static_cast<Result*>(result) + at);
    });
  }
};

// A thread owns a pack of one member's gradient.
template <class Element, u32 kColumns>
struct Spread : Spreading {
  static constexpr Traits kTraits{kThreads, 8};
  using Elements = Pack<Element, kColumns>;

  FGC_INLINE Packs<kColumns> packs() const { return {values, members.count}; }
  u32 blocks(u32 /*full*/) const { return packs().blocks(); }

  FGC_DEVICE Elements shares(u64 batch, u32 member, u32 group, u64 column) const {
    const u64 at = (batch * members.groups + group) * values.columns + column;
    const Element* const whole = static_cast<const Element*>(gradient) + at;
    Elements own{};
    if (is_extreme(reduction)) {
      const Elements value = Elements::load(values.at<Element>(batch, member, column));
      const Elements extreme = Elements::load(static_cast<const Element*>(result) + at);
      FGC_UNROLL
      for (u32 c = 0; c < kColumns; ++c) {
        if (same_number(widen(value.at[c]), widen(extreme.at[c]))) {
          own.at[c] = share_of(whole[c], ties[at + c]);
        }
      }
      return own;
    }
    const Elements loaded = Elements::load(whole);
    const u32 sharers = members.sharers(reduction, member, group);
    FGC_UNROLL
    for (u32 c = 0; c < kColumns && sharers != 0; ++c) {
      own.at[c] = sharers == 1 ? loaded.at[c] : share_of(loaded.at[c], sharers);
    }
    return own;
  }

  FGC_DEVICE void run(Grid grid) const {
    packs().each(grid, [&](u64 batch, u32 member, u64 column) {
      const u64 group = members.inverse[member];
      const Elements own = group < members.groups
                               ? shares(batch, member, static_cast<u32>(group), column)
                               : Elements{};
      own.store(static_cast<Element*>(spread) + (batch * members.count + member) * values.columns +
                column);
    });
  }
};

}  // namespace

void reduce_groups(Context& context, const Device& device, const Reducing& job) {
  const Levels levels(job.reduction, job.members.count);
  const u64 cells = job.values.batches * levels.rows() * job.values.columns;
  with_combiner(job.reduction, job.values.codec, [&]<class Combiner>(const Combiner& combiner) {
    const Buffer<typename Combiner::Total> totals(context, cells);
    const Buffer<u32> ties(context, job.ties != nullptr ? cells : 0);
    with_pack<typename Combiner::Element>(job.values, nullptr, nullptr, [&](auto columns) {
      Combine<Combiner, columns> stage{
          job, combiner, levels, {totals.get(), cells}, {ties.get(), cells}};
      Launcher run(device);
      for (stage.level = 1; stage.level <= levels.count; ++stage.level) {
        run(stage);
      }
      stage.level = 0;
      run(stage);
    });
  });
}

void spread_gradient(Context& /*context*/, const Device& device, const Spreading& job) {
  with_float(job.values.codec, [&]<class Element>(Element /*zero*/) {
    with_pack<Element>(job.values, job.gradient, job.result,
                       [&](auto columns) { Launcher{device}(Spread<Element, columns>{job}); });
  });
}

}  // namespace flaggems_cpp::cuda
