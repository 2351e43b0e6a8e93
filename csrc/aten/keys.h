// The kernels for keys that are not one dense tensor, or not of one dtype, and for joining by keys.
#pragma once

#include <ATen/core/Tensor.h>

#include "aten/operators.h"

namespace flaggems_cpp::aten {

// A row of keys for each row of some matrices; see core/tuple_keys.h.
at::Tensor pack_kernel(at::TensorList parts);

// The (indices, inverse, counts), or the (indices, inverse, order, offsets), of those rows.
Triple unique_parts_kernel(at::TensorList parts, bool sorted, bool equal_nan, bool return_inverse,
                           bool return_counts);
Quadruple group_parts_kernel(at::TensorList parts, bool sorted, bool equal_nan);

// The matrices that the keys were made from, which were as wide as these and of their dtypes.
std::vector<at::Tensor> unpack_kernel(const at::Tensor& keys, at::TensorList likes);

// The input in another dtype, and for each element whether it has kept its value.
std::tuple<at::Tensor, at::Tensor> convert_kernel(const at::Tensor& input,
                                                  std::string_view dtype_name);

// The same, but it raises a ValueError for a value that would change.
at::Tensor convert_checked_kernel(const at::Tensor& input, std::string_view dtype_name,
                                  std::string_view name);

// Only the slices of `a` that are `usable` match, if that is given.
std::tuple<at::Tensor, at::Tensor> join_kernel(const at::Tensor& a, const at::Tensor& b,
                                               const std::optional<at::Tensor>& usable, i64 dim,
                                               bool equal_nan);

// In these, sequence i is the bounds[i + 1] - bounds[i] tokens from starts[i] on, and `total` is
// the last of the bounds. See core/sequences.h.
at::Tensor hash_sequences_kernel(const at::Tensor& tokens, const at::Tensor& starts,
                                 const at::Tensor& bounds, i64 total, bool equal_nan, i64 seed,
                                 i64 side);
at::Tensor sequences_differ_kernel(const at::Tensor& tokens, const at::Tensor& starts,
                                   const at::Tensor& bounds, i64 total, bool equal_nan,
                                   const at::Tensor& other_tokens, const at::Tensor& other_starts,
                                   const at::Tensor& other_bounds, const at::Tensor& partners);
at::Tensor take_sequences_kernel(const at::Tensor& tokens, const at::Tensor& starts,
                                 const at::Tensor& bounds, i64 total);

}  // namespace flaggems_cpp::aten
