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

// Why this build cannot run on a device, or nothing. The first call for a GPU loads the kernels,
// and raises OutOfMemoryError if they find no room.
std::string_view obstacle(c10::Device device);

// True if a device's current stream is being captured in a CUDA graph.
bool is_capturing(c10::Device device);

// Keeps `owned` alive for as long as the graph that the device's current stream is being captured
// in.
void keep_for_graph(c10::Device device, std::shared_ptr<const void> owned);

// Frees what was kept for graphs that have been destroyed since.
void free_for_destroyed_graphs();

#ifdef FLAGGEMS_CPP_WITH_CUDA
// Describes the current device. `waiter` names the operation if it waits for the GPU.
cuda::Device cuda_device(c10::Device device, const char* waiter);

// Gives the memory in torch's cache back to the driver.
void release_cached_memory();

// The driver takes memory for itself, as for our kernels' code, and knows nothing of torch's cache.
// Calls f, and if the driver finds no room, once more with that cache released.
template <class F>
auto with_room_for_driver(F f) {
  try {
    return f();
  } catch (const cuda::DriverOutOfMemory&) {
    release_cached_memory();
  }
  try {
    return f();
  } catch (const cuda::DriverOutOfMemory& error) {
    C10_THROW_ERROR(OutOfMemoryError, error.what());
  }
}
#endif

// Calls f with the back end's Device, through which argument-dependent lookup finds its functions.
template <class F>
auto on_device([[maybe_unused]] const at::Tensor& input, [[maybe_unused]] const char* waiter, F f) {
#ifdef FLAGGEMS_CPP_WITH_CUDA
  if (input.is_cuda()) {
    const c10::DeviceGuard guard(input.device());
    return with_room_for_driver([&] { return f(cuda_device(input.device(), waiter)); });
  }
#else
  TORCH_CHECK_NOT_IMPLEMENTED(input.is_cpu(),
                              "flaggems_cpp was built without CUDA. Reinstall it with nvcc on the "
                              "PATH.");
#endif
  return f(cpu_device());
}

}  // namespace flaggems_cpp::aten
