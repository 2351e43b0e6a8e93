// A GPU as the back end sees it, and errors from its runtime.
#pragma once

#include <cuda_runtime_api.h>

#include <string>

#include "core/portable.h"

namespace flaggems_cpp::cuda {

struct Device {
  cudaStream_t stream;
  u32 multiprocessors;
  u32 shared_bytes;  // The most that a block can opt in to.
  u32 l2_bytes;
  // A kernel may start while the one before it ends. False where the code is for a GPU before
  // sm_90, in which the wait for that kernel does nothing.
  bool overlaps_launches;
};

// Why this build cannot run on a GPU, or an empty string. The GPU must be current.
const std::string& obstacle(int index);

// Describes the current GPU, which must have no obstacle, as far as the tuning lets it be used.
Device describe(int index, cudaStream_t stream);

// Throws unless the status is success.
void check(cudaError_t status, const char* doing);

// Adds a kernel to those that are loaded on a GPU's first call. Loading one later could wait for
// kernels on other streams.
bool register_kernel(const void* kernel);

}  // namespace flaggems_cpp::cuda
