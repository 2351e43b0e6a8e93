// Checks a call of the unique family, and runs it on the input's back end.
#include "aten/unique.h"

#include "aten/devices.h"
#include "aten/memory.h"
#include "aten/slices.h"

namespace flaggems_cpp::aten {
namespace {

// No slices, so no groups, and all of a padded result is padding.
UniqueTensors unique_of_none(const at::Tensor& input, i64 dim, const UniqueOptions& options) {
  const i64 size = options.size.value_or(0);
  const c10::DeviceGuard guard(input.device());
  const TensorContext context(input);
  const auto filled = [&](bool wanted, at::IntArrayRef shape, i64 value) {
    return wanted ? context.empty(shape).fill_(value) : at::Tensor();
  };
  c10::DimVector shape(input.sizes());
  shape[dim] = size;
  const bool as_signed = input.scalar_type() == at::kUInt64;  // See repeated_bits().
  UniqueTensors result;
  result.values = context.empty(shape, input.scalar_type());
  (as_signed ? result.values.view(at::kLong) : result.values).fill_(options.fill);
  result.indices = filled(options.indices, {size}, -1);
  result.counts = filled(options.counts, {size}, 0);
  result.offsets = filled(options.members, {1}, 0);
  result.inverse = filled(options.inverse, {0}, 0);
  result.order = filled(options.members, {0}, 0);
  result.num_unique = filled(options.size.has_value(), {}, 0);
  return result;
}

template <class Device>
UniqueTensors attempt(const Device& device, const at::Tensor& input, i64 dim,
                      const UniqueOptions& options, bool lean) {
  const Slices slices = slices_of(input, dim, lean ? Access::kAny : Access::kSameShape);
  TensorContext context(input);
  UniqueTensors result;
  const auto allocate = [&](at::Tensor& tensor, bool wanted, at::IntArrayRef shape) -> i64* {
    if (!wanted) {
      return nullptr;
    }
    tensor = context.empty(shape);
    return static_cast<i64*>(tensor.mutable_data_ptr());
  };
  const Request request{
      .sorted = options.sorted,
      .equal_nan = options.equal_nan,
      .consecutive = options.consecutive,
      .indices = options.indices,
      .counts = options.counts,
      .may_decline = options.may_decline,
      .inverse = allocate(result.inverse, options.inverse, {input.size(dim)}),
      .order = allocate(result.order, options.members, {input.size(dim)}),
      .inner = slices.inner,
      .num_unique = allocate(result.num_unique, options.size.has_value(), {}),
      .size = options.size.value_or(0),
      .fill = repeated_bits(options.fill, input.scalar_type()),
  };
  context.expect_outputs(dim, request);
  static_cast<GroupTensors&>(result) =
      context.take_outputs(unique(context, device, slices.view, request, lean));
  return result;
}

// Fails at once if even the smallest possible result cannot be allocated. That is in doubt only if
// it is far larger than the input's memory, as with an expanded input or much padding.
void check_result_fits(const at::Tensor& input, i64 dim, const UniqueOptions& options) {
  constexpr double kSurelyFits = 64 << 20;
  const i64 groups = max<i64>(options.size.value_or(1), 1);
  const i64 slice_elements = input.numel() / input.size(dim);
  const double bytes =
      static_cast<double>(groups) *
      (static_cast<double>(slice_elements) * static_cast<double>(input.element_size()) + 16);
  if (bytes > kSurelyFits + 4 * static_cast<double>(input.storage().nbytes())) {
    const Request request{.indices = options.indices, .counts = options.counts};
    TensorContext context(input);
    context.expect_outputs(dim, request);
    context.allocate_outputs(groups);
  }
}

UniqueTensors unique_along(const at::Tensor& input, i64 dim, const UniqueOptions& options) {
  dim = check_slices(input, dim);
  check_options(input, options);
  if (input.size(dim) == 0) {
    return unique_of_none(input, dim, options);
  }
  return on_device(input, options.size ? nullptr : "unique", [&](const auto& device) {
    check_result_fits(input, dim, options);
    try {
      return attempt(device, input, dim, options, false);
    } catch (const c10::OutOfMemoryError&) {
      return attempt(device, input, dim, options, true);
    }
  });
}

// A repeated zero stands in for slices without elements.
UniqueTensors unique_of_hollow(const at::Tensor& input, i64 dim, const UniqueOptions& options) {
  UniqueTensors result = unique_along(input.new_zeros({1}).expand({input.size(dim)}), 0, options);
  c10::DimVector shape(input.sizes());
  shape[c10::maybe_wrap_dim(dim, input.dim())] = result.values.size(0);
  result.values = input.new_empty(shape);
  return result;
}

}  // namespace

void check_options(const at::Tensor& input, const UniqueOptions& options) {
  check_dtype(input, codec_of(input.scalar_type()).has_value(), "unique");
  TORCH_CHECK_VALUE(options.size.value_or(0) >= 0, "size must not be negative, but got ",
                    options.size.value_or(0));
}

UniqueTensors find_unique(const at::Tensor& input, std::optional<i64> dim,
                          const UniqueOptions& options) {
  if (dim) {
    return (has_hollow_slices(input, *dim) ? unique_of_hollow : unique_along)(input, *dim, options);
  }
  check_slice_count(input.numel());
  UniqueTensors result = unique_along(flattened(input), 0, options);
  if (options.inverse) {
    result.inverse.unsafeGetTensorImpl()->set_sizes_contiguous(input.sizes());
  }
  return result;
}

at::Tensor or_empty(at::Tensor tensor, const at::Tensor& input) {
  if (tensor.defined()) {
    return tensor;
  }
  const c10::DeviceGuard guard(input.device());
  return TensorContext(input).empty({0});
}

Triple as_triple(UniqueTensors found, const at::Tensor& input) {
  return {std::move(found.values), or_empty(std::move(found.inverse), input),
          or_empty(std::move(found.counts), input)};
}

Triple find_unique_dim(const at::Tensor& input, i64 dim, bool consecutive, bool inverse,
                       bool counts) {
  UniqueOptions options;
  options.consecutive = consecutive;
  options.inverse = inverse;
  options.counts = counts;
  return as_triple(unique_along(input, dim, options), input);
}

}  // namespace flaggems_cpp::aten
