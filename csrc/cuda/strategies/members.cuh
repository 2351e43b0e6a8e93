// Lists each group's members in input order, where the strategy did not do so on its way. The
// groups must be listed and labelled.
#pragma once

#include "cuda/strategies/packed.cuh"

namespace flaggems_cpp::cuda {

// For groups of one.
struct FirstsAsMembers {
  static constexpr Traits kTraits{"members", kThreads, 8};

  u32 count;
  Span<u32> first;
  Span<i64> order;

  u32 blocks(u32 full) const { return blocks_for(count, kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    grid_map(
        grid, count, [&](u32 group) { return first[group]; },
        [&](u32 group, u32 slice) { store_output(&order[group], slice); });
  }
};

// For a view in which each group is a run, in two passes: the first notes where the runs start, and
// the second moves them to their offsets.
struct MoveRuns {
  static constexpr Traits kTraits{"members", kThreads, 8};

  SliceView view;
  Span<u32> label;
  Span<u32> first;
  Span<u32> start;
  Span<u32> offsets;
  Span<i64> order;  // Not wanted in the first pass.

  u32 blocks(u32 full) const { return blocks_for(view.count, kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    grid_for(grid, view.count, [&](u32 i) {
      const u32 slice = view.source(i);
      const u32 group = label[slice];
      if (order) {
        order[offsets[group] + i - start[group]] = slice;
      } else if (first[group] == slice) {
        start[group] = i;
      }
    });
  }
};

template <class Run>
FGC_SIDE_DRIVER void list_members(Run& run, Work work, Groups groups) {
  const Job& job = work.job;
  const Scratch& scratch = job.scratch;
  const Span<i64> order(job.request.order, work.count);
  const int index_bits = bit_length(work.count - 1);
  const PlainKeys keys{.labels = scratch.label, .index_bits = index_bits};
  enter(run, work, phase::kMembers);
  start_scan(run, Starts{work.table(groups).size, scratch.offsets, groups.count + 1},
             job.common.sums);
  if (groups.count == work.count) {
    run.beside(FirstsAsMembers{work.count, scratch.first, order});
  } else if (job.adjacent) {
    run.beside(MoveRuns{job.view, scratch.label, scratch.first, scratch.start, {}, {}});
    run(MoveRuns{job.view, scratch.label, scratch.first, scratch.start, scratch.offsets, order});
  } else if (work.few()) {
    run.beside(AllPairs{work.count, keys, {}, 0, {}, {}, false, order});
  } else {
    run.template answer<u32>();
    sort_plain_keys(run, work, {work.count, bit_length(groups.count - 1) + index_bits, keys}, {},
                    [&](auto policy, const Buckets& buckets) {
                      return RankOrder<decltype(policy)>{buckets, index_bits, order};
                    });
    return;
  }
  run.template answer<u32>();
}

}  // namespace flaggems_cpp::cuda
