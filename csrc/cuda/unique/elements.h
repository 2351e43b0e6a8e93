// Shortcuts for slices of one element. All wait for the GPU.
#pragma once

#include <functional>
#include <optional>

#include "core/key_plan.h"
#include "core/nans.h"
#include "cuda/device.h"
#include "cuda/runtime/signals.cuh"

namespace flaggems_cpp::cuda {

// Writes the sorted values, the inverse and the counts of bools, and returns the number of groups.
u32 unique_bools(Context& context, const Device& device, const SliceView& view,
                 const Request& request);

// What a sample of the elements suggests.
struct Glance {
  ColumnRange range;
  bool sorted;
  bool skewed;     // A few values have a good part of them.
  bool scattered;  // See keys/locality.cuh.
  bool exact;      // The range is that of all the elements after all.
};

// Launches the first kernel of another strategy, which is to run only if the flag allows it.
using StartOtherwise = std::function<void(Flag)>;

// If all codes lie close together, does likewise. If not, the other strategy has been started,
// which mostly has not had to wait for that verdict, and a `glance` may have been filled in.
std::optional<u32> unique_in_window(Context& context, const Device& device, const SliceView& view,
                                    const Request& request, u32 seed,
                                    const StartOtherwise& start_otherwise,
                                    std::optional<Glance>* glance = nullptr);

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
  Glance glance;
};

// What makes that pass pointless. Only a glance is then taken, which is not exact.
struct Stops {
  bool if_sorted = false;
  bool if_skewed = false;

  FGC_INLINE bool at(const Glance& glance) const {
    return (if_sorted && glance.sorted) || (if_skewed && glance.skewed);
  }
};

Inspection inspect_floats(Context& context, const Device& device, const SliceView& view,
                          Stops stops, u32 seed);

// Replaces group `first`, which holds all the NaNs. The outputs must have room.
void write_nans(Context& context, const Device& device, const SliceView& view,
                const Request& request, const Nans& nans, const GroupOutputs& out, u32 first);

}  // namespace flaggems_cpp::cuda
