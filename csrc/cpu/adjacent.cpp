// The adjacent-row diff: groups the runs of equal slices in a view.
#include "cpu/runs.h"
#include "cpu/slice_ops.h"

namespace flaggems_cpp::cpu {

Groups group_adjacent(const Machine& machine, const SliceView& view, bool nan_differs, i64* label) {
  const SliceOps ops(view);
  const Buffer<u8> starts = machine.buffer<u8>(view.count);
  Ranges(machine, view.count, slice_cost(view)).each_item([&](i64 i) {
    const char* slice = view.slice(i);
    const bool differs = i == 0 || ops.first_difference(slice, ops, view.slice(i - 1)) != kSame ||
                         (nan_differs && ops.holds_nan(slice));
    starts[i] = differs ? 1 : 0;
  });
  return group_marked(machine, starts.get(), view.count, label,
                      [&](i64 i) { return view.source(i); });
}

}  // namespace flaggems_cpp::cpu
