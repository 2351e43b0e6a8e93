// What the CUDA back end needs to know about the device that it runs on.
#include "aten/devices.h"

#ifdef FLAGGEMS_CPP_WITH_CUDA
#include <c10/cuda/CUDAGraphsC10Utils.h>
#endif

namespace flaggems_cpp::aten {

#ifdef FLAGGEMS_CPP_WITH_CUDA
std::string_view obstacle(c10::Device device) {
  if (device.is_cpu()) {
    return {};
  }
  const c10::cuda::CUDAGuard guard(device);
  return cuda::obstacle(device.index());
}

bool is_capturing() {
  return c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None;
}

cuda::Device cuda_device(c10::Device device, const char* waiter) {
  TORCH_CHECK_NOT_IMPLEMENTED(cuda::obstacle(device.index()).empty(), "flaggems_cpp cannot use ",
                              device, ": ", cuda::obstacle(device.index()));
  if (waiter != nullptr) {
    TORCH_CHECK(!is_capturing(), waiter,
                " waits for the GPU, so a CUDA graph cannot capture it. "
                "flaggems_cpp.unique_padded has static shapes and never waits.");
    if (c10::cuda::warning_state().get_sync_debug_mode() != c10::cuda::SyncDebugMode::L_DISABLED) {
      c10::cuda::warn_or_error_on_sync();
    }
  }
  return cuda::describe(device.index(), c10::cuda::getCurrentCUDAStream(device.index()).stream());
}
#else
std::string_view obstacle(c10::Device device) {
  return device.is_cpu() ? "" : "flaggems_cpp was built without CUDA";
}

bool is_capturing() {
  return false;
}
#endif

}  // namespace flaggems_cpp::aten
