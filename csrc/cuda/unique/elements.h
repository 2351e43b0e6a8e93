// Shortcuts for slices of one element. All wait for the GPU.
#pragma once

#include <functional>
#include <optional>
#include <variant>

#include "core/nans.h"
#include "cuda/device.h"
#include "cuda/runtime/signals.cuh"

namespace flaggems_cpp::cuda {

struct SharedRanges;

// Writes the sorted values, the inverse and the counts of bools, and returns the number of groups.
u32 unique_bools(Context& context, const Device& device, const SliceView& view,
                 const Request& request);

// What a sample of the elements suggests.
struct alignas(4) Glance {
  bool sorted = false;
  bool skewed = false;  // A few values have a good part of them.

  FGC_INLINE bool shows_any_of(Glance other) const {
    return (sorted && other.sorted) || (skewed && other.skewed);
  }
};

// Launches the first kernel of another strategy, which is to run only if the flag allows it.
using StartOtherwise = std::function<void(Flag)>;

// If all codes lie close together, does likewise. If not, the other strategy has been started,
// which mostly has not had to wait for that verdict, and a `glance` may have been filled in.
std::optional<u32> unique_in_window(Context& context, const Device& device, const SliceView& view,
                                    const Request& request, u32 seed,
                                    const StartOtherwise& start_otherwise,
                                    Glance* glance = nullptr);

// Likewise for the runs of equal elements.
u32 runs_of_elements(Context& context, const Device& device, const SliceView& view,
                     const Request& request);

// Likewise for elements in sorted order, whose runs are their groups. Returns 0, having written
// nothing, if they are not or if one is a NaN.
u32 runs_of_sorted(Context& context, const Device& device, const SliceView& view,
                   const Request& request);

struct Nans {
  u64 bits;  // Those of each, if they are alike.
  u32 alike;
  u32 count;
};

// What a pass over floats has found.
struct Inspection {
  Codec codec;  // It decodes every element but the NaNs.
  Nans nans;
  Buffer<SharedRanges> survey;
};

// Makes no such pass if a glance shows anything of `stop_at`, and then returns what it showed.
std::variant<Inspection, Glance> inspect_floats(Context& context, const Device& device,
                                                const SliceView& view, Glance stop_at, u32 seed);

// Replaces group `first`, which holds all the NaNs. The outputs must have room.
void write_nans(Context& context, const Device& device, const SliceView& view,
                const Request& request, const Nans& nans, const GroupOutputs& out, u32 first);

}  // namespace flaggems_cpp::cuda
