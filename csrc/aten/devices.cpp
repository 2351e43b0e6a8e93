// What the back ends need to know about the device that they run on.
#include "aten/devices.h"

#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/CachingDeviceAllocator.h>

#include "aten/introspection.h"
#include "aten/torch_cuda.h"

namespace flaggems_cpp::aten {

#ifdef FLAGGEMS_CPP_WITH_CUDA
namespace {

cuda::Stream current_stream(c10::Device device) {
  return static_cast<cuda::Stream>(
      c10::impl::getDeviceGuardImpl(device.type())->getStream(device).native_handle());
}

}  // namespace

// A torch for ROCm calls its devices "cuda" too, but has no CUDA runtime.
bool has_cuda() {
  static const bool found = at::detail::getCUDAHooks().hasCUDART();
  return found;
}

std::string_view obstacle(c10::Device device) {
  if (device.is_cpu()) {
    return {};
  }
  if (!has_cuda()) {
    return "this torch is not a build for CUDA";
  }
  const c10::DeviceGuard guard(device);
  return with_room_for_driver([&] { return std::string_view(cuda::obstacle(device.index())); });
}

void release_cached_memory() {
  c10::getDeviceAllocator(c10::kCUDA)->emptyCache();
}

void keep_for_graph(c10::Device device, std::shared_ptr<const void> owned) {
  cuda::keep_for_graph(current_stream(device), std::move(owned));
}

void free_for_destroyed_graphs() {
  cuda::free_for_destroyed_graphs();
}

bool is_capturing(c10::Device device) {
  return device.is_cuda() && obstacle(device).empty() && cuda::is_capturing(current_stream(device));
}

cuda::Device cuda_device(c10::Device device, const char* waiter) {
  TORCH_CHECK_NOT_IMPLEMENTED(has_cuda() && cuda::obstacle(device.index()).empty(),
                              "flaggems_cpp cannot use ", device, ": ", obstacle(device));
  const cuda::Device described = cuda::describe(device.index(), current_stream(device));
  if (waiter != nullptr) {
    TORCH_CHECK(!cuda::is_capturing(described.stream), waiter,
                " waits for the GPU, so a CUDA graph cannot capture it. "
                "flaggems_cpp.unique_padded has static shapes and never waits.");
    c10::cuda::warn_or_error_on_sync();
  }
  return described;
}
#else
bool has_cuda() {
  return false;
}

std::string_view obstacle(c10::Device device) {
  return device.is_cpu() ? "" : "flaggems_cpp was built without CUDA";
}

bool is_capturing(c10::Device /*device*/) {
  return false;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param)
void keep_for_graph(c10::Device /*device*/, std::shared_ptr<const void> /*owned*/) {}

void free_for_destroyed_graphs() {}
#endif

i64 exchange_tuning(const std::string& device, const std::string& name, i64 value) {
  i64* setting = device == "cpu" ? cpu::threshold(name) : nullptr;
#ifdef FLAGGEMS_CPP_WITH_CUDA
  setting = device == "cuda" ? cuda::threshold(name) : setting;
#endif
  if (setting == nullptr) {
    throw std::invalid_argument("the " + device + " back end has no threshold named " + name);
  }
  return std::exchange(*setting, value);
}

}  // namespace flaggems_cpp::aten
