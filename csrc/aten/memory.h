// Allocations that fail with torch.OutOfMemoryError on every device.
#pragma once

#include <ATen/core/Tensor.h>

namespace flaggems_cpp::aten {

// Calls allocate(), which must not fail for any other reason. The CPU allocator reports exhaustion
// as a plain error.
template <class Allocate>
auto or_out_of_memory(const at::Tensor& input, Allocate allocate) {
  try {
    return allocate();
  } catch (const c10::Error& error) {
    TORCH_CHECK_WITH(OutOfMemoryError, !input.is_cpu(), error.what_without_backtrace());
    throw;
  }
}

inline at::Tensor contiguous_copy(const at::Tensor& input) {
  return or_out_of_memory(input, [&] { return input.contiguous(); });
}

inline at::Tensor flattened(const at::Tensor& input) {
  return input.dim() == 1 ? input : or_out_of_memory(input, [&] { return input.reshape(-1); });
}

}  // namespace flaggems_cpp::aten
