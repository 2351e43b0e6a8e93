// The cascade: tells apart the slices that share a key, and gives each that holds a NaN a group of
// its own. How many rounds that takes depends on the data, so it is one kernel that loops over its
// steps.
#include "cuda/slices/compare_columns.cuh"
#include "cuda/unique/strategies.cuh"
#include "cuda/unique/tie_order.cuh"

namespace flaggems_cpp::cuda {
namespace {

using Step = CascadeStep::Kind;
using NodeTally = Tally<GroupsByTable, kThreads>;

// If no slice differs from the first of its group, as is usual, it stops after one comparison, and
// leaves the groups as they are.
struct Cascade {
  static constexpr Traits kTraits{};
  using Answer = Recount;

  struct Shared {
    HeldTask<CascadeStep> task;
    union {
      SegmentQueues compare;
      TieRounds::Shared rounds;
      MergeRuns::Shared sort;
      RankFewNodes::Shared few;
      NodeTally::Shared tally;
    };
  };

  SliceView view;
  TieTree tree;
  Count groups;
  bool tied;       // Slices in one group may differ,
  Flag settled;    // unless this is raised.
  bool compared;   // The first comparison is done already.
  bool may_split;  // Slices that hold a NaN equal no other.
  Flag nan;
  Span<u32> sums;
  LabelSink sink;
  Span<u32> size;  // If wanted, along with the first slices.
  u32 few_nodes = static_cast<u32>(tuning.few_nodes);

  // Few blocks get from step to step sooner.
  FGC_INLINE u32 blocks_to_compare(u32 slices, u32 most) const {
    constexpr u32 kChunksPerBlock = 256;
    return blocks_for(slices * static_cast<u64>(view.chunks()), kChunksPerBlock, most);
  }

  u32 blocks(u32 full) const { return blocks_to_compare(view.count, comparing_blocks(view, full)); }

  FGC_DEVICE void run(Grid grid, Shared& shared, Reply<Answer> reply) const {
    const CascadeStep first = with_tasks(first_step());
    if (first.ended()) {
      if (grid.thread() == 0) {
        report({groups.get(), 0}, reply);
      }
      return;
    }
    run_steps(
        tree.signals->queue, shared.task, first,
        [&](const CascadeStep& step, Grid task) FGC_INLINED_LAMBDA { work(step, task, shared); },
        [&](const CascadeStep& step) { return with_tasks(after(step, reply)); });
  }

 private:
  FGC_DEVICE bool compares() const { return tied && !settled.raised(); }
  FGC_DEVICE bool splits_nans() const { return may_split && nan.raised(); }
  FGC_DEVICE u32 parts_for(u32 pairs) const { return comparing_parts(view, pairs, gridDim.x); }

  FGC_DEVICE u32 sorting_blocks(u32 nodes) const {
    return ceil_div(nodes, nodes <= few_nodes ? 32 : MergeTile::kSize);
  }

  FGC_DEVICE CascadeStep with_tasks(CascadeStep step) const {
    constexpr u32 kSlicesPerTask = 128;
    const bool reads_slices =
        step.kind == Step::kCompare || step.kind == Step::kFindNans || step.kind == Step::kPlant;
    u32 items = step.kind == Step::kSplit ? step.count : view.count;
    if (step.kind == Step::kSort) {
      items = max(items, 2 * sorting_blocks(step.count) * kSlicesPerTask);
    }
    step.tasks = reads_slices ? blocks_to_compare(step.count, gridDim.x)
                              : blocks_for(items, kSlicesPerTask, gridDim.x);
    return step;
  }

  FGC_DEVICE void report(const Recount& result, Reply<Answer> reply) const {
    tree.signals->result = result;
    reply.send_alone(result);
  }

  // Whether this ends at once depends on nothing that the steps write.
  FGC_DEVICE CascadeStep first_step() const {
    if (groups.get() == view.count) {
      return {Step::kEnd};
    }
    if (compares() && !compared) {
      return {parts_for(view.count) > 1 ? Step::kReset : Step::kCompare, 0, view.count};
    }
    return after_first_comparison();
  }

  FGC_DEVICE CascadeStep after_first_comparison() const {
    const bool differs = Flag{&tree.signals->differs}.raised();
    return {differs || splits_nans() ? Step::kPlant : Step::kEnd, 0, view.count};
  }

