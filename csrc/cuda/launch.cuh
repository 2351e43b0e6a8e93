// Checked kernel launches.
#pragma once

#include <cuda_runtime.h>

#include <atomic>
#include <stdexcept>
#include <string>

#include "cuda/backend.h"

namespace flaggems_cpp::cuda {

inline void check(cudaError_t status, const char* doing) {
  if (status != cudaSuccess) {
    static_cast<void>(cudaGetLastError());  // Clears an error that is not sticky.
    const char* advice = status == cudaErrorNoKernelImageForDevice
                             ? "; rebuild with this GPU in TORCH_CUDA_ARCH_LIST"
                             : "";
    throw std::runtime_error(std::string("flaggems_cpp: CUDA error while ") + doing + ": " +
                             cudaGetErrorString(status) + advice);
  }
}

struct LaunchShape {
  u32 blocks;
  u32 threads;
  u32 shared_bytes = 0;
  bool cooperative = false;
  bool follows = false;
};

// Returns false if the grid is cooperative and too large, as it can be for a process that owns only
// part of a GPU. A single block always fits.
template <auto kKernel, class Argument>
bool launch(const Device& device, const LaunchShape& shape, const Argument& argument) {
  constexpr u32 kDefaultSharedBytes = 48 << 10;
  if (shape.shared_bytes > kDefaultSharedBytes) {
    static std::atomic<u64> raised{0};  // A bit per device.
    const u64 bit = device.index < 64 ? u64{1} << device.index : 0;
    if ((raised.load() & bit) == 0) {
      check(cudaFuncSetAttribute(kKernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 static_cast<int>(device.shared_bytes)),
            "reserving shared memory");
      raised |= bit;
    }
  }
  cudaLaunchAttribute cooperative{};
  cooperative.id = cudaLaunchAttributeCooperative;
  cooperative.val.cooperative = 1;
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(shape.blocks);
  config.blockDim = dim3(shape.threads);
  config.dynamicSmemBytes = shape.shared_bytes;
  config.stream = device.stream;
  config.attrs = &cooperative;
  config.numAttrs = shape.cooperative && shape.blocks > 1 ? 1 : 0;
#ifdef __CUDACC__
  if (shape.follows) {
    cooperative.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    cooperative.val.programmaticStreamSerializationAllowed = 1;
    config.numAttrs = 1;
  }
#endif
  const cudaError_t status = cudaLaunchKernelEx(&config, kKernel, argument);
  if (status == cudaErrorCooperativeLaunchTooLarge) {
    static_cast<void>(cudaGetLastError());
    return false;
  }
  check(status, "launching a kernel");
  return true;
}

}  // namespace flaggems_cpp::cuda
