// Puts groups in order of first appearance, where the strategy did not do so on its way.
#include "cuda/unique/strategies.cuh"

namespace flaggems_cpp::cuda {
namespace {

// Marks the groups' first slices, and keeps a copy of them.
struct MarkFirsts {
  static constexpr Traits kTraits{kThreads, 6};

  Count count;
  Span<u32> first;
  Span<u32> copy;
  Bitmap firsts;

  u32 blocks(u32 full) const { return blocks_for(count.most, kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    grid_map(
        grid, count.get(), [&](u32 group) { return first[group]; },
        [&](u32 group, u32 slice) {
          copy[group] = slice;
          firsts.mark(slice);
        });
  }
};

// Replaces each group's first slice in `renumbered` by its rank, and moves its size there. The new
// sizes start at one, which spares most groups a scattered store.
struct RenumberGroups {
  static constexpr Traits kTraits{kThreads, 6};

  GroupTable groups;
  Bitmap firsts;
  Span<u32> renumbered;
  Span<u32> new_size;

  u32 blocks(u32 full) const { return blocks_for(groups.count.most, kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    grid_map(
        grid, groups.count.get(),
        [&](u32 group) { return uint2{firsts.rank(renumbered[group]), groups.size_of(group)}; },
        [&](u32 group, uint2 entry) {
          renumbered[group] = entry.x;
          if (entry.y != 1) {
            new_size[entry.x] = entry.y;
          }
        });
  }
};

struct RenumberSlices {
  static constexpr Traits kTraits{kThreads, 8};

  u32 count;
  Span<u32> label;
  Span<u32> renumbered;
  LabelSink sink;

  u32 blocks(u32 full) const { return blocks_for(count, kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    grid_map(
        grid, count, [&](u32 slice) { return renumbered[label[slice]]; },
        [&](u32 slice, u32 group) { sink.put(slice, group); });
  }
};

}  // namespace

Groups order_by_appearance(Launcher& run, const Work& work, Groups groups) {
  const Scratch& scratch = work.scratch();
  const Bitmap firsts = Bitmap::of(scratch.marks, work.count);
  enter(run, work, phase::kAppear);
  run(firsts.clear());
  run(MarkFirsts{groups.count, scratch.first, scratch.renumbered, firsts});
  scan(run,
       Marks{.words = firsts.words,
             .count = firsts.count,
             .list = scratch.first,
             .size = scratch.new_size,
             .initial_size = 1},
       work.job.common.sums);
  run(RenumberGroups{work.table(groups), firsts, scratch.renumbered, scratch.new_size});
  groups.form = Groups::Form::kRenumbered;
  groups.order = Order::kByAppearance;
  if (const LabelSink sink = work.sink(groups)) {
    run(RenumberSlices{work.count, scratch.label, scratch.renumbered, sink});
  }
  return groups;
}

}  // namespace flaggems_cpp::cuda
