// The driver of the unique family: chooses a strategy, refines its grouping, writes the outputs.
#include <algorithm>
#include <numeric>

#include "cpu/elements.h"
#include "cpu/groups.h"
#include "cpu/nans.h"
#include "cpu/slice_ops.h"
#include "cpu/survey.h"

namespace flaggems_cpp::cpu {
namespace {

// A merge sort, since std::sort can leave its array if another thread changes the slices meanwhile.
Buffer<u32> merge_sort_slices(const Machine& machine, const SliceView& view) {
  Buffer<u32> order = machine.buffer<u32>(view.count);
  Buffer<u32> merged = machine.buffer<u32>(view.count);
  std::iota(order.get(), order.get() + view.count, 0);
  for (u64 run = 1; run < view.count; run *= 2, std::swap(order, merged)) {
    const auto at = [&](u64 i) { return order.get() + min<u64>(i, view.count); };
    for (u64 i = 0; i < view.count; i += 2 * run) {
      std::merge(at(i), at(i + run), at(i + run), at(i + 2 * run), &merged[i],
                 [&](u32 a, u32 b) { return slice_precedes(view, a, b); });
    }
  }
  return order;
}

Groups group_lean(const Machine& machine, const SliceView& view, i64* label) {
  const Buffer<u32> order = merge_sort_slices(machine, view);
  return group_adjacent(machine, view.select(order.get(), view.count), false, label);
}

// The view without the leading chunks on which all slices agree, but for the last chunk.
SliceView past_common_start(const Machine& machine, const SliceView& view) {
  constexpr u32 kSampled = 8;
  if (!view.dense() || view.length <= kPlanColumns || view.count < kSketchSlices) {
    return view;
  }
  const auto part = [&](i64 begin, i64 bytes) {
    return SliceView::of(view.data + begin, view.count, bytes / view.codec.width, view.slice_stride,
                         view.element_stride, view.codec);
  };
  // Lowers a number of common chunks by what some slices show.
  const auto common = [&](i64 chunks, i64 begin, i64 end, auto slice_of) {
    SliceOps ops(part(0, chunks * kChunkBytes));
    for (i64 i = begin; i < end && chunks > 0; ++i) {
      if (const i64 chunk = ops.first_difference(view.slice(slice_of(i)), ops, view.data);
          chunk != kSame) {
        chunks = chunk;
        ops = SliceOps(part(0, chunks * kChunkBytes));
      }
    }
    return chunks;
  };
  const i64 sampled =
      common(view.chunks() - 1, 0, kSampled, [&](u32 k) { return sampled_slice(k, view.count); });
  const Ranges parts(machine, sampled > 0 ? view.count : 0, 2 + sampled);
  std::vector<i64> chunks(parts.tasks());
  parts.each([&](i64 task, i64 begin, i64 end) {
    chunks[task] = common(sampled, begin, end, std::identity());
  });
  const i64 skipped = std::ranges::min(chunks) * kChunkBytes;
  return part(skipped, view.slice_bytes() - skipped);
}

// Groups with all NaNs as one value. Sets `ordered` if they are in the order requested.
Groups find_groups(const Machine& machine, const SliceView& whole, const Request& request,
                   bool lean, i64* label, Plan& plan, bool& ordered) {
  ordered = request.sorted;
  if (needs_lean(tuning, whole, lean)) {
    machine.context.announce(Strategy::kLean);
    return group_lean(machine, whole, label);
  }
  const SliceView view = past_common_start(machine, whole);
  if (const u32 slots = choose_table(machine, view, request.sorted); slots != 0) {
    machine.context.announce(Strategy::kHash);
    if (Groups groups = group_by_hash(machine, view, slots, request.sorted, label);
        groups.count != 0) {
      ordered = true;
      groups.nan_free = groups.nan_free && view.length == whole.length;
      return groups;
    }
  }
  make_plan(machine, view, plan);
  const bool decodes = plan.keys.get() == nullptr && plan.decodes(whole) && request.sorted;
  const Wanted wanted{label, request.indices || !decodes, decodes};
  const Strategy strategy = sorting_strategy(tuning, plan, view.count);
  machine.context.announce(strategy);
  Groups groups = strategy == Strategy::kBitmap ? group_by_bitmap(machine, view, plan, wanted)
                                                : group_by_sort(machine, view, plan, wanted);
  plan.keys = {};
  groups.nan_free = plan.nan_free && view.length == whole.length;
  return groups;
}

Groups group(const Machine& machine, const SliceView& view, const Request& request, bool lean,
             Plan& plan) {
  const bool nan_differs = !view.codec.decodable() && !request.equal_nan;
  if (request.consecutive) {
    machine.context.announce(Strategy::kAdjacent);
    return group_adjacent(machine, view, nan_differs, request.inverse);
  }
  const bool needs_labels = request.inverse == nullptr && nan_differs;
  const Buffer<i64> own_labels = machine.buffer<i64>(needs_labels ? view.count : 0);
  i64* const label = needs_labels ? own_labels.get() : request.inverse;

  bool ordered = false;
  Groups groups = find_groups(machine, view, request, lean, label, plan, ordered);
  if (nan_differs && !groups.nan_free && split_nan_groups(machine, view, groups, label)) {
    ordered = request.sorted;
  }
  if (!ordered) {
    order_by_appearance(machine, view.count, groups, request.inverse);
  }
  return groups;
}

i64 group_and_emit(const Machine& machine, const SliceView& view, const Request& request,
                   bool lean) {
  Plan plan;
  const Groups groups = group(machine, view, request, lean, plan);
  if (request.order != nullptr) {
    list_members(machine, view.count, request.inverse, request.order);
  }
  i64 extent = groups.count;
  if (request.padded()) {
    *request.num_unique = groups.count;
    extent = request.size;
    Ranges(machine, extent < groups.count ? view.count : 0, 1).each_item([&](i64 slice) {
      request.inverse[slice] = request.inverse[slice] < extent ? request.inverse[slice] : -1;
    });
  }
  emit(machine, view, request, plan, groups, machine.context.allocate_outputs(extent));
  return extent;
}

// All NaNs are one group.
i64 unique_elements(const Machine& machine, const Elements& elements, const Request& request) {
  // Each thread needs a table of its own, and at least half of them should get one.
  const i64 tables = ceil_div<i64>(Ranges(machine, elements.view.count, 1).tasks(), 2);
  const i64 affordable =
      min(tuning.table_entries_per_slice * elements.view.count / tables, tuning.table_entries);
  if (elements.span < static_cast<u64>(affordable)) {
    return unique_by_table(machine, elements, request);
  }
  if (request.inverse == nullptr) {
    return unique_by_codes(machine, elements);
  }
  return elements.view.count <= kFewElements
             ? unique_of_few(machine, elements, request.inverse)
             : group_and_emit(machine, elements.view, request, false);
}

}  // namespace

i64 unique(Context& context, const Device& device, const SliceView& view, const Request& request,
           bool lean) {
  const Machine machine{context, device};
  if (view.length != 1 || !request.by_value() || lean || tuning.forced() != Strategy::kAuto) {
    return group_and_emit(machine, view, request, lean);
  }
  const Elements elements = survey_elements(machine, view);
  if (!view.codec.is_nan(elements.low + elements.span)) {
    return unique_elements(machine, elements, request);
  }
  const Nans nans(machine, view);
  WithSpareGroups spacious(context, added_groups(nans.count(), request.equal_nan));
  return nans.write(request, spacious.outputs(),
                    unique_elements({spacious, device}, elements, request));
}

}  // namespace flaggems_cpp::cpu
