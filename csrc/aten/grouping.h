// Checks a grouping and the tensors that go with it, and describes them to a back end.
#pragma once

#include "aten/groups.h"
#include "aten/memory.h"
#include "aten/slices.h"

namespace flaggems_cpp::aten {

// The tensors of a GroupBy, checked and contiguous.
class Grouping {
 public:
  Grouping(const at::Tensor& inverse, const at::Tensor& order, const at::Tensor& offsets,
           c10::Device device)
      : inverse_(checked("inverse_indices", inverse, device)),
        order_(checked("order", order, device)),
        offsets_(checked("offsets", offsets, device)) {
    TORCH_CHECK_VALUE(order.dim() == 1 && order.numel() == inverse.numel(),
                      "order must be a vector with an entry for each of the ", inverse.numel(),
                      " slices, but has shape ", order.sizes());
    TORCH_CHECK_VALUE(offsets.dim() == 1 && offsets.numel() > 0,
                      "offsets must be a vector with an entry more than there are groups, but has "
                      "shape ",
                      offsets.sizes());
    check_slice_count(max(slices(), groups()));
  }

  i64 slices() const { return order_.numel(); }
  i64 groups() const { return offsets_.numel() - 1; }

  // Returns the wrapped dim, along which a tensor must have an entry for each slice.
  i64 check_slices(const char* name, const at::Tensor& tensor, i64 dim) const {
    TORCH_CHECK_VALUE(tensor.size(dim) == slices(), name, " must have an entry for each of ",
                      slices(), " slices along dim ", dim, ", but have shape ", tensor.sizes());
    return c10::maybe_wrap_dim(dim, tensor.dim());
  }

  Members members() const {
    return {inverse_.const_data_ptr<i64>(), order_.const_data_ptr<i64>(),
            offsets_.const_data_ptr<i64>(), static_cast<u32>(slices()), static_cast<u32>(groups())};
  }

 private:
  static at::Tensor checked(const char* name, const at::Tensor& tensor, c10::Device device) {
    TORCH_CHECK_TYPE(tensor.scalar_type() == at::kLong, name, " must hold int64, but holds ",
                     tensor.scalar_type());
    TORCH_CHECK_VALUE(tensor.device() == device,
                      "values must be on the groups' device, but are on ", device, " while ", name,
                      " is on ", tensor.device());
    return contiguous_copy(tensor);
  }

  at::Tensor inverse_;
  at::Tensor order_;
  at::Tensor offsets_;
};

// Describes a tensor with elements, after replacing it by a copy if three strides cannot. Each part
// of a complex number is a column.
Features features_of(at::Tensor& tensor, i64 dim);

inline c10::DimVector with_size(const at::Tensor& tensor, i64 dim, i64 size) {
  c10::DimVector shape(tensor.sizes());
  shape[dim] = size;
  return shape;
}

// The back ends have no arithmetic in 8-bit floats.
inline at::Tensor widened(const at::Tensor& tensor) {
  return c10::isFloat8Type(tensor.scalar_type()) ? converted(tensor, at::kFloat) : tensor;
}

// The dtype in which the back ends add or multiply.
inline at::ScalarType sum_dtype(at::ScalarType dtype) {
  return c10::isIntegralType(dtype, true) && dtype != at::kUInt64 ? at::kLong : dtype;
}

inline void check_supported(const at::Tensor& values, const char* operation) {
  check_dtype(values, codec_of(values.scalar_type()).has_value(), operation);
}

inline void check_ordered(const at::Tensor& values, std::string_view name) {
  TORCH_CHECK_TYPE(!values.is_complex(), "'", name, "' needs values that have an order, but got ",
                   values.scalar_type());
}

inline void check_floats(const at::Tensor& values, std::string_view name) {
  TORCH_CHECK_TYPE(values.is_floating_point(), "'", name, "' needs floating-point values, but got ",
                   values.scalar_type());
}

// The medians and their positions. `dim` is wrapped.
TensorPair find_medians(const at::Tensor& values, const Grouping& grouping, i64 dim);

}  // namespace flaggems_cpp::aten