  FGC_DEVICE CascadeStep after_rounds(Reply<Answer> reply) const {
    const u32 nodes = atomicAdd(&tree.signals->nodes, 0U);
    report({groups.get() + nodes, 1}, reply);
    return {nodes != 0 ? Step::kSort : Step::kAddUp, 0, nodes};
  }

  FGC_DEVICE CascadeStep after(CascadeStep step, Reply<Answer> reply) const {
    if (step.kind == Step::kCompare && step.round == 0) {
      step = after_first_comparison();
      if (step.ended()) {
        report({groups.get(), 0}, reply);
      }
      return step;
    }
    switch (step.kind) {
      case Step::kCompare:
        return {Step::kSplit, step.round, step.count};
      case Step::kSplit:
        if (const u32 opened = atomicExch(&tree.signals->opened, 0U); opened != 0) {
          return {Step::kCompare, step.round + 1, opened};
        }
        return splits_nans() ? CascadeStep{Step::kFindNans, PivotPairs::kNanRound, view.count}
                             : after_rounds(reply);
      case Step::kSplitNans:
        return after_rounds(reply);
      case Step::kSort:
      case Step::kMerge: {
        const u32 merges = step.kind == Step::kMerge ? step.round + 1 : 0;
        const bool sorted =
            step.count <= few_nodes || u64{MergeTile::kSize} << merges >= step.count;
        return {sorted ? Step::kAddUp : Step::kMerge, merges, step.count};
      }
      default:
        return {static_cast<Step>(static_cast<u8>(step.kind) + 1), step.round, step.count};
    }
  }

  FGC_DEVICE void work(const CascadeStep& step, Grid grid, Shared& shared) const {
    const TieRounds rounds{tree, view};
    switch (step.kind) {
      case Step::kReset:
        return ResetPairs<PivotPairs>{{tree, 0}, view.count}.run(grid);
      case Step::kCompare:
      case Step::kFindNans:
        return compare(step, grid, shared.compare);
      case Step::kPlant:
        return rounds.plant(grid, compares());
      case Step::kSplit:
        return rounds.split(grid, shared.rounds, step, may_split);
      case Step::kSplitNans:
        return rounds.split_nans(grid, shared.rounds);
      case Step::kSort:
      case Step::kMerge:
        return sort(step, grid, shared);
      default:
        return number(step, grid, shared.tally);
    }
  }

  FGC_DEVICE void compare(const CascadeStep& step, Grid grid, SegmentQueues& shared) const {
    const Comparison task{view, view, step.count, step.kind == Step::kFindNans, nan};
    const PivotPairs pairs{tree, step.round};
    if (compares_short(view)) {
      CompareShort<PivotPairs>{task, pairs}.run(grid);
    } else {
      CompareLong<PivotPairs>{task, pairs, parts_for(step.count)}.run(grid, shared);
    }
  }

  FGC_DEVICE void sort(const CascadeStep& step, Grid grid, Shared& shared) const {
    const Tiling tiling(1, step.count);
    if (step.kind == Step::kMerge) {
      MergeRuns{tiling, MergeTile::kSize << step.round, nodes_after(tree, step.round),
                nodes_after(tree, step.round + 1)}
          .run(grid, shared.sort);
      return;
    }
    // Where there are blocks to spare, those count the descendants meanwhile.
    const Grid sorting{grid.block, min(sorting_blocks(step.count), grid.blocks)};
    const u32 busy = 2 * sorting.blocks <= grid.blocks ? sorting.blocks : 0;
    if (grid.block < sorting.blocks && step.count <= few_nodes) {
      RankFewNodes{tree, step.count}.run(sorting, shared.few);
    } else if (grid.block < sorting.blocks) {
      SortTiles<NodeKeys>{{tree}, tiling, nodes_after(tree, 0)}.run(sorting, shared.sort.tile);
    }
    if (grid.block >= busy) {
      count_descendants({grid.block - busy, grid.blocks - busy}, tree);
    }
  }

