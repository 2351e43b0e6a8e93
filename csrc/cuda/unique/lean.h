// The lean strategy's sort, which needs no keys. The adjacent-row diff then finds the groups.
#pragma once

#include "core/backend.h"
#include "cuda/device.h"

namespace flaggems_cpp::cuda {

// The slices' numbers in sorted order, ties in input order, by a merge sort that compares the data.
Buffer<u32> merge_sort_slices(Context& context, const Device& device, const SliceView& view);

}  // namespace flaggems_cpp::cuda
