// The steps on top of any strategy's grouping: splitting NaN groups, first-appearance order, and
// listing the members.
#include "cpu/bitmap.h"
#include "cpu/radix_sort.h"
#include "cpu/runs.h"
#include "cpu/slice_ops.h"

namespace flaggems_cpp::cpu {
namespace {

// Records of (label, slice), sorted.
Buffer<u64> sort_by_label(const Machine& machine, u32 slices, const i64* label) {
  const int index_bits = bit_length(slices);
  const Buffer<u64> unsorted = machine.buffer<u64>(slices);
  Ranges(machine, slices, 1).each_item([&](i64 slice) {
    unsorted[slice] = label[slice] << index_bits | slice;
  });
  Buffer<u64> records = machine.buffer<u64>(slices);
  sort_into(machine, unsorted.get(), records.get(), slices, index_bits);
  return records;
}

bool any_row_holds_nan(const Machine& machine, const SliceView& view) {
  const SliceOps rows(SliceView::of(view.data, view.length, view.count, view.element_stride,
                                    view.slice_stride, view.codec));
  std::atomic<bool> found{false};
  Ranges(machine, view.length, slice_cost(rows.view())).each_item([&](i64 row) {
    if (!found && rows.holds_nan(rows.view().slice(row))) {
      found = true;
    }
  });
  return found;
}

}  // namespace

bool split_nan_groups(const Machine& machine, const SliceView& view, Groups& groups, i64* label) {
  const SliceOps ops(view);
  // A cache line of each row holds about sixteen slices.
  const bool by_rows = ops.crosses_rows() && view.length < kSliceLimit &&
                       16 * u64{view.count - groups.count} > view.count;
  if (groups.count == view.count || (by_rows && !any_row_holds_nan(machine, view))) {
    return false;
  }
  const Buffer<u8> holds_nan = machine.buffer<u8>(groups.count);
  const std::vector<u32> found =
      Ranges(machine, groups.count, slice_cost(view)).scan([&](i64 begin, i64 end) {
        u32 count = 0;
        for (i64 group = begin; group < end; ++group) {
          const i64 ahead = min(group + 2 * kPrefetchDistance, end - 1);
          __builtin_prefetch(
              view.slice(groups.first[ahead] & -static_cast<u32>(groups.size[ahead] > 1)));
          holds_nan[group] =
              groups.size[group] > 1 && ops.holds_nan(view.slice(groups.first[group])) ? 1 : 0;
          count += holds_nan[group];
        }
        return count;
      });
  if (found.back() == 0) {
    return false;
  }
  groups = {};
  const int bits = bit_length(view.count);
  const Buffer<u64> records = sort_by_label(machine, view.count, label);
  groups = group_runs(
      machine, view.count, {label, true, false}, SliceOfRecord(records.get(), view.count),
      [&](i64 i) {
        return (records[i] ^ records[i - 1]) >> bits != 0 || holds_nan[records[i] >> bits] != 0;
      },
      [](i64 /*i*/) { return u64{0}; });
  return true;
}

void order_by_appearance(const Machine& machine, u32 slices, Groups& groups, i64* label) {
  Groups ordered;
  ordered.count = groups.count;
  ordered.first = machine.buffer<u32>(groups.count);
  ordered.size = machine.buffer<u32>(groups.count);
  u32* const renumbered = groups.first.get();
  Bitmap bitmap(machine, slices, groups.count, [&](i64 group) { return groups.first[group]; });
  bitmap.number(ordered.first.get());
  Ranges(machine, groups.count, 4).each_item([&](i64 group) {
    renumbered[group] = bitmap.rank(groups.first[group]);
    ordered.size[renumbered[group]] = groups.size[group];
  });
  if (label != nullptr) {
    Ranges(machine, slices, 2).each_item([&](i64 slice) {
      label[slice] = renumbered[label[slice]];
    });
  }
  groups = std::move(ordered);
}

void list_members(const Machine& machine, u32 slices, const i64* label, i64* order) {
  const Buffer<u64> records = sort_by_label(machine, slices, label);
  const SliceOfRecord slice_at(records.get(), slices);
  Ranges(machine, slices, 1).each_item([&](i64 i) { order[i] = slice_at(i); });
}

}  // namespace flaggems_cpp::cpu
