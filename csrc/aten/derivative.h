// Gives an operator's output a derivative, as a linear map and its transpose. Both are written in
// differentiable operators, so every further order and mode follows.
#pragma once

#include <torch/csrc/autograd/saved_variable.h>

#include <functional>

#include "aten/autograd.h"

namespace flaggems_cpp::aten {

// The tensors that a derivative depends on. Those that it does not need stay undefined.
struct Point {
  std::vector<at::Tensor> constants;
  at::Tensor input;
  at::Tensor output;
};

using LinearMap = std::function<at::Tensor(const Point&, const at::Tensor& change)>;

class GroupsBackward : public torch::autograd::Node {
 public:
  explicit GroupsBackward(LinearMap transpose) : transpose_(std::move(transpose)) {}

  // The node must be the output's already.
  void save(const Point& point) {
    for (const at::Tensor& tensor : point.constants) {
      constants_.emplace_back(tensor, false);
    }
    input_ = {point.input, false};
    output_ = {point.output, true};
  }

  std::string name() const override { return "GroupsBackward"; }

  void release_variables() override {
    const std::scoped_lock lock(mutex_);
    std::ranges::for_each(constants_, &torch::autograd::SavedVariable::reset_data);
    input_.reset_data();
    output_.reset_data();
  }

  torch::autograd::variable_list apply(torch::autograd::variable_list&& gradients) override {
    const std::scoped_lock lock(mutex_);
    Point point{{}, input_.unpack(), output_.unpack(getptr())};
    for (const torch::autograd::SavedVariable& saved : constants_) {
      point.constants.push_back(saved.unpack());
    }
    return {gradients[0].defined() ? transpose_(point, gradients[0]) : at::Tensor()};
  }

 private:
  LinearMap transpose_;
  std::vector<torch::autograd::SavedVariable> constants_;
  torch::autograd::SavedVariable input_;
  torch::autograd::SavedVariable output_;
};

inline void differentiate(const at::Tensor& output, const at::Tensor& input, const Point& point,
                          const LinearMap& map, const LinearMap& transpose) {
  if (needs_history(input)) {
    set_derivative<GroupsBackward>(output, input, transpose);
  }
  if (has_tangent(input)) {
    Point primal = point;
    primal.input = point.input.defined() ? point.input._fw_primal(0) : at::Tensor();
    output._set_fw_grad(map(primal, input._fw_grad(0)).to(output.scalar_type()), 0, false);
  }
  if (needs_history(input)) {
    static_cast<GroupsBackward&>(*output.grad_fn()).save(point);
  }
}

}  // namespace flaggems_cpp::aten
