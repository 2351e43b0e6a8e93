// Checks a reduction by group or its derivative, and runs it on the values' back end.
#include "aten/reduce.h"

#include <ATen/TensorUtils.h>
#include <ATen/ops/view_as_real.h>

#include "aten/context.h"
#include "aten/devices.h"
#include "aten/memory.h"
#include "aten/slices.h"

namespace flaggems_cpp::aten {
namespace {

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

// Describes a tensor with elements, after replacing it by a copy if three strides cannot.
Features features_of(at::Tensor& tensor, i64 dim) {
  const Codec codec = codec_of(tensor.scalar_type()).value();  // NOLINT(*-optional-access)
  if (tensor.is_complex()) {
    tensor = at::view_as_real(tensor);
  }
  const c10::DimVector shape{c10::multiply_integers(tensor.sizes().slice(0, dim)), tensor.size(dim),
                             c10::multiply_integers(tensor.sizes().slice(dim + 1))};
  auto strides = at::detail::computeStride(tensor.sizes(), tensor.strides(), shape);
  if (!strides) {
    tensor = contiguous_copy(tensor);
    strides = {shape[1] * shape[2], shape[2], 1};
  }
  return {.data = tensor.const_data_ptr(),
          .batches = shape[0],
          .columns = shape[2],
          .batch_stride = shape[0] > 1 ? (*strides)[0] : 0,
          .row_stride = (*strides)[1],
          .column_stride = shape[2] > 1 ? (*strides)[2] : 1,
          .codec = codec};
}

c10::DimVector with_size(const at::Tensor& tensor, i64 dim, i64 size) {
  c10::DimVector shape(tensor.sizes());
  shape[dim] = size;
  return shape;
}

// The back ends have no arithmetic in 8-bit floats.
at::Tensor widened(const at::Tensor& tensor) {
  return c10::isFloat8Type(tensor.scalar_type()) ? converted(tensor, at::kFloat) : tensor;
}

// The dtype in which the back ends leave a reduction of values of this one.
at::ScalarType computed_dtype(Reduction reduction, at::ScalarType dtype) {
  if (!c10::isIntegralType(dtype, true) || is_extreme(reduction) || picks_one(reduction)) {
    return dtype;
  }
  if (reduction == Reduction::kMean) {
    return at::kDouble;
  }
  return dtype == at::kUInt64 ? dtype : at::kLong;
}

void check_reducible(const at::Tensor& values, Reduction reduction, std::string_view name,
                     at::ScalarType dtype) {
  check_dtype(values, codec_of(values.scalar_type()).has_value(), "reduce");
  TORCH_CHECK_TYPE(reduction != Reduction::kMean || !c10::isIntegralType(dtype, true),
                   "the dtype of a mean must be floating-point or complex, but got ", dtype);
  TORCH_CHECK_TYPE(!is_extreme(reduction) || !values.is_complex(), "'", name,
                   "' needs values that have an order, but got ", values.scalar_type());
}

}  // namespace

Reduction reduction_named(std::string_view name) {
  using enum Reduction;
  constexpr std::pair<std::string_view, Reduction> kNames[] = {
      {"sum", kSum}, {"mean", kMean}, {"amin", kMin},    {"amax", kMax},
      {"min", kMin}, {"max", kMax},   {"first", kFirst}, {"last", kLast}};
  for (const auto& [known, reduction] : kNames) {
    if (known == name) {
      return reduction;
    }
  }
  C10_THROW_ERROR(ValueError, c10::str("reduce must be 'sum', 'mean', 'amin', 'amax', 'first' or "
                                       "'last', but got '",
                                       name, "'"));
}

std::tuple<at::Tensor, at::Tensor> reduce_kernel(const at::Tensor& values,
                                                 const at::Tensor& inverse, const at::Tensor& order,
                                                 const at::Tensor& offsets, std::string_view reduce,
                                                 i64 dim, bool return_ties,
                                                 std::optional<at::ScalarType> dtype) {
  const Reduction reduction = reduction_named(reduce);
  const at::ScalarType wanted = dtype.value_or(values.scalar_type());
  check_reducible(values, reduction, reduce, wanted);
  const Grouping grouping(inverse, order, offsets, values.device());
  TORCH_CHECK_VALUE(values.size(dim) == grouping.slices(), "values must have an entry for each of ",
                    grouping.slices(), " slices along dim ", dim, ", but have shape ",
                    values.sizes());
  dim = c10::maybe_wrap_dim(dim, values.dim());
  return on_device(values, nullptr, [&](const auto& device) {
    TensorContext context(values);
    at::Tensor read = picks_one(reduction) ? values : widened(values);
    const at::Tensor result = context.empty(with_size(values, dim, grouping.groups()),
                                            computed_dtype(reduction, read.scalar_type()));
    const bool tied = return_ties && is_extreme(reduction) && values.is_floating_point();
    const at::Tensor ties =
        tied ? context.empty(result.sizes(), at::kInt) : context.empty({0}, at::kInt);
    if (values.numel() == 0) {
      result.zero_();
      ties.zero_();
    } else if (result.numel() != 0) {
      reduce_groups(
          context, device,
          {reduction, grouping.members(), features_of(read, dim), result.mutable_data_ptr(),
           tied ? static_cast<u32*>(ties.mutable_data_ptr()) : nullptr});
    }
    return std::tuple(converted(result, wanted), ties);
  });
}

at::Tensor spread_kernel(const at::Tensor& gradient, const at::Tensor& inverse,
                         const at::Tensor& order, const at::Tensor& offsets,
                         std::string_view reduce, i64 dim, const std::optional<at::Tensor>& values,
                         const std::optional<at::Tensor>& result,
                         const std::optional<at::Tensor>& ties) {
  const Reduction reduction = reduction_named(reduce);
  check_reducible(gradient, reduction, reduce, gradient.scalar_type());
  const Grouping grouping(inverse, order, offsets, gradient.device());
  TORCH_CHECK_VALUE(
      gradient.size(dim) == grouping.groups() && !c10::isIntegralType(gradient.scalar_type(), true),
      "the gradient of reduce must have a float for each group");
  dim = c10::maybe_wrap_dim(dim, gradient.dim());
  const c10::DimVector shape = with_size(gradient, dim, grouping.slices());
  const auto saved = [&](const std::optional<at::Tensor>& tensor, at::IntArrayRef sizes,
                         at::ScalarType dtype) {
    TORCH_CHECK_VALUE(tensor && tensor->sizes() == sizes && tensor->scalar_type() == dtype &&
                          tensor->device() == gradient.device(),
                      "the gradient of an extreme needs the values, the result and the ties");
    return widened(*tensor);
  };
  return on_device(gradient, nullptr, [&](const auto& device) {
    TensorContext context(gradient);
    const at::ScalarType dtype = gradient.scalar_type();
    const at::Tensor whole = contiguous_copy(widened(gradient));
    const at::Tensor shares = context.empty(shape, whole.scalar_type());
    if (shares.numel() == 0 || whole.numel() == 0) {
      return converted(shares.zero_(), dtype);
    }
    const bool extreme = is_extreme(reduction);
    at::Tensor read = extreme ? saved(values, shape, dtype) : shares;
    const at::Tensor extremes =
        extreme ? contiguous_copy(saved(result, whole.sizes(), dtype)) : whole;
    const at::Tensor tied = extreme ? contiguous_copy(saved(ties, whole.sizes(), at::kInt)) : whole;
    spread_gradient(context, device,
                    {{reduction, grouping.members(), features_of(read, dim), extremes.data_ptr(),
                      static_cast<u32*>(tied.data_ptr())},
                     whole.const_data_ptr(),
                     shares.mutable_data_ptr()});
    return converted(shares, dtype);
  });
}

}  // namespace flaggems_cpp::aten
