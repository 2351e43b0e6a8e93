// The thresholds of the back end that stands in for the CPU's.
#pragma once

#include "cuda/tuning.h"

namespace flaggems_cpp::cpu {

using cuda::tuning;

}  // namespace flaggems_cpp::cpu
