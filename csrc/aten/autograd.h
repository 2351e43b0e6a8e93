// What the operators' autograd kernels share.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>

namespace flaggems_cpp::aten {

// The operator that has this kernel's signature.
template <auto kKernel>
const auto& handle(const char* name) {
  static const auto typed = c10::Dispatcher::singleton()
                                .findSchemaOrThrow(name, "")
                                .typed<std::remove_pointer_t<decltype(kKernel)>>();
  return typed;
}

template <auto kKernel, class... Arguments>
auto call_below(const char* name, Arguments&&... arguments) {
  const at::AutoDispatchBelowADInplaceOrView guard;
  return handle<kKernel>(name).call(std::forward<Arguments>(arguments)...);
}

inline bool has_tangent(const at::Tensor& input) {
  return input._fw_grad(0).defined();
}

inline bool needs_history(const at::Tensor& input) {
  return input.requires_grad() && at::GradMode::is_enabled();
}

inline bool is_differentiated(const at::Tensor& input) {
  return needs_history(input) || has_tangent(input);
}

// Makes a Node the derivative of `output` with respect to `input`. It is a plain node, as PyTorch's
// own operators have, since torch.func refuses a C++ autograd function.
template <class Node, class... Arguments>
void set_derivative(const at::Tensor& output, const at::Tensor& input, Arguments&&... arguments) {
  // Newer versions of torch own their nodes by another kind of pointer.
  const auto node = [&]<class Pointer>(const Pointer* /*kind*/) -> Pointer {
    if constexpr (std::is_same_v<Pointer, std::shared_ptr<torch::autograd::Node>>) {
      return std::make_shared<Node>(std::forward<Arguments>(arguments)...);
    } else {
      return c10::make_intrusive<std::conditional_t<sizeof(Pointer) != 0, Node, void>>(
          std::forward<Arguments>(arguments)...);
    }
  }(static_cast<decltype(torch::autograd::Edge::function)*>(nullptr));
  node->set_next_edges(torch::autograd::collect_next_edges(input));
  torch::autograd::set_history(output, node);
}

}  // namespace flaggems_cpp::aten
