// The unique family's derivatives. Values that need one are picked from the input again, by first
// index, so that every mode and order of differentiation follows from index_select's.
#include <ATen/ops/where.h>
#include <torch/library.h>

#include "aten/autograd.h"
#include "aten/operators.h"
#include "flaggems_cpp/flaggems_cpp.h"

namespace flaggems_cpp::aten {
namespace {

at::Tensor pick(const at::Tensor& input, std::optional<i64> dim, const at::Tensor& indices) {
  return (dim ? input : input.reshape(-1)).index_select(dim.value_or(0), indices).contiguous();
}

constexpr const char* kUniqueDim = "flaggems_cpp::unique_dim";
constexpr const char* kNoDerivative =
    "the derivative for 'unique_dim' is not implemented. flaggems_cpp.unique has one.";

struct WithoutDerivative : torch::autograd::Node {
  torch::autograd::variable_list apply(torch::autograd::variable_list&& /*gradients*/) override {
    C10_THROW_ERROR(NotImplementedError, kNoDerivative);
  }
};

Triple unique_dim_autograd(const at::Tensor& input, i64 dim, bool sorted, bool return_inverse,
                           bool return_counts) {
  TORCH_CHECK_NOT_IMPLEMENTED(!has_tangent(input), kNoDerivative);
  Triple result =
      call_below<unique_dim_kernel>(kUniqueDim, input, dim, sorted, return_inverse, return_counts);
  if (is_differentiated(input)) {
    set_derivative<WithoutDerivative>(std::get<0>(result), input);
  }
  return result;
}

Quadruple unique_autograd(const at::Tensor& input, std::optional<i64> dim, bool sorted,
                          bool equal_nan, bool return_index, bool return_inverse,
                          bool return_counts) {
  const bool differentiated = is_differentiated(input);
  Quadruple result =
      call_below<unique_kernel>("flaggems_cpp::_unique", input, dim, sorted, equal_nan,
                                return_index || differentiated, return_inverse, return_counts);
  if (differentiated) {
    auto& [values, indices, inverse, counts] = result;
    values = pick(input, dim, indices);
    indices = return_index ? indices : indices.new_empty({0});
  }
  return result;
}

Quintuple unique_padded_autograd(const at::Tensor& input, c10::SymInt size, std::optional<i64> dim,
                                 bool sorted, bool equal_nan, const at::Scalar& fill_value,
                                 i64 batch_dims) {
  Quintuple result =
      call_below<unique_padded_kernel>("flaggems_cpp::_unique_padded", input, std::move(size), dim,
                                       sorted, equal_nan, fill_value, batch_dims);
  if (is_differentiated(input)) {
    auto& [values, indices, inverse, counts, num_unique] = result;
    const i64 along = c10::maybe_wrap_dim(dim.value_or(batch_dims), values.dim());
    at::Tensor firsts = indices;
    while (firsts.dim() < values.dim()) {
      firsts = firsts.unsqueeze(firsts.dim() <= along ? batch_dims : -1);
    }
    at::Tensor picked;
    if (TORCH_GUARD_OR_FALSE(input.sym_numel().sym_eq(0))) {
      // No slice can stand in for the padding, but this keeps the graph whole. Naming the dtype
      // keeps autocast from choosing another.
      picked = input.sum(input.scalar_type());
    } else if (batch_dims == 0) {
      picked = pick(input, dim, indices.clamp_min(0));
    } else {
      picked = (dim ? input : input.unsqueeze(-1).flatten(batch_dims))
                   .gather(along, firsts.clamp_min(0).expand_as(values));
    }
    values = at::where(firsts.ge(0), picked, values).contiguous();
  }
  return result;
}

Quadruple group_by_autograd(const at::Tensor& input, i64 dim, bool sorted, bool equal_nan) {
  Quadruple result =
      call_below<group_by_kernel>("flaggems_cpp::_group_by", input, dim, sorted, equal_nan);
  if (is_differentiated(input)) {
    auto& [values, inverse, order, offsets] = result;
    values =
        pick(input, dim, order.index_select(0, offsets.narrow_symint(0, 0, values.sym_size(dim))));
  }
  return result;
}

}  // namespace

TORCH_LIBRARY_IMPL(flaggems_cpp, Autograd, library) {
  library.impl("unique_dim", TORCH_FN(unique_dim_autograd));
  library.impl("_unique", TORCH_FN(unique_autograd));
  library.impl("_unique_padded", TORCH_FN(unique_padded_autograd));
  library.impl("_group_by", TORCH_FN(group_by_autograd));
  library.impl("_index_of", torch::CppFunction::makeFallthrough());
  library.impl("_isin", torch::CppFunction::makeFallthrough());
  library.impl("_merge_groups", torch::CppFunction::makeFallthrough());
}

}  // namespace flaggems_cpp::aten

std::tuple<at::Tensor, at::Tensor, at::Tensor> flaggems_cpp::unique_dim(const at::Tensor& input,
                                                                        std::int64_t dim,
                                                                        bool sorted,
                                                                        bool return_inverse,
                                                                        bool return_counts) {
  return aten::handle<aten::unique_dim_kernel>(aten::kUniqueDim)
      .call(input, dim, sorted, return_inverse, return_counts);
}
