// The derivatives of reducing by group. Near given values a reduction is a linear map, and
// spreading is its transpose, so each is the other's derivative to any order.
#include <ATen/ops/ones_like.h>
#include <ATen/ops/where.h>
#include <torch/csrc/autograd/saved_variable.h>
#include <torch/library.h>

#include "aten/autograd.h"
#include "aten/reduce.h"

namespace flaggems_cpp::aten {
namespace {

constexpr const char* kReduce = "flaggems_cpp::_reduce";
constexpr const char* kSpread = "flaggems_cpp::_spread";

using Optional = std::optional<at::Tensor>;

struct LinearMap {
  std::string reduce;
  i64 dim;
  // The inverse, the order and the offsets; for an extreme also the values, result and ties.
  std::vector<at::Tensor> tensors;

  at::Tensor spread(const at::Tensor& gradient) const {
    const auto at = [&](std::size_t k) { return k < tensors.size() ? tensors[k] : Optional(); };
    return handle<spread_kernel>(kSpread).call(gradient, tensors[0], tensors[1], tensors[2], reduce,
                                               dim, at(3), at(4), at(5));
  }

  at::Tensor apply(const at::Tensor& change) const {
    const auto reduced = [&](const at::Tensor& values, std::string_view name) {
      return std::get<0>(handle<reduce_kernel>(kReduce).call(
          values, tensors[0], tensors[1], tensors[2], name, dim, false, std::nullopt));
    };
    if (!is_extreme(reduction_named(reduce))) {
      return reduced(change, reduce);
    }
    const at::Tensor weights = spread(at::ones_like(tensors[4]));
    return reduced(at::where(weights.eq(0), weights, change.mul(weights)), "sum");
  }
};

LinearMap linear_map(std::string_view reduce, i64 dim, std::vector<at::Tensor> grouping,
                     const Optional& values, const Optional& result, const Optional& ties) {
  if (is_extreme(reduction_named(reduce)) && values && result && ties) {
    grouping.insert(grouping.end(), {values->detach(), result->detach(), *ties});
  }
  return {std::string(reduce), dim, std::move(grouping)};
}

using Direction = at::Tensor (LinearMap::*)(const at::Tensor&) const;

class ReduceBackward : public torch::autograd::Node {
 public:
  ReduceBackward(const LinearMap& map, Direction direction)
      : map_{map.reduce, map.dim}, direction_(direction) {
    for (const at::Tensor& tensor : map.tensors) {
      saved_.emplace_back(tensor, false);
    }
  }

  std::string name() const override { return "ReduceBackward"; }

  void release_variables() override {
    const std::scoped_lock lock(mutex_);
    std::ranges::for_each(saved_, &torch::autograd::SavedVariable::reset_data);
  }

  torch::autograd::variable_list apply(torch::autograd::variable_list&& gradients) override {
    const std::scoped_lock lock(mutex_);
    LinearMap map = map_;
    for (const torch::autograd::SavedVariable& saved : saved_) {
      map.tensors.push_back(saved.unpack());
    }
    return {gradients[0].defined() ? (map.*direction_)(gradients[0]) : at::Tensor()};
  }

 private:
  LinearMap map_;  // Without its tensors.
  Direction direction_;
  std::vector<torch::autograd::SavedVariable> saved_;
};

void differentiate(const at::Tensor& output, const at::Tensor& input, const LinearMap& map,
                   Direction forward, Direction backward) {
  if (needs_history(input)) {
    set_derivative<ReduceBackward>(output, input, map, backward);
  }
  if (has_tangent(input)) {
    output._set_fw_grad((map.*forward)(input._fw_grad(0)), 0, false);
  }
}

std::tuple<at::Tensor, at::Tensor> reduce_autograd(
    const at::Tensor& values, const at::Tensor& inverse, const at::Tensor& order,
    const at::Tensor& offsets, std::string_view reduce, i64 dim, bool return_ties,
    std::optional<at::ScalarType> dtype) {
  const bool differentiated = is_differentiated(values);
  const bool needs_ties = differentiated && is_extreme(reduction_named(reduce));
  auto [result, ties] = call_below<reduce_kernel>(kReduce, values, inverse, order, offsets, reduce,
                                                  dim, return_ties || needs_ties, dtype);
  if (differentiated) {
    differentiate(result, values,
                  linear_map(reduce, dim, {inverse, order, offsets}, values, result, ties),
                  &LinearMap::apply, &LinearMap::spread);
  }
  return {result, needs_ties && !return_ties ? ties.new_empty({0}) : ties};
}

at::Tensor spread_autograd(const at::Tensor& gradient, const at::Tensor& inverse,
                           const at::Tensor& order, const at::Tensor& offsets,
                           std::string_view reduce, i64 dim, const Optional& values,
                           const Optional& result, const Optional& ties) {
  at::Tensor shares = call_below<spread_kernel>(kSpread, gradient, inverse, order, offsets, reduce,
                                                dim, values, result, ties);
  if (is_differentiated(gradient)) {
    differentiate(shares, gradient,
                  linear_map(reduce, dim, {inverse, order, offsets}, values, result, ties),
                  &LinearMap::spread, &LinearMap::apply);
  }
  return shares;
}

}  // namespace

TORCH_LIBRARY_IMPL(flaggems_cpp, Autograd, library) {
  library.impl("_reduce", TORCH_FN(reduce_autograd));
  library.impl("_spread", TORCH_FN(spread_autograd));
}

}  // namespace flaggems_cpp::aten
