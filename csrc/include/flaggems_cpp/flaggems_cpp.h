// The C++ API. Linking the library also registers the flaggems_cpp:: operators.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/DeviceType.h>

#include <cstdint>
#include <tuple>
#include <vector>

#define FLAGGEMS_CPP_API __attribute__((visibility("default")))

namespace flaggems_cpp {

// Returns (values, inverse, counts) like at::unique_dim. It always sorts, and outputs that were not
// requested are empty.
FLAGGEMS_CPP_API std::tuple<at::Tensor, at::Tensor, at::Tensor> unique_dim(
    const at::Tensor& input, std::int64_t dim, bool sorted = true, bool return_inverse = false,
    bool return_counts = false);

// Serves at::unique_dim, at::_unique2, their consecutive forms and at::isin with this library, for
// the whole process: on every back end that was built, or on exactly the given ones.
FLAGGEMS_CPP_API void enable();
FLAGGEMS_CPP_API void enable(const std::vector<c10::DeviceType>& devices);

// Hands those operators back to the kernels that were there before.
FLAGGEMS_CPP_API void disable();

// True if the override is switched on for any device.
FLAGGEMS_CPP_API bool is_enabled();

}  // namespace flaggems_cpp
