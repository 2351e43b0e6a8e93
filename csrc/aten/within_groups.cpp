// The operators with a result for each slice: a softmax, its derivative, and running sums.
#include <ATen/OpMathType.h>
#include <ATen/ops/mul.h>

#include "aten/context.h"
#include "aten/devices.h"
#include "aten/grouping.h"

namespace flaggems_cpp::aten {
namespace {

// The unfinished totals of a reduction, with a last dim for their fields.
template <class Device>
at::Tensor totals_of(TensorContext& context, const Device& device, Reduction reduction,
                     const Grouping& grouping, at::Tensor values, i64 dim) {
  c10::DimVector shape = with_size(values, dim, grouping.groups());
  shape.push_back(reduction == Reduction::kSum ? 1 : 2);
  at::Tensor totals = context.empty(shape, at::toOpMathType(values.scalar_type()));
  reduce_groups(context, device,
                {.reduction = reduction,
                 .members = grouping.members(),
                 .values = features_of(values, dim),
                 .result = totals.mutable_data_ptr(),
                 .keeps_totals = true});
  return totals;
}

}  // namespace

at::Tensor softmax_kernel(const at::Tensor& values, const at::Tensor& inverse,
                          const at::Tensor& order, const at::Tensor& offsets, i64 dim, bool log) {
  const char* const name = log ? "log_softmax" : "softmax";
  check_supported(values, name);
  check_floats(values, name);
  const Grouping grouping(inverse, order, offsets, values.device());
  dim = grouping.check_slices("values", values, dim);
  return on_device(values, nullptr, [&](const auto& device) {
    TensorContext context(values);
    at::Tensor read = widened(values);
    const at::Tensor result = context.empty(values.sizes(), read.scalar_type());
    if (values.numel() == 0 || grouping.groups() == 0) {
      result.fill_(log ? -std::numeric_limits<double>::infinity() : 0);
      return converted(result, values.scalar_type());
    }
    const Features features = features_of(read, dim);
    const at::Tensor totals =
        totals_of(context, device, Reduction::kLogSumExp, grouping, read, dim);
    if (log) {
      totals.select(-1, 1).log_();
    }
    normalise_groups(context, device,
                     {log ? Formula::kLogSoftmax : Formula::kSoftmax, grouping.members(), features,
                      nullptr, totals.const_data_ptr(), result.mutable_data_ptr()});
    return converted(result, values.scalar_type());
  });
}

at::Tensor softmax_backward_kernel(const at::Tensor& gradient, const at::Tensor& result,
                                   const at::Tensor& inverse, const at::Tensor& order,
                                   const at::Tensor& offsets, i64 dim, bool log) {
  check_supported(result, "softmax");
  check_floats(result, "softmax");
  TORCH_CHECK_VALUE(gradient.sizes() == result.sizes() && gradient.dtype() == result.dtype() &&
                        gradient.device() == result.device(),
                    "the gradient of a softmax must have its shape, dtype and device");
  const Grouping grouping(inverse, order, offsets, result.device());
  dim = grouping.check_slices("values", result, dim);
  return on_device(result, nullptr, [&](const auto& device) {
    TensorContext context(result);
    at::Tensor read = widened(result);
    at::Tensor shares = context.empty(result.sizes(), read.scalar_type());
    if (result.numel() == 0 || grouping.groups() == 0) {
      return converted(shares.zero_(), result.scalar_type());
    }
    const at::Tensor added = !log ? at::mul_out(shares, widened(gradient), read)
                             : gradient.is_contiguous() ? widened(gradient)
                                                        : shares.copy_(gradient);
    const at::Tensor sums = totals_of(context, device, Reduction::kSum, grouping, added, dim);
    normalise_groups(context, device,
                     {log ? Formula::kLogSoftmaxBackward : Formula::kSoftmaxBackward,
                      grouping.members(), features_of(read, dim), added.const_data_ptr(),
                      sums.const_data_ptr(), shares.mutable_data_ptr()});
    return converted(shares, result.scalar_type());
  });
}

at::Tensor cumsum_kernel(const at::Tensor& values, const at::Tensor& inverse,
                         const at::Tensor& order, const at::Tensor& offsets, i64 dim) {
  check_supported(values, "cumsum");
  const Grouping grouping(inverse, order, offsets, values.device());
  dim = grouping.check_slices("values", values, dim);
  return on_device(values, nullptr, [&](const auto& device) {
    TensorContext context(values);
    at::Tensor read = widened(values);
    const at::Tensor sums = context.empty(values.sizes(), sum_dtype(read.scalar_type())).zero_();
    if (values.numel() != 0 && grouping.groups() != 0) {
      accumulate_groups(context, device,
                        {grouping.members(), features_of(read, dim), sums.mutable_data_ptr()});
    }
    return converted(sums, sum_dtype(values.scalar_type()));
  });
}

}  // namespace flaggems_cpp::aten
