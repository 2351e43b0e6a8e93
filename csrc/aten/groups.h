// The kernels of the operators that work with groups.
#pragma once

#include <ATen/core/Tensor.h>

#include "core/reduction.h"

namespace flaggems_cpp::aten {

using TensorPair = std::tuple<at::Tensor, at::Tensor>;
// The fields of a GroupBy.
using GroupByTensors = std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor>;

GroupByTensors group_by_ids(const at::Tensor& ids, i64 groups, bool checked);
GroupByTensors group_by_offsets(const at::Tensor& offsets, i64 members, bool checked);

at::Tensor ranks_kernel(const at::Tensor& inverse, const at::Tensor& order,
                        const at::Tensor& offsets);

// Raises a ValueError for a name that is not a reduction's.
Reduction reduction_named(std::string_view name);

// The result, and if it is asked for what a derivative needs: the ties of an extreme of floats, or
// the positions of a median. The result is converted to `dtype`. Without one it has that of the
// values, unless it holds positions.
TensorPair reduce_kernel(const at::Tensor& values, const at::Tensor& inverse,
                         const at::Tensor& order, const at::Tensor& offsets,
                         std::string_view reduce, i64 dim, bool return_ties,
                         std::optional<std::string_view> dtype, double correction);

// The derivative of a pooling. An extreme needs the values, and what reduce_kernel() returned for
// them. That of a sum is a broadcast, and takes every dtype.
at::Tensor spread_kernel(const at::Tensor& gradient, const at::Tensor& inverse,
                         const at::Tensor& order, const at::Tensor& offsets,
                         std::string_view reduce, i64 dim, const std::optional<at::Tensor>& values,
                         const std::optional<at::Tensor>& result,
                         const std::optional<at::Tensor>& ties);

at::Tensor softmax_kernel(const at::Tensor& values, const at::Tensor& inverse,
                          const at::Tensor& order, const at::Tensor& offsets, i64 dim, bool log);

at::Tensor softmax_backward_kernel(const at::Tensor& gradient, const at::Tensor& result,
                                   const at::Tensor& inverse, const at::Tensor& order,
                                   const at::Tensor& offsets, i64 dim, bool log);

at::Tensor cumsum_kernel(const at::Tensor& values, const at::Tensor& inverse,
                         const at::Tensor& order, const at::Tensor& offsets, i64 dim);

// The new order.
at::Tensor sort_by_kernel(const at::Tensor& scores, const at::Tensor& inverse,
                          const at::Tensor& order, const at::Tensor& offsets, bool descending);

TensorPair topk_kernel(const at::Tensor& scores, const at::Tensor& inverse, const at::Tensor& order,
                       const at::Tensor& offsets, c10::SymInt k, bool largest);

}  // namespace flaggems_cpp::aten
