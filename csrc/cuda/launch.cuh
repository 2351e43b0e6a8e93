// Checked kernel launches.
#pragma once

#include <cuda_runtime.h>

#include <array>
#include <atomic>
#include <stdexcept>
#include <string>

#include "cuda/backend.h"
#include "cuda/warp.cuh"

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

enum class Launch : u8 {
  kPlain,
  kCooperative,
  kFollowing,  // It may start while the kernel before it ends, and calls await_previous_kernel().
};

struct LaunchShape {
  u32 blocks;
  u32 threads;
  u32 shared_bytes = 0;
  Launch kind = Launch::kPlain;
};

// Waits for the kernel before this one and its writes.
FGC_DEVICE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}

// False where the kernel comes from code for an older GPU, in which that wait does nothing.
template <auto kKernel>
bool can_follow(const Device& device) {
  static std::array<std::atomic<int>, kRememberedDevices> versions{};
  if (device.index >= kRememberedDevices) {
    return false;
  }
  if (versions[device.index] == 0) {
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, kKernel), "loading a kernel");
    versions[device.index] = attributes.ptxVersion;
  }
  return versions[device.index] >= 90;
}

// Returns false if the grid is cooperative and too large, as it can be for a process that owns only
// part of a GPU. A single block always fits.
template <auto kKernel, class Argument>
bool launch(const Device& device, const LaunchShape& shape, const Argument& argument) {
  constexpr u32 kDefaultSharedBytes = 48 << 10;
  if (shape.shared_bytes > kDefaultSharedBytes) {
    static std::atomic<u64> raised{0};  // A bit per device.
    const u64 bit = device.index < kRememberedDevices ? u64{1} << device.index : 0;
    if ((raised.load() & bit) == 0) {
      check(cudaFuncSetAttribute(kKernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 static_cast<int>(device.shared_bytes)),
            "reserving shared memory");
      raised |= bit;
    }
  }
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(shape.blocks);
  config.blockDim = dim3(shape.threads);
  config.dynamicSmemBytes = shape.shared_bytes;
  config.stream = device.stream;
  cudaLaunchAttribute attribute{};
  config.attrs = &attribute;
  if (shape.kind == Launch::kCooperative && shape.blocks > 1) {
    attribute.id = cudaLaunchAttributeCooperative;
    attribute.val.cooperative = 1;
    config.numAttrs = 1;
  } else if (shape.kind == Launch::kFollowing && can_follow<kKernel>(device)) {
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = 1;
    config.numAttrs = 1;
  }
  const cudaError_t status = cudaLaunchKernelEx(&config, kKernel, argument);
  if (status == cudaErrorCooperativeLaunchTooLarge) {
    static_cast<void>(cudaGetLastError());
    return false;
  }
  check(status, "launching a kernel");
  return true;
}

}  // namespace flaggems_cpp::cuda
