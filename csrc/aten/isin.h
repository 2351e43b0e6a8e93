// Membership of single elements, as in torch.isin.
#pragma once

#include <ATen/core/Tensor.h>

namespace flaggems_cpp::aten {

// A bool for each element. Both tensors must have elements, one device and one real dtype.
at::Tensor find_elements(const at::Tensor& elements, const at::Tensor& tests, bool invert);

}  // namespace flaggems_cpp::aten
