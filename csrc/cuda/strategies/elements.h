// Shortcuts for slices of one element. All wait for the GPU.
#pragma once

#include <optional>

#include "core/backend.h"
#include "cuda/runtime/device.h"

namespace flaggems_cpp::cuda {

struct SharedRanges;

// Writes the sorted values, the inverse and the counts of bools, and returns the number of groups.
u32 unique_bools(Context& context, const Device& device, const SliceView& view,
                 const Request& request);

// If all codes lie close together and none is a NaN, does likewise.
std::optional<u32> unique_in_window(Context& context, const Device& device, const SliceView& view,
                                    const Request& request, u32 seed);

// For floats. If none is a NaN, returns a codec that can decode them, and otherwise the view's. It
// leaves their survey in `findings`.
Codec inspect_floats(Context& context, const Device& device, const SliceView& view,
                     Buffer<SharedRanges>& findings);

}  // namespace flaggems_cpp::cuda
