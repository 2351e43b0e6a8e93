// Lists each group's members in input order, where the strategy did not do so on its way. The
// groups must be labelled.
#include "cuda/sort/bucket_rank.cuh"
#include "cuda/unique/small.cuh"
#include "cuda/unique/strategies.cuh"

namespace flaggems_cpp::cuda {
namespace {

// For groups of one. Their first slices are known only if something else needs those.
struct PlaceSingles {
  static constexpr Traits kTraits{kThreads, 8};

  u32 count;
  Span<u32> label;
  Span<i64> order;
  Span<i64> offsets{};  // If wanted.

  u32 blocks(u32 full) const { return blocks_for(count, kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    grid_map(
        grid, count, [&](u32 slice) { return label[slice]; },
        [&](u32 slice, u32 group) { order[group] = slice; });
    grid_for(grid, offsets ? count + 1 : 0, [&](u32 group) { offsets[group] = group; });
  }
};

// For a view in which each group is a run, in two passes: the first notes where the runs start, and
// the second moves them to their offsets.
struct MoveRuns {
  static constexpr Traits kTraits{kThreads, 8};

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

void sort_few_members(Launcher& run, const Work& work, Span<i64> order) {
  const Job& job = work.job;
  const PlainKeys keys{.labels = job.scratch.label, .index_bits = bit_length(work.count - 1)};
  SmallSort sort(run, job.context, {.view = job.view, .columns = 0, .plain = keys}, false,
                 job.seed);
  sort.sort();
  sort.write({.order = order}, false);
}

}  // namespace

void sort_members(Launcher& run, const Work& work, u32 groups, Span<i64> offsets) {
  const Scratch& scratch = work.scratch();
  const Span<i64> order(work.job.request.order, work.count);
  enter(run, work, phase::kMembers);
  if (groups == work.count) {
    run(PlaceSingles{work.count, scratch.label, order, offsets});
    return;
  }
  sort_by_label(run, {scratch.label, work.count, groups - 1, order, {offsets, groups + 1}, true},
                scratch.radix, work.job.common.sums);
}

void list_members(Launcher& run, const Work& work, const Groups& groups) {
  const Job& job = work.job;
  const Scratch& scratch = job.scratch;
  const Span<i64> order(job.request.order, work.count);
  const u32 count = groups.count.most;
  enter(run, work, phase::kMembers);
  scan(run,
       Starts{work.table(groups).size.only_if(count != work.count), scratch.offsets, count + 1},
       job.common.sums);
  if (count == work.count) {
    run(PlaceSingles{work.count, scratch.label, order});
  } else if (job.adjacent()) {
    run(MoveRuns{job.view, scratch.label, scratch.first, scratch.start, {}, {}});
    run(MoveRuns{job.view, scratch.label, scratch.first, scratch.start, scratch.offsets, order});
  } else {
    sort_few_members(run, work, order);
  }
}

}  // namespace flaggems_cpp::cuda
