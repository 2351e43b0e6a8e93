// Unique within each batch: sorts the batches, numbers the groups of all in one scan, and pads.
#include "cuda/backend.h"
#include "cuda/primitives/cache.cuh"
#include "cuda/primitives/scan.cuh"
#include "cuda/runtime/arena.h"
#include "cuda/runtime/launcher.cuh"
#include "cuda/sort/merge_sort.cuh"

namespace flaggems_cpp::cuda {
namespace {

template <class Raw>
struct SliceKeys {
  Batches job;

  FGC_DEVICE MergeEntry entry(u32 slice, u32 in_batch) const {
    const BatchKey key = job.key<Raw>(slice);
    return {key.code, in_batch | (key.alone ? BatchEntries::kAlone : 0)};
  }
};

// The groups of all batches, numbered in sorted order.
struct BatchGroups {
  u32 count;   // Entries.
  u32 length;  // Of a batch.
  BatchEntries sorted;
  Span<u32> group_at;  // For each entry.
  Span<u32> start;     // Each group's first entry, and then the end.

  // Only for the order of appearance, in which a batch's groups have the same range of numbers.
  Span<u32> opened;      // For each slice, 1 + the group that it is the first of, or 0.
  Span<u32> appearance;  // For each group.
  Span<u32> appearing;   // The inverse of that.

  FGC_DEVICE u32 slice_at(u32 entry) const { return sorted.slice[entry] & ~BatchEntries::kAlone; }
};

// The scan that numbers them.
struct GroupStarts : BatchGroups {
  FGC_DEVICE u32 value(u32 entry) const {
    const bool differs = sorted.code[entry] != sorted.code[max(entry, 1U) - 1];
    const bool alone = (sorted.slice[entry] & BatchEntries::kAlone) != 0;
    return differs || alone || entry % length == 0 ? 1 : 0;
  }

  FGC_DEVICE void put(u32 entry, u32 before, u32 starts_group) const {
    if (entry >= count) {
      return;
    }
    group_at[entry] = before + starts_group - 1;
    if (starts_group != 0) {
      start[before] = entry;
    }
    if (entry == count - 1) {
      start[before + starts_group] = count;
    }
    if (opened) {
      opened[entry - entry % length + slice_at(entry)] = starts_group * (before + 1);
    }
  }
};

// The scan that numbers them by first appearance.
struct Openers : BatchGroups {
  FGC_DEVICE u32 value(u32 slice) const { return opened[slice]; }
  static FGC_DEVICE u32 weight(u32 value) { return min(value, 1U); }

  FGC_DEVICE void put(u32 /*slice*/, u32 before, u32 value) const {
    if (value != 0) {
      appearance[value - 1] = before;
      appearing[before] = value - 1;
    }
  }
};

// A thread owns an entry of the inverse, and a Unit of the values, which is as wide as the grain.
template <class Unit>
struct EmitBatches : BatchGroups {
  static constexpr Traits kTraits{kThreads, 8};

  Batches job;

  FGC_INLINE u64 per_slice() const { return job.slices.slice_bytes() / sizeof(Unit); }
  FGC_INLINE u64 units() const { return job.count * job.size * per_slice(); }
  u32 blocks(u32 /*full*/) const { return blocks_for(max<u64>(count, units()), kThreads, 1 << 22); }

  FGC_DEVICE void run(Grid grid) const {
    grid_for(grid, count, [&](u32 entry) { write_inverse(entry); });
    for (u64 unit = grid.thread(); unit < units(); unit += grid.threads()) {
      write_group(unit);
    }
  }

  FGC_DEVICE void write_inverse(u32 entry) const {
    const u32 batch = entry / length;
    const u32 base = group_at[batch * length];
    const u32 group = group_at[entry];
    job.inverse[batch * length + slice_at(entry)] =
        job.kept((appearance ? appearance[group] : group) - base);
    if (entry + 1 == (batch + 1) * length) {
      job.num_unique[batch] = group - base + 1;
    }
  }

  FGC_DEVICE void write_group(u64 unit) const {
    const u64 output = per_slice() == 1 ? unit : unit / per_slice();
    const u64 part = unit - output * per_slice();
    const u32 batch = static_cast<u32>(output / job.size);
    const u64 number = group_at[batch * length] + (output - batch * job.size);
    Unit value;
    memcpy(&value, &job.fill, sizeof value);
    i64 first = -1;
    i64 members = 0;
    if (number <= group_at[(batch + 1) * length - 1]) {
      const u32 group = appearing ? appearing[number] : static_cast<u32>(number);
      first = slice_at(start[group]);
      members = start[group + 1] - start[group];
      value = load<Unit>(job.slices.slice(batch * length + first) + part * sizeof(Unit));
    }
    store_output(reinterpret_cast<Unit*>(job.values) + unit, value);
    if (part == 0) {
      store_output(job.indices + output, first);
      store_output(job.counts + output, members);
    }
  }
};

}  // namespace

void unique_batches(Context& context, const Device& device, const Batches& job) {
  const u32 count = job.slices.count;
  const Tiling tiling(job.count, job.length);
  BatchGroups groups{count, job.length};
  BatchEntries spare;
  Span<u32> sums;
  Ledger ledger;
  const Buffer<char> scratch = allocate_scratch<1>(context, ledger, [&](Arena<1>& arena) {
    const u32 to_merge = tiling.per_batch > 1 ? count : 0;
    const u32 to_reorder = job.sorted ? 0 : count;
    arena.place(groups.sorted.code, "code", count, kAlways);
    arena.place(groups.sorted.slice, "slice", count, kAlways);
    arena.place(spare.code, "spare code", to_merge, kAlways);
    arena.place(spare.slice, "spare slice", to_merge, kAlways);
    arena.place(groups.group_at, "group_at", count, kAlways);
    arena.place(groups.start, "start", count + 1, kAlways);
    arena.place(groups.opened, "opened", to_reorder, kAlways);
    arena.place(groups.appearance, "appearance", to_reorder, kAlways);
    arena.place(groups.appearing, "appearing", to_reorder, kAlways);
    arena.place(sums, "sums", kScanSums, kAlways);
  });
  Launcher run(device);
  with_width(job.slices.codec.width, [&]<class Raw>(Raw /*zero*/) {
    run(SortTiles<SliceKeys<Raw>>{{job}, tiling, groups.sorted});
  });
  for (u32 length = MergeTile::kSize; length < job.length; length *= 2) {
    run(MergeRuns{tiling, length, groups.sorted, spare});
    std::swap(groups.sorted, spare);
  }
  scan(run, GroupStarts{groups}, sums);
  if (!job.sorted) {
    scan(run, Openers{groups}, sums);
  }
  with_grain(job.slices.grain,
             [&]<class Unit>(Unit /*unit*/) { run(EmitBatches<Unit>{groups, job}); });
}

}  // namespace flaggems_cpp::cuda
