// Checks a reduction by group or its derivative, and runs it on the values' back end.
#include "aten/context.h"
#include "aten/devices.h"
#include "aten/grouping.h"

namespace flaggems_cpp::aten {
namespace {

// The dtype in which the back ends leave a reduction of values of this one.
at::ScalarType computed_dtype(Reduction reduction, at::ScalarType dtype) {
  if (is_position(reduction)) {
    return at::kLong;
  }
  if (reduction == Reduction::kMean && c10::isIntegralType(dtype, true)) {
    return at::kDouble;
  }
  return is_extreme(reduction) || picks_one(reduction) ? dtype : sum_dtype(dtype);
}

void check_reducible(const at::Tensor& values, Reduction reduction, std::string_view name,
                     at::ScalarType dtype) {
  check_supported(values, "reduce");
  TORCH_CHECK_TYPE(reduction != Reduction::kMean || !c10::isIntegralType(dtype, true),
                   "the dtype of a mean must be floating-point or complex, but got ", dtype);
  if (is_extreme(reduction) || is_position(reduction) || reduction == Reduction::kMedian) {
    check_ordered(values, name);
  } else if (is_centred(reduction) || reduction == Reduction::kLogSumExp) {
    check_floats(values, name);
  }
}

c10::Scalar result_of_none(Reduction reduction) {
  if (reduction == Reduction::kLogSumExp) {
    return -std::numeric_limits<double>::infinity();
  }
  return reduction == Reduction::kProduct ? 1 : is_position(reduction) ? -1 : 0;
}

// The values in a dtype in which the back ends can do the reduction.
at::Tensor readable(const at::Tensor& values, Reduction reduction) {
  if (reduction == Reduction::kProduct && values.scalar_type() == at::kComplexHalf) {
    return converted(values, at::kComplexFloat);
  }
  return picks_one(reduction) || is_position(reduction) ? values : widened(values);
}

// features_of() with each complex number as one column, which a product needs.
Features whole_numbers_of(at::Tensor& values, i64 dim) {
  values = contiguous_copy(values);
  Features features = features_of(values, dim);
  features.columns /= 2;
  features.batch_stride /= 2;
  features.row_stride = features.columns;
  return features;
}

}  // namespace

Reduction reduction_named(std::string_view name) {
  using enum Reduction;
  constexpr std::pair<std::string_view, Reduction> kNames[] = {
      {"sum", kSum},       {"add", kSum},       {"mean", kMean},     {"prod", kProduct},
      {"amin", kMin},      {"min", kMin},       {"amax", kMax},      {"max", kMax},
      {"argmin", kArgMin}, {"argmax", kArgMax}, {"first", kFirst},   {"last", kLast},
      {"var", kVariance},  {"std", kDeviation}, {"median", kMedian}, {"logsumexp", kLogSumExp}};
  for (const auto& [known, reduction] : kNames) {
    if (known == name) {
      return reduction;
    }
  }
  std::string all;
  for (const auto& [known, reduction] : kNames) {
    all += c10::str("'", known, "', ");
  }
  C10_THROW_ERROR(ValueError, c10::str("reduce must be one of ", all, "but got '", name, "'"));
}

TensorPair reduce_kernel(const at::Tensor& values, const at::Tensor& inverse,
                         const at::Tensor& order, const at::Tensor& offsets,
                         std::string_view reduce, i64 dim, bool return_ties,
                         std::optional<std::string_view> dtype, double correction) {
  const Reduction reduction = reduction_named(reduce);
  const at::ScalarType own = is_position(reduction) ? at::kLong : values.scalar_type();
  const at::ScalarType wanted = dtype ? dtype_named(*dtype) : own;
  check_reducible(values, reduction, reduce, wanted);
  const Grouping grouping(inverse, order, offsets, values.device());
  dim = grouping.check_slices("values", values, dim);
  TensorContext context(values);
  if (reduction == Reduction::kMedian) {
    const auto [medians, positions] = find_medians(values, grouping, dim);
    return {converted(medians, wanted), return_ties ? positions : context.empty({0}, at::kInt)};
  }
  return on_device(values, nullptr, [&](const auto& device) {
    at::Tensor read = readable(values, reduction);
    const at::Tensor result = context.empty(with_size(values, dim, grouping.groups()),
                                            computed_dtype(reduction, read.scalar_type()));
    const bool tied = return_ties && is_extreme(reduction) && values.is_floating_point();
    const at::Tensor ties =
        tied ? context.empty(result.sizes(), at::kInt) : context.empty({0}, at::kInt);
    if (values.numel() == 0) {
      result.fill_(result_of_none(reduction));
      ties.zero_();
    } else if (result.numel() != 0) {
      const bool complex = reduction == Reduction::kProduct && values.is_complex();
      Reducing job{reduction,
                   grouping.members(),
                   complex ? whole_numbers_of(read, dim) : features_of(read, dim),
                   result.mutable_data_ptr(),
                   tied ? static_cast<u32*>(ties.mutable_data_ptr()) : nullptr,
                   correction,
                   complex};
      if (is_centred(reduction)) {
        job.reduction = read.scalar_type() == at::kDouble ? Reduction::kMean : Reduction::kFirst;
        reduce_groups(context, device, job);
        job.reduction = reduction;
      }
      reduce_groups(context, device, job);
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
  const bool copies = reduction == Reduction::kSum;
  TORCH_CHECK_VALUE(
      copies || (is_pooling(reduction) && !c10::isIntegralType(gradient.scalar_type(), true)),
      "only floats are spread by '", reduce, "', and only if it is a pooling");
  TORCH_CHECK_VALUE(gradient.size(dim) == grouping.groups(),
                    "per_group must have an entry for each of ", grouping.groups(),
                    " groups along dim ", dim, ", but has shape ", gradient.sizes());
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
    const at::Tensor whole = contiguous_copy(copies ? gradient : widened(gradient));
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
