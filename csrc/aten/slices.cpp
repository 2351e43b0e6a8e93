// From tensors to slice views.
#include "aten/slices.h"

#include <ATen/ops/scalar_tensor.h>

#include "aten/memory.h"

namespace flaggems_cpp::aten {
namespace {

// Up to this length, a slice read against the grain still stays in cache between its elements.
constexpr i64 kShortSliceBytes = 64;

// The view of a tensor in place, if one stride leads through all the elements of a slice.
std::optional<SliceView> view_of(const at::Tensor& input, i64 dim, Codec codec) {
  const i64 item = input.element_size();
  i64 length = item / codec.width;
  i64 stride = codec.width;
  for (i64 d = input.dim() - 1; d >= 0; --d) {
    if (d == dim || input.size(d) == 1) {
      continue;
    }
    if (length == 1) {
      stride = input.stride(d) * item;
    } else if (input.stride(d) * item != stride * length) {
      return std::nullopt;
    }
    length *= input.size(d);
  }
  return SliceView::of(input.const_data_ptr(), input.size(dim), length, input.stride(dim) * item,
                       stride, codec);
}

}  // namespace

std::optional<Codec> codec_of(at::ScalarType dtype) {
  const at::ScalarType part = c10::toRealValueType(dtype);
  const int width = static_cast<int>(c10::elementSize(part));
  switch (part) {
    case at::kBool:
      return Codec{width, Kind::kBool, 0};
    case at::kByte:
    case at::kUInt16:
    case at::kUInt32:
    case at::kUInt64:
      return Codec{width, Kind::kUnsigned, 0};
    case at::kChar:
    case at::kShort:
    case at::kInt:
    case at::kLong:
      return Codec{width, Kind::kSigned, 0};
    case at::kFloat8_e4m3fn:
      return Codec{width, Kind::kFloat, 0x7e};
    case at::kFloat8_e5m2:
      return Codec{width, Kind::kFloat, 0x7c};
    case at::kHalf:
      return Codec{width, Kind::kFloat, 0x7c00};
    case at::kBFloat16:
      return Codec{width, Kind::kFloat, 0x7f80};
    case at::kFloat:
      return Codec{width, Kind::kFloat, 0x7f80'0000};
    case at::kDouble:
      return Codec{width, Kind::kFloat, 0x7ff0'0000'0000'0000};
    default:
      return std::nullopt;
  }
}

at::ScalarType dtype_named(std::string_view name) {
  const auto found = c10::getStringToDtypeMap().find(std::string(name));
  TORCH_CHECK_TYPE(found != c10::getStringToDtypeMap().end(), "there is no dtype '", name, "'");
  return found->second;
}

bool is_operator_dtype(at::ScalarType dtype) {
  return codec_of(dtype) && !c10::isComplexType(dtype) && !c10::isFloat8Type(dtype);
}

void check_dtype(const at::Tensor& input, bool supported, const char* operation) {
  TORCH_CHECK_NOT_IMPLEMENTED(supported, '"', operation, "\" not implemented for '",
                              c10::toString(input.scalar_type()), "'");
}

void check_slice_count(i64 slices) {
  TORCH_CHECK(slices < kSliceLimit, "flaggems_cpp handles fewer than 2^31 (", kSliceLimit,
              ") slices, but got ", slices);
}

bool has_hollow_slices(const at::Tensor& input, i64 dim) {
  return std::ranges::count(input.sizes(), 0) > (input.size(dim) == 0 ? 1 : 0);
}

i64 check_slices(const at::Tensor& input, i64 dim) {
  const i64 slices = input.size(dim);
  const auto empty_dims = std::count(input.sizes().begin(), input.sizes().end(), 0);
  // The override promises stock's texts.
  TORCH_CHECK(slices != 0 || empty_dims == 1,
              "Number of zero sized dimensions is more than one, so unique cannot be applied ");
  TORCH_CHECK(
      slices == 0 || empty_dims == 0,
      "There are 0 sized dimensions, and they aren't selected, so unique cannot be applied");
  check_slice_count(slices);
  return dim < 0 ? dim + input.dim() : dim;
}

Slices slices_of(const at::Tensor& input, i64 dim, Access access) {
  const Codec codec = codec_of(input.scalar_type()).value();  // NOLINT(*-unchecked-optional-access)
  const i64 inner =
      c10::multiply_integers(input.sizes().slice(dim + 1)) * input.element_size() / codec.width;
  bool by_columns = access != Access::kWhole && inner == 1;
  if (const std::optional<SliceView> view = view_of(input, dim, codec)) {
    const bool expanded = view->slice_stride == 0 || view->element_stride == 0;
    // Dense slices are gathered into columns as fast as they would be copied, and a CPU reads those
    // whose elements lie close together faster.
    const bool close = input.is_cpu() ? view->element_stride <= kChunkBytes : view->dense();
    if (access == Access::kAny || expanded || close || view->slice_bytes() <= kShortSliceBytes ||
        view->column_major() == by_columns) {
      return {input, *view, inner};
    }
    by_columns = false;
  }
  at::Tensor copy = contiguous_copy(by_columns ? input : input.movedim(dim, 0));
  // NOLINTNEXTLINE(*-unchecked-optional-access): both layouts have a single stride.
  const SliceView view = view_of(copy, by_columns ? dim : 0, codec).value();
  return {std::move(copy), view, inner};
}

Slices elements_of(const at::Tensor& input) {
  return slices_of(flattened(input), 0, Access::kAny);
}

Chunk repeated_bits(const at::Scalar& value, at::ScalarType dtype) {
  Chunk bits{};
  if (value.isIntegral(true) && value.toLong() == 0) {
    return bits;
  }
  // The upper half of uint64 arrives as negative numbers, since a schema's integers are signed.
  const at::Tensor element = at::scalar_tensor(value, dtype == at::kUInt64 ? at::kLong : dtype);
  for (i64 byte = 0; byte < kChunkBytes; byte += element.element_size()) {
    std::memcpy(reinterpret_cast<char*>(&bits) + byte, element.const_data_ptr(),
                element.element_size());
  }
  return bits;
}

}  // namespace flaggems_cpp::aten
