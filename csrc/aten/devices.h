// Routes a call to the back end of a tensor's device.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>

#include "cpu/backend.h"
#include "cuda/backend.h"

namespace flaggems_cpp::aten {

cpu::Device cpu_device();

// True if both this build and the running torch have CUDA.
bool has_cuda();

// Why this build cannot run on a device, or nothing.
std::string_view obstacle(c10::Device device);

// True if a device's current stream is being captured in a CUDA graph.
bool is_capturing(c10::Device device);

#ifdef FLAGGEMS_CPP_WITH_CUDA
// Describes the current device. `waiter` names the operation if it waits for the GPU.
cuda::Device cuda_device(c10::Device device, const char* waiter);
#endif

// Calls f with the back end's Device, through which argument-dependent lookup finds its functions.
template <class F>
auto on_device([[maybe_unused]] const at::Tensor& input, [[maybe_unused]] const char* waiter, F f) {
#ifdef FLAGGEMS_CPP_WITH_CUDA
  if (input.is_cuda()) {
    const c10::DeviceGuard guard(input.device());
    return f(cuda_device(input.device(), waiter));
  }
#else
  TORCH_CHECK_NOT_IMPLEMENTED(input.is_cpu(),
                              "flaggems_cpp was built without CUDA. Reinstall it with nvcc on the "
                              "PATH.");
#endif
  return f(cpu_device());
}

}  // namespace flaggems_cpp::aten
