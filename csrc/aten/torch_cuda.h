// What this layer takes from torch's CUDA libraries by name. The references are weak and need no
// CUDA header, so that one binary loads under every build of a torch version. All else goes through
// torch's interfaces for any device.
#pragma once

#include <ATen/ops/_coalesce_ops.h>
#include <ATen/ops/_index_put_impl_ops.h>
#include <ATen/ops/_unique2_ops.h>
#include <ATen/ops/embedding_dense_backward_ops.h>
#include <ATen/ops/isin_ops.h>
#include <ATen/ops/unique_consecutive_ops.h>
#include <ATen/ops/unique_dim_consecutive_ops.h>
#include <ATen/ops/unique_dim_ops.h>

#pragma GCC visibility push(default)

namespace c10::cuda {

// Does what torch.cuda.set_sync_debug_mode asks for.
[[gnu::weak]] void warn_or_error_on_sync();

}  // namespace c10::cuda

// Stock's kernels.
namespace at::cuda {

[[gnu::weak]] _ops::_unique2::schema _unique2;                  // NOLINT(*-reserved-identifier)
[[gnu::weak]] _ops::_index_put_impl_::schema _index_put_impl_;  // NOLINT(*-reserved-identifier)
[[gnu::weak]] _ops::embedding_dense_backward::schema embedding_dense_backward_symint;
[[gnu::weak]] _ops::isin_Tensor_Tensor::schema isin;
[[gnu::weak]] _ops::unique_consecutive::schema unique_consecutive;
[[gnu::weak]] _ops::unique_dim::schema unique_dim;
[[gnu::weak]] _ops::unique_dim_consecutive::schema unique_dim_consecutive;

}  // namespace at::cuda

namespace at::native {

_ops::_coalesce::schema _coalesce_sparse_cpu;                 // NOLINT(*-reserved-identifier)
[[gnu::weak]] _ops::_coalesce::schema _coalesce_sparse_cuda;  // NOLINT(*-reserved-identifier)

}  // namespace at::native

#pragma GCC visibility pop
