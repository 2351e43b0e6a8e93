// Checks a batched call, lays its slices out in rows, and runs it on the input's back end.
#include "aten/batches.h"

#include "aten/devices.h"
#include "aten/memory.h"
#include "aten/slices.h"

namespace flaggems_cpp::aten {
namespace {

// From this many slices on, the strategies for a single batch beat sorting all batches together.
i64 long_batch(const at::Tensor& input) {
  return input.is_cpu() ? 1 << 14 : 1 << 20;
}

// `rows` is (batches, slices, elements), here and below.
UniqueTensors allocate_outputs(const at::Tensor& rows, i64 size) {
  const TensorContext context(rows);
  const i64 batches = rows.size(0);
  UniqueTensors result;
  result.values = context.empty({batches, size, rows.size(2)}, rows.scalar_type());
  result.indices = context.empty({batches, size});
  result.counts = context.empty({batches, size});
  result.inverse = context.empty({batches, rows.size(1)});
  result.num_unique = context.empty({batches});
  return result;
}

// Writes the results of `batches` of them that are alike, from the first one's input.
void solve_alone(const at::Tensor& rows, const UniqueOptions& options, i64 first, i64 batches,
                 const UniqueTensors& result) {
  const UniqueTensors own = find_unique(rows[first], 0, options);
  result.values.narrow(0, first, batches).copy_(own.values);
  result.indices.narrow(0, first, batches).copy_(own.indices);
  result.counts.narrow(0, first, batches).copy_(own.counts);
  result.inverse.narrow(0, first, batches).copy_(own.inverse);
  result.num_unique.narrow(0, first, batches).copy_(own.num_unique);
}

void solve_together(const at::Tensor& slices, const UniqueOptions& options,
                    const UniqueTensors& result) {
  const SliceView view = slices_of(slices, 0, Access::kAny).view;
  at::Tensor labels;
  if (view.slice_bytes() > Batches::kKeyBytes) {
    labels = find_unique(slices, 0,
                         {.equal_nan = options.equal_nan, .inverse = true, .size = slices.size(0)})
                 .inverse;
  }
  const Batches job{.slices = view,
                    .labels = labels.defined() ? labels.const_data_ptr<i64>() : nullptr,
                    .count = static_cast<u32>(result.inverse.size(0)),
                    .length = static_cast<u32>(result.inverse.size(1)),
                    .sorted = options.sorted,
                    .equal_nan = options.equal_nan,
                    .size = result.counts.size(1),
                    .fill = repeated_bits(options.fill, slices.scalar_type()),
                    .values = static_cast<char*>(result.values.mutable_data_ptr()),
                    .indices = result.indices.mutable_data_ptr<i64>(),
                    .inverse = result.inverse.mutable_data_ptr<i64>(),
                    .counts = result.counts.mutable_data_ptr<i64>(),
                    .num_unique = result.num_unique.mutable_data_ptr<i64>()};
  on_device(slices, nullptr, [&](const auto& device) {
    TensorContext context(slices);
    unique_batches(context, device, job);
  });
}

UniqueTensors solve(const at::Tensor& input, i64 batches, i64 length, i64 elements,
                    const UniqueOptions& options) {
  const c10::DeviceGuard guard(input.device());
  const at::Tensor rows = reshaped(input, {batches, length, elements});
  UniqueTensors result = allocate_outputs(rows, options.size.value_or(0));
  if (batches == 0) {
    return result;
  }
  if (rows.numel() == 0) {
    solve_alone(rows, options, 0, batches, result);
  } else if (length >= long_batch(input)) {
    for (i64 batch = 0; batch < batches; ++batch) {
      solve_alone(rows, options, batch, 1, result);
    }
  } else {
    check_slice_count(batches * length);
    solve_together(contiguous_copy(rows).view({-1, elements}), options, result);
  }
  return result;
}

}  // namespace

UniqueTensors find_unique_batched(const at::Tensor& input, i64 batch_dims, std::optional<i64> dim,
                                  const UniqueOptions& options) {
  check_options(input, options);
  TORCH_CHECK_VALUE(batch_dims >= 0 && batch_dims <= input.dim(), "batch_dims must be from 0 to ",
                    input.dim(), ", the input's number of dims, but got ", batch_dims);
  const i64 along = dim ? c10::maybe_wrap_dim(*dim, input.dim()) : batch_dims;
  TORCH_CHECK_VALUE(along >= batch_dims, "dim must lie past the ", batch_dims,
                    " batch dims, but got ", dim.value_or(0));
  const at::Tensor moved = along == batch_dims ? input : input.movedim(along, batch_dims);
  const at::IntArrayRef batch_shape = moved.sizes().slice(0, batch_dims);
  const at::IntArrayRef inverse_shape =
      dim ? moved.sizes().slice(0, batch_dims + 1) : moved.sizes();
  const at::IntArrayRef slice_shape = moved.sizes().slice(inverse_shape.size());
  UniqueTensors result = solve(moved, c10::multiply_integers(batch_shape),
                               c10::multiply_integers(inverse_shape.slice(batch_dims)),
                               c10::multiply_integers(slice_shape), options);

  const auto reshape = [](const at::Tensor& output, at::IntArrayRef sizes) {
    output.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  };
  reshape(result.inverse, inverse_shape);
  reshape(result.num_unique, batch_shape);
  c10::DimVector shape(batch_shape);
  shape.push_back(options.size.value_or(0));
  reshape(result.indices, shape);
  reshape(result.counts, shape);
  shape.append(slice_shape.begin(), slice_shape.end());
  reshape(result.values, shape);
  if (along != batch_dims) {
    result.values = contiguous_copy(result.values.movedim(batch_dims, along));
  }
  return result;
}

}  // namespace flaggems_cpp::aten
