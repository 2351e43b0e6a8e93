// Writes the groups of the NaNs among single elements.
#include "cuda/primitives/scan.cuh"
#include "cuda/runtime/launcher.cuh"
#include "cuda/unique/elements.h"

namespace flaggems_cpp::cuda {
namespace {

template <class Raw>
struct NanGroups {
  Span<Raw> values;
  Span<i64> counts;  // Only if wanted, and if each NaN is a group.
  u32 count;

  FGC_DEVICE void write(u32 group, Raw nan) const {
    values[group] = nan;
    if (counts) {
      counts[group] = 1;
    }
  }
};

// Enough where it does not matter which NaN is which.
template <class Raw>
struct RepeatNan {
  static constexpr Traits kTraits{};

  NanGroups<Raw> groups;
  Raw nan;

  u32 blocks(u32 full) const { return blocks_for(groups.count, 4 * kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    grid_for(grid, groups.count, [&](u32 group) { groups.write(group, nan); });
  }
};

// The items of a scan that numbers them.
template <class Raw>
struct EachNan {
  SliceView view;
  u32 count;
  NanGroups<Raw> groups;
  u32 first;
  Span<i64> inverse;

  FGC_DEVICE Raw element(u32 i) const { return load<Raw>(view.data + i * view.slice_stride); }

  FGC_DEVICE u32 value(u32 i) const { return view.codec.holds_nan(element(i)) ? 1 : 0; }

  FGC_DEVICE void put(u32 i, u32 before, u32 is_nan) const {
    if (is_nan != 0 && before < groups.count) {
      groups.write(before, element(i));
      if (inverse) {
        inverse[i] = first + before;
      }
    }
  }
};

}  // namespace

void write_nans(Context& context, const Device& device, const SliceView& view,
                const Request& request, const Nans& nans, const GroupOutputs& out, u32 first) {
  const u32 count = nan_groups(nans.count, request.equal_nan);
  with_width(view.codec.width, [&]<class Raw>(Raw /*zero*/) {
    const NanGroups<Raw> groups{
        {reinterpret_cast<Raw*>(out.values) + first, count},
        {out.counts != nullptr && count > 1 ? out.counts + first : nullptr, count},
        count};
    Launcher run(device);
    if (nans.alike != 0 && (count == 1 || request.inverse == nullptr)) {
      run(RepeatNan<Raw>{groups, static_cast<Raw>(nans.bits)});
      return;
    }
    const Buffer<u32> sums(context, kScanSums);
    scan(run, EachNan<Raw>{view, view.count, groups, first, {request.inverse, view.count}},
         {sums.get(), kScanSums});
  });
}

}  // namespace flaggems_cpp::cuda
