// The adjacent-row diff: groups the runs of equal slices in a view.
#pragma once

#include "cuda/compare.cuh"

namespace flaggems_cpp::cuda::inline FGC_SHAPE {

// Uses lanes.first, lanes.size for the offsets if it is set, and a byte per slice at lanes.bucket.
FGC_STAGE void group_adjacent() {
  const Job& job = work().job;
  const SliceView& view = work().view;
  compare_pairs<DifferenceFlags>(view.count,
                                 !job.request.equal_nan && view.codec.kind == Kind::kFloat,
                                 [](u32 i) { return SlicePair{i, i == 0 ? kNone : i - 1, 0}; });

  const u8* differs = DifferenceFlags::flags();
  const LabelSink sink = work().sink;
  u32* const first = global(job.lanes.first);
  u32* const offsets = job.lanes.size;
  const u32 groups = grid_scan(
      control().block_sums, view.count, [&](u32 i) -> u32 { return i == 0 ? 1 : differs[i]; },
      [&](u32 i, u32 before, u32 starts) {
        const u32 slice = view.source(i);
        sink.put(slice, before + starts - 1);
        if (starts != 0) {
          first[before] = slice;
          if (offsets != nullptr) {
            offsets[before] = i;
          }
        }
      });
  if (grid_thread() == 0 && offsets != nullptr) {
    offsets[groups] = view.count;
  }
  const Strategy strategy = view.subset != nullptr ? Strategy::kLean : Strategy::kAdjacent;
  update([&](Work& w) { w.groups = {groups, strategy, first, nullptr, offsets, nullptr}; });
}

}  // namespace flaggems_cpp::cuda::inline FGC_SHAPE
