// Adds rows to a table. It sorts their indices, makes a group of each run of equal ones, and adds
// each group's sum to its row. There is room for as many groups as there can be, so nothing waits.
#include "cuda/backend.h"
#include "cuda/groups/combine.cuh"
#include "cuda/primitives/scan.cuh"
#include "cuda/runtime/arena.h"
#include "cuda/sort/label_sort.cuh"

// An invalid index must stop the GPU as it does in PyTorch, in every build.
#pragma push_macro("NDEBUG")
#undef NDEBUG
#include <cassert>

namespace flaggems_cpp::cuda {
namespace {

constexpr u32 kAnchorStep = 1U << Entries::run_shift(0);

// The runs of equal labels. Those past the last real one are empty, and have no row.
struct LabelRuns {
  Span<u32> labels;
  u32 count;
  Span<i64> offsets;
  Span<u32> rows;
  Span<u32> at_anchors;  // The run at every position that is the anchor of an entry.

  FGC_DEVICE u32 value(u32 i) const { return i == 0 || labels[i] != labels[i - 1] ? 1 : 0; }
  FGC_DEVICE void put(u32 i, u32 before, u32 starts) const {
    if (i < count && i % kAnchorStep == 0) {
      at_anchors[i / kAnchorStep] = before + starts - 1;
    }
    if (starts != 0) {
      offsets[before] = i;
      rows[before] = labels[i];
    }
  }
};

// It also makes all the runs empty.
struct LabelRows : Scattering {
  static constexpr Traits kTraits{kThreads, 8};

  LabelRuns runs;
  u32 most_runs;

  u32 blocks(u32 full) const { return blocks_for(count, 2 * kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    grid_map(
        grid, count, [&](u32 member) { return row_of(member); },
        [&](u32 member, u32 row) {
          assert(row != kNone && "index out of bounds");
          runs.labels[member] = min(row, rows);
        });
    grid_for(grid, most_runs + 1, [&](u32 k) {
      runs.offsets[k] = count;
      runs.rows[k] = rows;
    });
  }
};

// A sum that is added to the table, in the place of a result.
struct AddingToTable : Reducing {
  Span<u32> rows;
  Span<u32> at_anchors;
  u32 table_rows;
  bool averages;

  FGC_DEVICE u32 group_at_anchor(i64 anchor) const { return at_anchors[anchor / kAnchorStep]; }
  FGC_DEVICE u32 row_of(u32 group) const { return rows[group]; }

  template <class Element, class Total, u32 kColumns, bool kApart>
  FGC_DEVICE void deliver(const Pack<Total, kColumns>& sums, Lanes<kColumns, kApart> lanes,
                          Element* row, u32 size) const {
    auto own = lanes.load(row);
    FGC_UNROLL
    for (u32 c = 0; c < kColumns; ++c) {
      own.at[c] = narrow<Element>(widen(own.at[c]) + (averages ? sums.at[c] / size : sums.at[c]));
    }
    lanes.store(own, row);
  }
};

}  // namespace

void scatter_rows(Context& context, const Device& device, const Scattering& job) {
  const u32 largest = job.indexing == Scattering::Indexing::kWithPadding ? job.rows : job.rows - 1;
  const u32 most_runs = min(job.count, largest + 1);
  LabelScratch radix;
  Span<u32> sums;
  Span<i64> order;
  LabelRuns runs{.count = job.count};
  Ledger ledger;
  const Buffer<char> memory = allocate_scratch<1>(context, ledger, [&](Arena<1>& arena) {
    arena.place(sums, "sums", kScanSums, kAlways);
    arena.place(order, "order", job.count, kAlways);
    arena.place(runs.offsets, "offsets", most_runs + 1, kAlways);
    arena.place(runs.rows, "rows", most_runs + 1, kAlways);
    arena.place(runs.at_anchors, "at_anchors", ceil_div(job.count, kAnchorStep), kAlways);
    radix.place(arena, job.count, kAlways);
  });
  Launcher run(device);
  runs.labels = radix.items[1].label;
  run(LabelRows{job, runs, most_runs});
  runs.labels = sort_by_label(run, {runs.labels, job.count, largest, order}, radix, sums);
  scan(run, runs, sums);
  const Members members{nullptr, order.data(), runs.offsets.data(), job.count, most_runs};
  const AddingToTable adding{{Reduction::kSum, members, job.values, job.table},
                             runs.rows,
                             runs.at_anchors,
                             job.rows,
                             job.averages};
  with_float(job.values.codec, [&]<class Element>(Element /*zero*/) {
    combine_rows(context, run, adding, Adding<Element>{}, job.table);
  });
}

}  // namespace flaggems_cpp::cuda

#pragma pop_macro("NDEBUG")
#include <cassert>  // NOLINT(readability-duplicate-include): it follows the macro.
