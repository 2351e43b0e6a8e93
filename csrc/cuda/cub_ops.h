// The device-wide CUB algorithms, behind plain functions so that each compiles once.
#pragma once

#include "cuda/backend.h"

namespace flaggems_cpp::cuda {

// The slices' numbers in sorted order, ties in input order, by a merge sort that compares the data.
Buffer<u32> merge_sort_slices(Context& context, const Device& device, const SliceView& view);

}  // namespace flaggems_cpp::cuda
