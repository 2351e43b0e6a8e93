// Calls unique_dim, and switches the override on and off.
#include <ATen/ops/tensor.h>
#include <ATen/ops/unique_dim.h>
#include <flaggems_cpp/flaggems_cpp.h>

#include <cmath>
#include <iostream>

int main() try {
  const at::Tensor rows = at::tensor({4.0F, NAN, 4.0F}).view({3, 1});
  const auto [values, inverse, counts] = flaggems_cpp::unique_dim(rows, 0, true, true, true);
  TORCH_CHECK(values.size(0) == 2 && inverse.equal(at::tensor({0L, 1L, 0L})));
  TORCH_CHECK(counts.equal(at::tensor({2L, 1L})));

  TORCH_CHECK(!flaggems_cpp::is_enabled());
  flaggems_cpp::enable({c10::DeviceType::CPU});
  TORCH_CHECK(flaggems_cpp::is_enabled());
  // Stock finds three rows here.
  TORCH_CHECK(std::get<0>(at::unique_dim(rows, 0)).size(0) == 2);
  flaggems_cpp::disable();
  TORCH_CHECK(!flaggems_cpp::is_enabled());
  std::cout << "the C++ API works\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
