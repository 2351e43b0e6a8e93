// The steps on top of any strategy's grouping: splitting NaN groups, first-appearance order, and
// listing the members. Each expects labels and first slices, and a barrier since they were written.
#pragma once

#include "cuda/bitmap.cuh"
#include "cuda/compare.cuh"

namespace flaggems_cpp::cuda::inline FGC_SHAPE {

// Gives each slice that holds a NaN a group of its own; tied ones keep their input order.
FGC_STAGE void split_nan_groups() {
  const Lanes& lanes = work().lanes;
  const Groups& groups = work().groups;
  compare_pairs<DifferenceFlags>(groups.count, true, [](u32 group) {
    const u32 slice = work().groups.first[group];
    return SlicePair{slice, work().groups.size[group] > 1 ? slice : kNone, 0};
  });
  const u8* holds_nan = DifferenceFlags::flags();
  const int index_bits = bit_length(work().view.count);
  grid_for(work().view.count, [&](u32 slice) {
    const u32 group = lanes.label[slice];
    lanes.key[slice] = u64{group} << index_bits | (holds_nan[group] != 0 ? slice : 0);
  });
  grid_barrier(Stage::kRekey);
  const Strategy strategy = groups.strategy;
  update([](Work& w) {
    w.sink = LabelSink::of(w.job, w.job.request.sorted, false);
    w.sink.settled = false;
  });
  group_by_rank(2 * index_bits, Keys::kExact);
  update([&](Work& w) { w.groups.strategy = strategy; });
}

// Renumbers the groups by their first slices. Borrows lanes.result, place and bucket_size.
FGC_STAGE void order_by_appearance() {
  const Job& job = work().job;
  const Groups& groups = work().groups;
  const Lanes& lanes = job.lanes;
  const Bitmap bitmap(lanes.place, job.view.count);
  u32* const first = global(lanes.first);
  u32* const renumbered = global(lanes.result);
  u32* const new_size = global(lanes.bucket_size);
  bitmap.clear();
  grid_barrier(Stage::kClear);
  grid_for(groups.count, [&](u32 group) {
    renumbered[group] = first[group];
    bitmap.mark(first[group]);
  });
  grid_barrier(Stage::kMark);
  bitmap.number();
  // Groups of one are the common case, and filling them in order spares a scattered store each.
  grid_for(groups.count, [&](u32 group) { new_size[group] = 1; });
  grid_barrier(Stage::kScan);
  bitmap.list(first);
  grid_map(
      groups.count,
      [&](u32 group) { return uint2{bitmap.rank(renumbered[group]), groups.size_of(group)}; },
      [&](u32 group, uint2 entry) {
        renumbered[group] = entry.x;
        if (entry.y != 1) {
          new_size[entry.x] = entry.y;
        }
      });
  grid_barrier(Stage::kRegroup);
  const u32* label = global(lanes.label);
  const LabelSink sink = LabelSink::of(job, true, false);
  if (sink.label != nullptr || sink.inverse != nullptr) {
    grid_map(
        job.view.count, [&](u32 slice) { return renumbered[label[slice]]; },
        [&](u32 slice, u32 group) { sink.put(slice, group); });
  }
  update([&](Work& w) {
    w.groups = {groups.count, groups.strategy, first, new_size, nullptr, nullptr};
  });
}

// Writes each group's members, in input order, to the request's `order`, and adds their offsets.
FGC_STAGE void list_members() {
  const Job& job = work().job;
  const Groups& groups = work().groups;
  const Lanes& lanes = job.lanes;
  const u32 count = job.view.count;
  i64* const order = global(job.request.order);
  if (groups.count == count) {
    grid_for(count, [&](u32 group) { order[group] = groups.first[group]; });
  } else {
    const int index_bits = bit_length(count);
    u64* const keys = global(lanes.key);
    const u32* label = global(lanes.label);
    grid_map(
        count, [&](u32 slice) { return label[slice]; },
        [&](u32 slice, u32 group) { keys[slice] = u64{group} << index_bits | slice; });
    grid_barrier(Stage::kRekey);
    update([&](Work& w) {
      w.task = {keys, count, 2 * index_bits, w.lanes.label};
      w.task.out.key = keys;
      w.groups.key = nullptr;
    });
    if (rank_keys() == 0) {
      grid_barrier(Stage::kRank);
    }
    grid_map(
        count, [&](u32 i) { return keys[i]; },
        [&](u32 i, u64 key) { order[i] = static_cast<i64>(key & low_mask(index_bits)); });
  }
  u32* const offsets = global(lanes.result);
  grid_scan(
      control().block_sums, groups.count, [&](u32 group) { return groups.size[group]; },
      [&](u32 group, u32 before, u32 /*size*/) { offsets[group] = before; });
  if (grid_thread() == 0) {
    offsets[groups.count] = count;
  }
  update([&](Work& w) { w.groups.offsets = offsets; });
}

}  // namespace flaggems_cpp::cuda::inline FGC_SHAPE
