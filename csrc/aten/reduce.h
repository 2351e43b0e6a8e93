// The kernels that reduce by group, and that spread a gradient back over the members.
#pragma once

#include <ATen/core/Tensor.h>

#include "core/reduction.h"

namespace flaggems_cpp::aten {

// Raises a ValueError for a name that is not a reduction's.
Reduction reduction_named(std::string_view name);

// (result, ties). The ties are empty unless they are asked for, of an extreme of floats. The
// result is converted to `dtype`, or without one to that of the values.
std::tuple<at::Tensor, at::Tensor> reduce_kernel(const at::Tensor& values,
                                                 const at::Tensor& inverse, const at::Tensor& order,
                                                 const at::Tensor& offsets, std::string_view reduce,
                                                 i64 dim, bool return_ties,
                                                 std::optional<at::ScalarType> dtype);

// An extreme needs the values, and what reduce_kernel() returned for them.
at::Tensor spread_kernel(const at::Tensor& gradient, const at::Tensor& inverse,
                         const at::Tensor& order, const at::Tensor& offsets,
                         std::string_view reduce, i64 dim, const std::optional<at::Tensor>& values,
                         const std::optional<at::Tensor>& result,
                         const std::optional<at::Tensor>& ties);

}  // namespace flaggems_cpp::aten
