// The one function behind every operator of the unique family.
#pragma once

#include "aten/context.h"

namespace flaggems_cpp::aten {

struct UniqueOptions {
  bool sorted = true;
  bool equal_nan = false;
  bool consecutive = false;
  bool indices = false;
  bool inverse = false;
  bool counts = false;
  bool may_decline = false;  // See Declined.
  bool members = false;      // The order and the offsets; on the CPU it needs the inverse.
  std::optional<i64> size;   // Pads to this many groups; needs the inverse.
  at::Scalar fill = 0;
};

// Undefined where not wanted.
struct UniqueTensors : GroupTensors {
  at::Tensor inverse;
  at::Tensor order;
  at::Tensor num_unique;
};

void check_options(const at::Tensor& input, const UniqueOptions& options);

// Without a dim, each element is a slice. Slices without elements are all equal.
UniqueTensors find_unique(const at::Tensor& input, std::optional<i64> dim,
                          const UniqueOptions& options);

// The tensor, or if it is undefined an empty index tensor on the input's device.
at::Tensor or_empty(at::Tensor tensor, const at::Tensor& input);

// (values, inverse, counts), as the stock operators return them.
using Triple = std::tuple<at::Tensor, at::Tensor, at::Tensor>;
Triple as_triple(UniqueTensors found, const at::Tensor& input);
Triple find_unique_dim(const at::Tensor& input, i64 dim, bool consecutive, bool inverse,
                       bool counts);

}  // namespace flaggems_cpp::aten
