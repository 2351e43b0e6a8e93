// Lends a back end PyTorch's allocator and profiler.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>

#include <optional>

#include "core/backend.h"

namespace flaggems_cpp::aten {

// The outputs with an entry per group; undefined where not wanted.
struct GroupTensors {
  at::Tensor values;
  at::Tensor indices;
  at::Tensor counts;
  at::Tensor offsets;
};

// For CUDA, the input's device must be current.
class TensorContext final : public Context {
 public:
  explicit TensorContext(const at::Tensor& input);

  // Uninitialised and contiguous.
  at::Tensor empty(at::IntArrayRef sizes, at::ScalarType dtype = at::kLong) const;

  // Raises OutOfMemoryError at once if such a tensor could not be allocated. That is worth asking
  // before work on an expanded input, whose slices may be far larger than its memory.
  void check_room(at::IntArrayRef sizes, at::ScalarType dtype) const;

  // Must come before allocate_outputs(). Both arguments must outlive the context.
  void expect_outputs(i64 dim, const Request& request);

  // The outputs, cut down to this many groups.
  GroupTensors take_outputs(i64 groups);

  void* allocate(std::size_t bytes) override;
  GroupOutputs allocate_outputs(i64 capacity) override;
  void release(void* memory) noexcept override;
  void announce(Strategy strategy) override;

 private:
  c10::DimVector values_shape(i64 groups) const;

  const at::Tensor& input_;
  c10::Allocator* allocator_;
  c10::SmallVector<c10::DataPtr, 8> scratch_;
  std::optional<at::RecordFunction> range_;
  i64 dim_ = 0;
  const Request* request_ = nullptr;
  GroupTensors outputs_;
};

}  // namespace flaggems_cpp::aten
