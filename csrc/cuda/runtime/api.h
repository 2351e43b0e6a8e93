// The CUDA runtime's errors, and the kernels that it has to load.
#pragma once

#include <cuda_runtime_api.h>

#include "cuda/device.h"

namespace flaggems_cpp::cuda {

// Throws unless the status is success.
void check(cudaError_t status, const char* doing);

// Adds a kernel to those that are loaded on a GPU's first call. Loading one later could wait for
// kernels on other streams.
bool register_kernel(const void* kernel);

}  // namespace flaggems_cpp::cuda
