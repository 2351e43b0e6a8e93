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

// What a pass over floats has found.
struct Inspection {
  Codec codec;  // If all NaNs have the same bits, it decodes every other element.
  u32 nans;
  Buffer<SharedRanges> survey;
};

Inspection inspect_floats(Context& context, const Device& device, const SliceView& view);

// Writes that NaN as some groups from `first` on. If they are several, each has one member.
void write_nans(const Device& device, const Inspection& found, const GroupOutputs& out, u32 first,
                u32 groups);

}  // namespace flaggems_cpp::cuda
