// Shortcuts for slices of one element. Both wait for the GPU.
#pragma once

#include <optional>

#include "core/backend.h"
#include "cuda/runtime/device.h"

namespace flaggems_cpp::cuda {

// If all codes lie close together and none is a NaN, writes the sorted values, the inverse and the
// counts, and returns the number of groups.
std::optional<u32> unique_in_window(Context& context, const Device& device, const SliceView& view,
                                    const Request& request, u32 seed);

// For floats. If none is a NaN, returns a codec that can decode them, and otherwise the view's.
Codec inspect_floats(Context& context, const Device& device, const SliceView& view);

}  // namespace flaggems_cpp::cuda
