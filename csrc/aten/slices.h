// Checks a tensor and describes its slices to a back end.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "core/slice_view.h"

namespace flaggems_cpp::aten {

// The codec of a dtype, or of one part of a complex dtype.
std::optional<Codec> codec_of(at::ScalarType dtype);

// Operators take a dtype by its name in torch, since AOTInductor hands a ScalarType on as another.
at::ScalarType dtype_named(std::string_view name);

// True for the dtypes that stock unique_dim takes.
bool is_operator_dtype(at::ScalarType dtype);

// Both raise stock's errors. The first returns the wrapped dim, and enforces the limit on slices.
i64 check_slices(const at::Tensor& input, i64 dim);
void check_dtype(const at::Tensor& input, bool supported, const char* operation);

void check_slice_count(i64 slices);

// True if the slices have no elements, which stock refuses. Raises for a bad dim.
bool has_hollow_slices(const at::Tensor& input, i64 dim);

// What a copy of a tensor should be good for.
enum class Access : u8 {
  kAny,        // Copy only what no view can describe.
  kSameShape,  // Gathering into a contiguous tensor with the slices along the same dim.
  kWhole,      // Reading whole slices in any order.
};

struct Slices {
  at::Tensor storage;  // The input, or a copy of it.
  SliceView view;
  i64 inner;  // Elements in the dims after the selected one.
};

// Requires a tensor with elements, a supported dtype and a wrapped dim.
Slices slices_of(const at::Tensor& input, i64 dim, Access access);

// The same with each element as a slice, of which there must be fewer than the limit.
Slices elements_of(const at::Tensor& input);

// A value as the bits of a dtype, repeated.
Chunk repeated_bits(const at::Scalar& value, at::ScalarType dtype);

}  // namespace flaggems_cpp::aten
