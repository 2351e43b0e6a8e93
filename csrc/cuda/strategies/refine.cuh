// Two steps on top of any strategy's groups, which must be listed and labelled: splitting those
// that hold a NaN, and putting them in order of first appearance.
#pragma once

#include "cuda/slices/compare.cuh"
#include "cuda/strategies/packed.cuh"

namespace flaggems_cpp::cuda {

// Pairs the first slice of each group of several with itself, from which only a NaN differs.
struct NanPairs : DifferenceFlags {
  GroupTable groups;

  FGC_DEVICE SlicePair pair(u32 group) const {
    const u32 slice = groups.first[group];
    return {slice, groups.size_of(group) > 1 ? slice : kNone, 0};
  }
};

// A slice's new key is its group, above its own number if it holds a NaN.
struct SplitKeys {
  static constexpr Traits kTraits{"split", kThreads, 6};

  u32 count;
  Span<u32> label;
  Span<u8> holds_nan;
  Span<u64> keys;

  u32 blocks(u32 full) const { return blocks_for(count, kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    grid_map(
        grid, count,
        [&](u32 slice) {
          const u32 group = label[slice];
          return u64{group} << bit_length(count) | (holds_nan[group] != 0 ? slice : 0);
        },
        [&](u32 slice, u64 key) { keys[slice] = key; });
  }
};

// The items of a scan that gives each slice of the last group one of its own, if they hold a NaN.
struct LastMembers {
  using Answer = u32;

  u32 count;
  u32 last;
  Span<u8> holds_nan;
  LabelSink sink;
  Span<u32> first;
  Span<u32> size;

  FGC_DEVICE u32 value(u32 slice) const { return sink.label[slice] == last ? holds_nan[last] : 0; }
  FGC_DEVICE u32 answer(u32 total) const { return last + max(total, 1U); }
  FGC_DEVICE void put(u32 slice, u32 before, u32 is_member) const {
    if (is_member != 0) {
      first[last + before] = slice;
      size[last + before] = 1;
      sink.put(slice, last + before);
    }
  }
};

// Gives each slice that holds a NaN a group of its own; tied ones keep their input order.
template <class Run>
FGC_SIDE_DRIVER Groups split_nan_groups(Run& run, Work work, Groups groups) {
  const Job& job = work.job;
  const Scratch& scratch = job.scratch;
  enter(run, work, phase::kOpen);
  compare_pairs(run, {job.view, job.view, groups.count, true, job.nan()},
                NanPairs{{scratch.flag}, work.table(groups)});
  // Single elements have their NaNs in the last group, so no other has to move.
  if (job.view.length == 1 && groups.form == Groups::Form::kListed && !groups.by_appearance) {
    groups.count = scan(run,
                        LastMembers{work.count, groups.count - 1, scratch.flag,
                                    work.sink(false, true), scratch.first, scratch.size},
                        job.common.sums);
    return groups;
  }
  enter(run, work, phase::kSort);
  run(SplitKeys{work.count, scratch.label, scratch.flag, scratch.keys});
  const Plan stored{{.bits = bit_length(groups.count) + bit_length(work.count), .complete = true}};
  return group_by_rank(run, work, stored, groups.strategy, 0);
}

// Marks the groups' first slices, and keeps a copy of them.
struct MarkFirsts {
  static constexpr Traits kTraits{"mark", kThreads, 6};

  u32 count;
  Span<u32> first;
  Span<u32> copy;
  Bitmap firsts;

  u32 blocks(u32 full) const { return blocks_for(count, kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    grid_map(
        grid, count, [&](u32 group) { return first[group]; },
        [&](u32 group, u32 slice) {
          copy[group] = slice;
          firsts.mark(slice);
        });
  }
};

// Replaces each group's first slice in `renumbered` by its rank, and moves its size there. The new
// sizes start at one, which spares most groups a scattered store.
struct RenumberGroups {
  static constexpr Traits kTraits{"renumber", kThreads, 6};

  GroupTable groups;
  Bitmap firsts;
  Span<u32> renumbered;
  Span<u32> new_size;

  u32 blocks(u32 full) const { return blocks_for(groups.count, kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    grid_map(
        grid, groups.count,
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
  static constexpr Traits kTraits{"relabel", kThreads, 8};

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

template <class Run>
FGC_DRIVER Groups order_by_appearance(Run& run, Work work, Groups groups) {
  const Job& job = work.job;
  const Scratch& scratch = job.scratch;
  const Bitmap firsts = Bitmap::of(scratch.marks, work.count);
  enter(run, work, phase::kAppear);
  run(firsts.clear());
  run(MarkFirsts{groups.count, scratch.first, scratch.renumbered, firsts});
  start_scan(
      run, Marks{firsts.words, firsts.count, {}, job.nan(), scratch.first, scratch.new_size, {}, 1},
      job.common.sums);
  run(RenumberGroups{work.table(groups), firsts, scratch.renumbered, scratch.new_size});
  groups.form = Groups::Form::kRenumbered;
  groups.by_appearance = true;
  if (const LabelSink sink = work.sink(true, work.wants_members())) {
    run(RenumberSlices{work.count, scratch.label, scratch.renumbered, sink});
  }
  run.template answer<Outcome>();
  return groups;
}

}  // namespace flaggems_cpp::cuda
