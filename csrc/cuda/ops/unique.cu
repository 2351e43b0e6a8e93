// The unique family: fits the thresholds to the GPU, and hands the call to its route.
#include <atomic>
#include <random>

#include "cuda/backend.h"
#include "cuda/sort/sample_sort.cuh"
#include "cuda/unique/elements.h"
#include "cuda/unique/slices.cuh"
#include "cuda/unique/small.cuh"

namespace flaggems_cpp::cuda {
namespace {

u32 random_seed() {
  static std::atomic<u32> state = std::random_device()();
  return scramble(state.fetch_add(1, std::memory_order_relaxed));
}

Tuning limits_for(const Device& device, const SliceView& view) {
  Tuning limits = tuning;
  limits.small_slices = most_small_slices(device, view);
  limits.bitmap_bits = min<i64>(limits.bitmap_bits, bit_length(4 * u64{device.l2_bytes}) - 1);
  limits.hash_table_slots = min<i64>(limits.hash_table_slots, device.l2_bytes / sizeof(u32));
  // Doubles never pack, and the cascade gets through only about one of them in a round.
  if (view.codec.kind == Kind::kFloat && view.codec.width == 8) {
    limits.fit_min_slices /= 8;
  }
  if (limits.forced() == Strategy::kAuto && view.count <= limits.small_slices) {
    limits.bitmap_bits = -1;
    limits.hash_slice_bytes = view.count <= limits.few_slices ? 0 : limits.hash_slice_bytes;
  }
  return limits;
}

// Many floats are sorted as bare keys, with all NaNs as one group that is then replaced.
i64 unique_floats(Context& context, const Device& device, const SlicesCall& call,
                  const Inspection& found) {
  const Request& request = call.request;
  SliceView view = call.view;
  view.codec = found.codec;
  Nans nans = found.nans;
  WithSpareGroups spacious(context, added_groups(nans.count, request.equal_nan));
  const i64 groups = unique_slices(
      spacious, device, {view, request, call.limits, call.route, call.seed, found.glance});
  nans.count = min(nans.count, most_nans(view, groups));
  if (nans.count != 0) {
    write_nans(context, device, view, request, nans, spacious.outputs(),
               static_cast<u32>(groups - 1));
  }
  return groups + added_groups(nans.count, request.equal_nan);
}

// With two passes of the partition, 32-bit keys that repeat much take longer than a radix sort's
// four. Where stock counts floats, though, putting its zero right costs more than that.
bool may_decline(const Device& device, const SlicesCall& call) {
  return call.request.may_decline && call.request.inverse == nullptr &&
         call.view.codec.width == 4 &&
         !(call.request.counts && call.view.codec.kind == Kind::kFloat) &&
         SortSizes::of(device, call.limits, call.view.count, false).bin_slots != 0;
}

// Takes the shortcut that a glance suggests, if there is one and the elements bear it out.
std::optional<i64> unique_at_a_glance(Context& context, const Device& device,
                                      const SlicesCall& call, const Glance& glance) {
  if (const u32 runs = glance.sorted ? runs_of_sorted(context, device, call.view, call.request) : 0;
      runs != 0) {
    context.announce(Strategy::kAdjacent);
    return runs;
  }
  if (glance.skewed && may_decline(device, call)) {
    throw Declined();
  }
  return std::nullopt;
}

// Many single elements whose first positions are not asked for.
i64 unique_elements(Context& context, const Device& device, SlicesCall call) {
  const SliceView& view = call.view;
  if (const auto groups = unique_in_window(
          context, device, view, call.request, call.seed, [](Flag) {}, &call.glance)) {
    return *groups;
  }
  if (call.route != Route::kPlanned || view.codec.kind != Kind::kFloat) {
    const auto groups = call.route == Route::kPlanned && call.glance
                            ? unique_at_a_glance(context, device, call, *call.glance)
                            : std::nullopt;
    return groups ? *groups : unique_slices(context, device, call);
  }
  Inspection found =
      inspect_floats(context, device, view, {true, may_decline(device, call)}, call.seed);
  if (!found.glance.exact) {
    if (const std::optional<i64> groups = unique_at_a_glance(context, device, call, found.glance)) {
      return *groups;
    }
    found = inspect_floats(context, device, view, {}, call.seed);
  }
  return unique_floats(context, device, call, found);
}

}  // namespace

i64 unique(Context& context, const Device& device, const SliceView& view, const Request& request,
           bool memory_short) {
  if (view.length == 1 && request.consecutive) {
    context.announce(Strategy::kAdjacent);
    return runs_of_elements(context, device, view, request);
  }
  const Tuning limits = limits_for(device, view);
  const SlicesCall call{view, request, limits, choose_route(limits, view, request, memory_short),
                        random_seed()};
  const bool elements =
      view.length == 1 && request.by_value() && !memory_short && limits.forced() == Strategy::kAuto;
  if (elements && view.codec.kind == Kind::kBool) {
    context.announce(Strategy::kBitmap);
    return unique_bools(context, device, view, request);
  }
  if (call.route == Route::kAllPairs ||
      (call.route == Route::kSmallWhole && writes_directly(view, request))) {
    return unique_small(context, device, view, request, call.seed, elements);
  }
  return elements ? unique_elements(context, device, call) : unique_slices(context, device, call);
}

}  // namespace flaggems_cpp::cuda
