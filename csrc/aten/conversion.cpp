// Converts between dtypes, and tells which values survive. It is an operator of its own because a
// compiler drops the rounding of a cast that it can fuse with the cast back.
#include <ATen/ops/view_as_complex.h>
#include <ATen/ops/view_as_real.h>
#include <ATen/ops/where.h>

#include "aten/devices.h"
#include "aten/grouping.h"
#include "aten/keys.h"

namespace flaggems_cpp::aten {
namespace {

// The integers of a dtype are those from -2^bits, or else from 0, to below 2^bits.
struct IntegerRange {
  bool is_signed;
  int bits;

  explicit IntegerRange(at::ScalarType dtype)
      : is_signed(c10::isSignedType(dtype)),
        bits(dtype == at::kBool ? 1 : 8 * static_cast<int>(c10::elementSize(dtype)) - is_signed) {}
};

TensorPair float_to_integer(const at::Tensor& input, at::ScalarType dtype) {
  const IntegerRange range(dtype);
  const double end = std::ldexp(1.0, range.bits);
  const at::Tensor wide = converted(input, at::kDouble);
  const at::Tensor fits = wide.eq(wide.trunc())
                              .logical_and_(wide.ge(range.is_signed ? -end : 0))
                              .logical_and_(wide.lt(end));
  return {converted(at::where(fits, wide, 0), dtype), fits};
}

TensorPair integer_to_integer(const at::Tensor& input, at::ScalarType dtype) {
  const IntegerRange range(dtype);
  const at::Tensor longs = converted(input, at::kLong);
  const i64 most = static_cast<i64>(low_mask(min(range.bits, 63)));
  // The upper half of uint64 has become negative, and no other dtype holds it.
  const bool has_negatives = range.is_signed && input.scalar_type() != at::kUInt64;
  return {converted(input, dtype),
          longs.ge(has_negatives ? -most - 1 : 0).logical_and_(longs.le(most))};
}

TensorPair convert_real(const at::Tensor& input, at::ScalarType dtype) {
  if (input.scalar_type() == dtype) {
    return {input.clone(), input.new_ones(input.sizes(), at::kBool)};
  }
  if (!c10::isFloatingType(dtype)) {
    return (input.is_floating_point() ? float_to_integer : integer_to_integer)(input, dtype);
  }
  const at::Tensor result = converted(input, dtype);
  if (input.is_floating_point()) {
    const at::Tensor before = converted(input, at::kDouble);
    const at::Tensor after = converted(result, at::kDouble);
    return {result, before.eq(after).logical_or_(before.isnan())};
  }
  const auto [back, fits] = float_to_integer(result, input.scalar_type());
  return {result, fits.logical_and_(converted(back, at::kLong).eq(converted(input, at::kLong)))};
}

}  // namespace

TensorPair convert_kernel(const at::Tensor& input, std::string_view dtype_name) {
  const at::ScalarType dtype = dtype_named(dtype_name);
  check_supported(input, "a lookup");
  TORCH_CHECK_TYPE(codec_of(dtype).has_value(), "a lookup cannot convert to ", dtype);
  const at::ScalarType part = c10::toRealValueType(dtype);
  const at::Tensor whole = contiguous_copy(input.detach());
  if (!input.is_complex()) {
    const auto [result, fits] = convert_real(whole, part);
    return {converted(result, dtype), fits};
  }
  const at::Tensor parts = at::view_as_real(whole);
  if (c10::isComplexType(dtype)) {
    const auto [result, fits] = convert_real(parts, part);
    return {at::view_as_complex(result), fits.all(-1)};
  }
  const auto [result, fits] = convert_real(contiguous_copy(parts.select(-1, 0)), dtype);
  return {result, fits.logical_and_(parts.select(-1, 1).eq(0))};
}

at::Tensor convert_checked_kernel(const at::Tensor& input, std::string_view dtype_name,
                                  std::string_view name) {
  return on_device(input, "Checking a conversion", [&](const auto& /*device*/) {
    const auto [result, fits] = convert_kernel(input, dtype_name);
    if (!fits.all().item<bool>()) {
      const i64 first = fits.view(-1).to(at::kByte).argmin().item<i64>();
      const c10::Scalar value = flattened(input)[first].item();
      const std::string text = value.isComplex()         ? c10::str(value.toComplexDouble())
                               : value.isFloatingPoint() ? c10::str(value.toDouble())
                               : input.scalar_type() == at::kUInt64 ? c10::str(value.toUInt64())
                                                                    : c10::str(value.toLong());
      C10_THROW_ERROR(ValueError, c10::str(name, " holds ", text, ", which torch.", dtype_name,
                                           " cannot hold"));
    }
    return result;
  });
}

}  // namespace flaggems_cpp::aten
