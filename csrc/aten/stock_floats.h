// Corrects the result of stock's flat unique of floats.
#pragma once

#include "aten/unique.h"

namespace flaggems_cpp::aten {

// Stock sorts NaNs by their bits, which on CUDA puts those with a sign first. This puts them all
// last, in input order. Outputs that are empty stay so. It waits for the GPU once, or with NaNs to
// move a few times.
Triple with_our_float_order(Triple stocks, const at::Tensor& input);

}  // namespace flaggems_cpp::aten
