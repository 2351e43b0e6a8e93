// The operators that the override covers, a row each.
//
// A row names the operator, its switch in enable(), and stock's kernel on each device. serves()
// refuses whatever we would raise an error for, so that the errors stay stock's, and whatever stock
// does as fast. run() takes the same arguments. corrected() makes stock's result for a call that
// was passed on the one that run() would have given. A run() that works in place changes nothing
// if it throws.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/_index_put_impl_cpu_dispatch.h>
#include <ATen/ops/_unique2_cpu_dispatch.h>
#include <ATen/ops/embedding_dense_backward_cpu_dispatch.h>
#include <ATen/ops/isin_cpu_dispatch.h>
#include <ATen/ops/unique_consecutive_cpu_dispatch.h>
#include <ATen/ops/unique_dim_consecutive_cpu_dispatch.h>
#include <ATen/ops/unique_dim_cpu_dispatch.h>

#include <array>

#include "aten/stock_results.h"
#include "aten/torch_cuda.h"
#include "aten/unique.h"

namespace flaggems_cpp::aten {

// What enable() can switch on, and what info() counts calls by.
enum class Family : u8 {
  kUniqueDim,
  kUnique,
  kUniqueConsecutive,
  kIsin,
  kCoalesce,
  kIndexPut,
  kEmbeddingBackward
};
inline constexpr std::array kFamilyNames{"unique_dim", "unique",    "unique_consecutive", "isin",
                                         "coalesce",   "index_put", "embedding_backward"};

template <class Operator, Family kOwnFamily>
struct Row {
  using Op = Operator;
  using Stock = std::array<typename Op::schema*, 2>;  // For the CPU and for CUDA.
  static constexpr Family kFamily = kOwnFamily;
  static constexpr std::array kKeys{c10::DispatchKey::CPU, c10::DispatchKey::CUDA};

  static at::Tensor corrected(at::Tensor stocks, const auto&... /*arguments*/) { return stocks; }
  static Triple corrected(Triple stocks, const auto&... /*arguments*/) {
    return without_spare_storage(std::move(stocks));
  }
};

struct UniqueDim : Row<at::_ops::unique_dim, Family::kUniqueDim> {
  static constexpr Stock kStock{at::cpu::unique_dim, at::cuda::unique_dim};
  static bool serves(const at::Tensor& input, i64 dim, bool sorted, bool inverse, bool counts);
  static Triple run(const at::Tensor& input, i64 dim, bool sorted, bool inverse, bool counts);
};

struct Unique : Row<at::_ops::_unique2, Family::kUnique> {
  static constexpr Stock kStock{at::cpu::_unique2, at::cuda::_unique2};
  static bool serves(const at::Tensor& input, bool sorted, bool inverse, bool counts);
  static Triple run(const at::Tensor& input, bool sorted, bool inverse, bool counts);
  static Triple corrected(Triple stocks, const at::Tensor& input, bool sorted, bool inverse,
                          bool counts);
};

struct UniqueDimConsecutive : Row<at::_ops::unique_dim_consecutive, Family::kUniqueConsecutive> {
  static constexpr Stock kStock{at::cpu::unique_dim_consecutive, at::cuda::unique_dim_consecutive};
  static bool serves(const at::Tensor& input, i64 dim, bool inverse, bool counts);
  static Triple run(const at::Tensor& input, i64 dim, bool inverse, bool counts);
};

struct UniqueConsecutive : Row<at::_ops::unique_consecutive, Family::kUniqueConsecutive> {
  static constexpr Stock kStock{at::cpu::unique_consecutive, at::cuda::unique_consecutive};
  static bool serves(const at::Tensor& input, bool inverse, bool counts, std::optional<i64> dim);
  static Triple run(const at::Tensor& input, bool inverse, bool counts, std::optional<i64> dim);
};

struct Isin : Row<at::_ops::isin_Tensor_Tensor, Family::kIsin> {
  static constexpr Stock kStock{at::cpu::isin, at::cuda::isin};
  static bool serves(const at::Tensor& elements, const at::Tensor& tests, bool assume_unique,
                     bool invert);
  static at::Tensor run(const at::Tensor& elements, const at::Tensor& tests, bool assume_unique,
                        bool invert);
};

struct Coalesce : Row<at::_ops::_coalesce, Family::kCoalesce> {
  static constexpr std::array kKeys{c10::DispatchKey::SparseCPU, c10::DispatchKey::SparseCUDA};
  static constexpr Stock kStock{at::native::_coalesce_sparse_cpu,
                                at::native::_coalesce_sparse_cuda};
  static bool serves(const at::Tensor& self);
  static at::Tensor run(const at::Tensor& self);
};

using OptionalTensors = c10::List<std::optional<at::Tensor>>;

struct IndexPut : Row<at::_ops::_index_put_impl_, Family::kIndexPut> {
  static constexpr Stock kStock{at::cpu::_index_put_impl_, at::cuda::_index_put_impl_};
  static bool serves(const at::Tensor& self, const OptionalTensors& indices,
                     const at::Tensor& values, bool accumulate, bool unsafe);
  static at::Tensor run(const at::Tensor& self, const OptionalTensors& indices,
                        const at::Tensor& values, bool accumulate, bool unsafe);
};

struct EmbeddingBackward : Row<at::_ops::embedding_dense_backward, Family::kEmbeddingBackward> {
  static constexpr Stock kStock{at::cpu::embedding_dense_backward_symint,
                                at::cuda::embedding_dense_backward_symint};
  static bool serves(const at::Tensor& gradient, const at::Tensor& indices,
                     const c10::SymInt& weights, const c10::SymInt& padding, bool averages);
  static at::Tensor run(const at::Tensor& gradient, const at::Tensor& indices,
                        const c10::SymInt& weights, const c10::SymInt& padding, bool averages);
};

// Calls f with each row.
template <class F>
void for_each_row(F f) {
  f(UniqueDim{});
  f(Unique{});
  f(UniqueDimConsecutive{});
  f(UniqueConsecutive{});
  f(Isin{});
  f(Coalesce{});
  f(IndexPut{});
  f(EmbeddingBackward{});
}

}  // namespace flaggems_cpp::aten
