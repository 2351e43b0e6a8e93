// Checked kernel launches, which may overlap the end of the kernel before.
#pragma once

#include "cuda/runtime/api.h"
#include "cuda/runtime/stage.cuh"

namespace flaggems_cpp::cuda {

struct LaunchShape {
  u32 blocks;
  u32 threads;
  u32 shared_bytes;
  // The kernel before it is one of this call's, and this one begins with await_previous_kernel().
  bool follows;
};

// Waits for the kernel before this one and its writes, and lets the next one take its place in
// line.
FGC_DEVICE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

// For __launch_bounds__: as many of the wanted blocks as a multiprocessor has threads for.
constexpr u32 resident_blocks(const Traits& traits) {
#if __CUDA_ARCH__ == 750
  constexpr u32 kHeldThreads = 1024;
#elif __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
  constexpr u32 kHeldThreads = 2048;
#else
  constexpr u32 kHeldThreads = 1536;
#endif
  return min(traits.per_multiprocessor, kHeldThreads / traits.threads);
}

template <auto kKernel>
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
inline const bool kRegistered = register_kernel(reinterpret_cast<const void*>(kKernel));

template <auto kKernel, class... Arguments>
void launch(const Device& device, const LaunchShape& shape, const Arguments&... arguments) {
  static_cast<void>(kRegistered<kKernel>);
  FGC_ASSERT(shape.shared_bytes <= device.shared_bytes);
  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(shape.blocks);
  config.blockDim = dim3(shape.threads);
  config.dynamicSmemBytes = shape.shared_bytes;
  config.stream = device.stream;
  config.attrs = &overlap;
  config.numAttrs = shape.follows && device.overlaps_launches ? 1 : 0;
  check(cudaLaunchKernelEx(&config, kKernel, arguments...), "launching a kernel");
}

}  // namespace flaggems_cpp::cuda
