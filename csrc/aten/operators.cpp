// The schemas and kernels of the flaggems_cpp:: operators.
#include "aten/operators.h"

#include <ATen/ops/isin.h>
#include <torch/library.h>

#include "aten/batches.h"
#include "aten/devices.h"
#include "aten/slices.h"

namespace flaggems_cpp::aten {

Triple unique_dim_kernel(const at::Tensor& input, i64 dim, bool /*sorted*/, bool return_inverse,
                         bool return_counts) {
  check_dtype(input, is_operator_dtype(input.scalar_type()), "unique_dim");
  return find_unique_dim(input, dim, false, return_inverse, return_counts);
}

Quadruple unique_kernel(const at::Tensor& input, std::optional<i64> dim, bool sorted,
                        bool equal_nan, bool return_index, bool return_inverse,
                        bool return_counts) {
  UniqueOptions options{.sorted = sorted,
                        .equal_nan = equal_nan,
                        .indices = return_index,
                        .inverse = return_inverse,
                        .counts = return_counts};
  UniqueTensors found = find_unique(input, dim, options);
  return {std::move(found.values), or_empty(std::move(found.indices), input),
          or_empty(std::move(found.inverse), input), or_empty(std::move(found.counts), input)};
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the dispatcher passes a SymInt by value.
Quintuple unique_padded_kernel(const at::Tensor& input, c10::SymInt size, std::optional<i64> dim,
                               bool sorted, bool equal_nan, const at::Scalar& fill_value,
                               i64 batch_dims) {
  const UniqueOptions options{.sorted = sorted,
                              .equal_nan = equal_nan,
                              .indices = true,
                              .inverse = true,
                              .counts = true,
                              .size = size.expect_int(),
                              .fill = fill_value};
  const UniqueTensors found = batch_dims == 0
                                  ? find_unique(input, dim, options)
                                  : find_unique_batched(input, batch_dims, dim, options);
  return {found.values, found.indices, found.inverse, found.counts, found.num_unique};
}

Quadruple group_by_kernel(const at::Tensor& input, i64 dim, bool sorted, bool equal_nan) {
  const UniqueTensors found = find_unique(
      input, dim, {.sorted = sorted, .equal_nan = equal_nan, .inverse = true, .members = true});
  return {found.values, found.inverse, found.order, found.offsets};
}

at::Tensor index_of_kernel(const at::Tensor& queries, const at::Tensor& table, i64 dim,
                           bool equal_nan) {
  check_slice_count(max(queries.size(dim), table.size(dim)));
  dim = c10::maybe_wrap_dim(dim, queries.dim());
  c10::DimVector shape(queries.sizes());
  shape[dim] = table.size(dim);
  TORCH_CHECK(queries.options().type_equal(table.options()) && queries.device() == table.device() &&
                  table.sizes() == at::IntArrayRef(shape),
              "queries and table must agree in dtype, device and slice shape");
  check_dtype(queries, codec_of(queries.scalar_type()).has_value(), "index_of");
  if (queries.numel() == 0 || table.numel() == 0) {
    // Slices without elements are all equal.
    return queries.new_full({queries.size(dim)}, table.size(dim) > 0 ? 0 : -1, at::kLong);
  }
  return on_device(queries, nullptr, [&](const auto& device) {
    TensorContext context(queries);
    at::Tensor positions = context.empty({queries.size(dim)});
    Slices sought = slices_of(queries, dim, Access::kWhole);
    Slices known = slices_of(table, dim, Access::kWhole);
    // Slices that repeat one element, however often, are equal if those are.
    if (sought.view.element_stride == 0 && known.view.element_stride == 0) {
      sought.view.length = known.view.length = 1;
    }
    index_of(context, device, sought.view, known.view, equal_nan,
             positions.mutable_data_ptr<i64>());
    return positions;
  });
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): likewise.
at::Tensor merge_groups_kernel(const at::Tensor& pairs, c10::SymInt num_items) {
  const i64 items = num_items.expect_int();
  TORCH_CHECK_VALUE(pairs.dim() == 2 && pairs.size(0) == 2,
                    "pairs must have shape (2, E), but got ", pairs.sizes());
  TORCH_CHECK_TYPE(c10::isIntegralType(pairs.scalar_type(), false),
                   "pairs must hold integers, but got ", pairs.scalar_type());
  TORCH_CHECK_VALUE(items >= 0 && items < kSliceLimit,
                    "num_items must be at least 0 and below 2^31, but got ", items);
  return on_device(pairs, "merge_groups", [&](const auto& device) {
    TensorContext context(pairs);
    at::Tensor labels = context.empty({items});
    // An expanded tensor repeats one pair, however often.
    const at::Tensor distinct = pairs.stride(1) == 0 ? pairs.slice(1, 0, 1) : pairs;
    const bool in_range = merge_groups(context, device, {slices_of(distinct, 0, Access::kAny).view},
                                       static_cast<u32>(items), labels.mutable_data_ptr<i64>());
    TORCH_CHECK_INDEX(in_range, "pairs holds an item that is out of range for num_items=", items);
    return labels;
  });
}

namespace {

// torch.isin under a name that compilers do not decompose. It runs whichever kernel is in force.
at::Tensor isin_kernel(const at::Tensor& elements, const at::Tensor& tests, bool assume_unique,
                       bool invert) {
  return at::isin(elements, tests, assume_unique, invert).contiguous();
}

void register_kernels(torch::Library& library) {
  library.impl("unique_dim", TORCH_FN(unique_dim_kernel));
  library.impl("_unique", TORCH_FN(unique_kernel));
  library.impl("_unique_padded", TORCH_FN(unique_padded_kernel));
  library.impl("_group_by", TORCH_FN(group_by_kernel));
  library.impl("_index_of", TORCH_FN(index_of_kernel));
  library.impl("_isin", TORCH_FN(isin_kernel));
  library.impl("_merge_groups", TORCH_FN(merge_groups_kernel));
}

}  // namespace

// Exported programs hold these schemas, so the private ones are as permanent as the public one.
TORCH_LIBRARY(flaggems_cpp, library) {
  using enum at::Tag;
  const std::vector never_waits{pt2_compliant_tag};
  const std::vector waits{pt2_compliant_tag, cudagraph_unsafe};
  const std::vector counts_groups{pt2_compliant_tag, cudagraph_unsafe, dynamic_output_shape};
  library.def(
      "unique_dim(Tensor self, int dim, bool sorted=True, bool return_inverse=False, "
      "bool return_counts=False) -> (Tensor, Tensor, Tensor)",
      counts_groups);
  library.def(
      "_unique(Tensor input, int? dim, bool sorted, bool equal_nan, bool return_index, "
      "bool return_inverse, bool return_counts) -> (Tensor, Tensor, Tensor, Tensor)",
      counts_groups);
  library.def(
      "_unique_padded(Tensor input, SymInt size, int? dim, bool sorted, bool equal_nan, "
      "Scalar fill_value, int batch_dims=0) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
      never_waits);
  library.def(
      "_group_by(Tensor input, int dim, bool sorted, bool equal_nan) "
      "-> (Tensor, Tensor, Tensor, Tensor)",
      counts_groups);
  library.def("_index_of(Tensor queries, Tensor table, int dim, bool equal_nan) -> Tensor",
              never_waits);
  library.def(
      "_isin(Tensor elements, Tensor test_elements, bool assume_unique, bool invert) -> Tensor",
      {pt2_compliant_tag, cudagraph_unsafe});
  library.def("_merge_groups(Tensor pairs, SymInt num_items) -> Tensor", waits);
}

TORCH_LIBRARY_IMPL(flaggems_cpp, CPU, library) {
  register_kernels(library);
}

TORCH_LIBRARY_IMPL(flaggems_cpp, CUDA, library) {
  register_kernels(library);
}

}  // namespace flaggems_cpp::aten
