// The kernels of the flaggems_cpp:: operators, for CPU and CUDA alike.
#pragma once

#include "aten/unique.h"

namespace flaggems_cpp::aten {

using Quadruple = std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor>;
using Quintuple = std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor, at::Tensor>;

Triple unique_dim_kernel(const at::Tensor& input, i64 dim, bool sorted, bool return_inverse,
                         bool return_counts);

// (values, indices, inverse, counts)
Quadruple unique_kernel(const at::Tensor& input, std::optional<i64> dim, bool sorted,
                        bool equal_nan, bool return_index, bool return_inverse, bool return_counts);

// (values, indices, inverse, counts, num_unique)
Quintuple unique_padded_kernel(const at::Tensor& input, c10::SymInt size, std::optional<i64> dim,
                               bool sorted, bool equal_nan, const at::Scalar& fill_value,
                               i64 batch_dims);

// (values, inverse, order, offsets)
Quadruple group_by_kernel(const at::Tensor& input, i64 dim, bool sorted, bool equal_nan);

at::Tensor index_of_kernel(const at::Tensor& queries, const at::Tensor& table, i64 dim,
                           bool equal_nan);

at::Tensor merge_groups_kernel(const at::Tensor& pairs, c10::SymInt num_items);

}  // namespace flaggems_cpp::aten