  FGC_DEVICE void number(const CascadeStep& step, Grid grid, NodeTally::Shared& shared) const {
    const Subtrees subtrees(tree, groups.get(), step);
    if (step.kind == Step::kAddUp) {
      AddUp<Subtrees>{subtrees, sums}.run(grid);
    } else if (step.kind == Step::kNumber) {
      Number<Subtrees>{{}, subtrees, sums}.run(grid);
    } else if (step.kind == Step::kRank) {
      grid_for(grid, view.count, [&](u32 i) {
        if (tree.label[i] == i) {
          tree.descendants[i] = subtrees.group_of(i);
        }
        if (size && i < subtrees.count) {
          size[i] = 0;
          tree.first[i] = kNone;
        }
      });
    } else {
      NodeTally{{tree.descendants}, tree.label, view.count, sink, size, tree.first}.run(grid,
                                                                                        shared);
    }
  }
};

TieTree tree_for(const Work& work, const Groups& groups) {
  const Job& job = work.job;
  const Scratch& scratch = work.scratch();
  const SliceView view = work.view();
  const int parent_shift = 64 - bit_length(view.count);
  return {scratch.ties,
          view.count,
          parent_shift,
          CascadeKey(view, parent_shift),
          RunKey(view, parent_shift),
          {scramble(job.seed)},
          scratch.label,
          scratch.first,
          scratch.flag.only_if(groups.flagged),
          scratch.flag,
          groups.shared_chunks,
          &job.signals()->cascade[work.nested ? 1 : 0]};
}

// Makes the first comparison row by row, if a sample shows that this pays. Returns whether it did.
bool compare_columns(Launcher& run, const Work& work, const Groups& groups, const TieTree& tree) {
  const Job& job = work.job;
  const SliceView view = work.view();
  const u32 staged = staged_elements(job.limits, view, run.shared_bytes());
  if (!may_compare_columns(job.limits, view, work.count - groups.count.most, staged)) {
    return false;
  }
  const PivotPairs pairs{tree, 0};
  const i64 row = i64{tree.shared_chunks} * kChunkBytes / view.codec.width;
  u32* const equal_pairs = &job.signals()->equal_pairs;
  run(ListOthers<PivotPairs>{view, pairs, row, tree.open, job.seed, equal_pairs});
  if (i64{100} * run.ask(ReadWord{equal_pairs}) <
      job.limits.equal_columns_percent * kSampledPairs) {
    return false;
  }
  with_width(view.codec.width, [&]<class Raw>(Raw /*zero*/) {
    run(CompareColumns<PivotPairs, Raw>{view, pairs, row, tree.open, staged, job.nan()});
  });
  return true;
}

// Where the host knows that a first comparison is due, a kernel of its own is quicker at it.
void compare_slices(Launcher& run, const Work& work, const Groups& groups, const TieTree& tree) {
  run.only_if({groups.settled.word, 0}, [&] {
    compare_pairs(run, {work.view(), work.view(), work.count, false, work.job.nan()},
                  PivotPairs{tree, 0});
  });
}

}  // namespace

void compare_early(Launcher& run, const Work& work, Groups& groups) {
  if (groups.tied && !work.view().column_major()) {
    enter(run, work, phase::kCascade);
    compare_slices(run, work, groups, tree_for(work, groups));
    groups.compared = true;
  }
}

Groups cascade(Launcher& run, const Work& work, Groups groups) {
  const Job& job = work.job;
  const Scratch& scratch = work.scratch();
  const SliceView view = work.view();
  const TieTree tree = tree_for(work, groups);
  enter(run, work, phase::kCascade);
  const bool compared = groups.tied && run.waits() && groups.count.known();
  if (compared && !groups.compared && !compare_columns(run, work, groups, tree)) {
    compare_slices(run, work, groups, tree);
  }
  run.start_asking(Cascade{.view = view,
                           .tree = tree,
                           .groups = groups.count,
                           .tied = groups.tied,
                           .settled = groups.settled,
                           .compared = compared,
                           .may_split = work.may_split(),
                           .nan = job.nan(),
                           .sums = job.common.sums,
                           .sink = work.cautious_sink(Order::kSorted),
                           .size = scratch.size.only_if(!work.nested)});
  groups.before_cascade = groups.count.known() ? groups.count.most : 0;
  groups.count = {work.count, &tree.signals->result.groups};
  groups.tied = groups.nan = false;
  groups.stand = {&tree.signals->result.regrouped, 0};
  return run.waits() ? groups : groups.regrouped();
}

}  // namespace flaggems_cpp::cuda
