// Allocations that fail with torch.OutOfMemoryError on every device.
#pragma once

#include <ATen/TensorUtils.h>
#include <ATen/core/Tensor.h>

#include <numeric>

#include "aten/introspection.h"

namespace flaggems_cpp::aten {

// As a double, which cannot overflow.
inline double bytes_of(at::IntArrayRef sizes, at::ScalarType dtype) {
  return std::accumulate(sizes.begin(), sizes.end(), static_cast<double>(c10::elementSize(dtype)),
                         std::multiplies<double>());
}

// A system that overcommits grants any request, and kills the process once it has used too much.
inline void check_host_can_hold(double bytes) {
  constexpr double kGiB = 1 << 30;
  // Looking up the limits takes a hundredth of the time that filling this much does.
  if (bytes > kGiB / 8) {
    const double limit = host_memory();
    TORCH_CHECK_WITH(OutOfMemoryError, bytes <= limit, "flaggems_cpp needs ", bytes / kGiB,
                     " GiB at once, but this process may use ", limit / kGiB,
                     " GiB of memory and swap");
  }
}

// Calls allocate(), which takes `bytes` on the input's device and must not fail for any other
// reason. The CPU allocator reports exhaustion as a plain error.
template <class Allocate>
auto or_out_of_memory(const at::Tensor& input, double bytes, Allocate allocate) {
  check_host_can_hold(input.is_cpu() ? bytes : 0);
  try {
    return allocate();
  } catch (const c10::Error& error) {
    TORCH_CHECK_WITH(OutOfMemoryError, !input.is_cpu(), error.what_without_backtrace());
    throw;
  }
}

inline at::Tensor contiguous_copy(const at::Tensor& input) {
  return input.is_contiguous()
             ? input
             : or_out_of_memory(input, bytes_of(input.sizes(), input.scalar_type()),
                                [&] { return input.contiguous(); });
}

inline at::Tensor converted(const at::Tensor& input, at::ScalarType dtype) {
  return input.scalar_type() == dtype ? input
                                      : or_out_of_memory(input, bytes_of(input.sizes(), dtype),
                                                         [&] { return input.to(dtype); });
}

inline at::Tensor reshaped(const at::Tensor& input, at::IntArrayRef sizes) {
  const bool in_place =
      input.is_contiguous() || at::detail::computeStride(input.sizes(), input.strides(), sizes);
  return (in_place ? input : contiguous_copy(input)).view(sizes);
}

inline at::Tensor flattened(const at::Tensor& input) {
  return input.dim() == 1 ? input : reshaped(input, {input.numel()});
}

}  // namespace flaggems_cpp::aten
