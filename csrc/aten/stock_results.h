// Makes the results of stock's unique operators what ours would have been.
#pragma once

#include "aten/unique.h"

namespace flaggems_cpp::aten {

// Stock allocates for the worst case, and leaves in the unused end whatever was there.
Triple without_spare_storage(Triple stocks);

// For flat unique. Stock sorts NaNs by their bits, which on CUDA puts those with a sign first, and
// may take any zero for the first. Outputs that are empty stay so. It waits for the GPU.
Triple with_our_floats(Triple stocks, const at::Tensor& input);

}  // namespace flaggems_cpp::aten
