// What each back end needs to know about the device that it runs on.
#include "aten/devices.h"

#include <ATen/Parallel.h>

#ifdef FLAGGEMS_CPP_WITH_CUDA
#include <c10/cuda/CUDAGraphsC10Utils.h>
#endif

namespace flaggems_cpp::aten {

cpu::Device cpu_device() {
  return {at::in_parallel_region() ? 1 : at::get_num_threads(),
          [](int workers, void (*work)(void*), void* argument) {
            at::parallel_for(0, workers, 1, [&](i64 /*begin*/, i64 /*end*/) { work(argument); });
          }};
}

#ifdef FLAGGEMS_CPP_WITH_CUDA
namespace {

template <cudaDeviceAttr kWhich>
u32 attribute(c10::Device device) {
  static std::array<std::atomic<int>, cuda::kRememberedDevices> known{};
  const bool remembered = device.index() < cuda::kRememberedDevices;
  int value = remembered ? known[device.index()].load() : 0;
  if (value == 0) {
    C10_CUDA_CHECK(cudaDeviceGetAttribute(&value, kWhich, device.index()));
    if (remembered) {
      known[device.index()] = value;
    }
  }
  return value;
}

}  // namespace

bool is_supported(c10::Device device) {
  return device.is_cpu() ||
         attribute<cudaDevAttrComputeCapabilityMajor>(device) >= cuda::kMinimumArchitecture;
}

cuda::Device cuda_device(c10::Device device, const char* waiter) {
  TORCH_CHECK_NOT_IMPLEMENTED(is_supported(device), "flaggems_cpp needs compute capability ",
                              cuda::kMinimumArchitecture, ".0 or newer, which ", device, " lacks");
  if (waiter != nullptr) {
    TORCH_CHECK(c10::cuda::currentStreamCaptureStatusMayInitCtx() == c10::cuda::CaptureStatus::None,
                waiter,
                " waits for the GPU, so a CUDA graph cannot capture it. "
                "flaggems_cpp.unique_padded has static shapes and never waits.");
    if (c10::cuda::warning_state().get_sync_debug_mode() != c10::cuda::SyncDebugMode::L_DISABLED) {
      c10::cuda::warn_or_error_on_sync();
    }
  }
  return {device.index(), c10::cuda::getCurrentCUDAStream(device.index()).stream(),
          attribute<cudaDevAttrMultiProcessorCount>(device),
          attribute<cudaDevAttrMaxSharedMemoryPerBlockOptin>(device),
          attribute<cudaDevAttrL2CacheSize>(device)};
}
#else
bool is_supported(c10::Device device) {
  return device.is_cpu();
}
#endif

}  // namespace flaggems_cpp::aten
