// The override's rows for sums over repeated indices.
#include <ATen/ExpandUtils.h>
#include <ATen/ops/_sparse_coo_tensor_with_dims_and_tensors.h>

#include "aten/devices.h"
#include "aten/grouping.h"
#include "aten/override_table.h"

namespace flaggems_cpp::aten {
namespace {

bool holds_plain_floats(const at::Tensor& tensor) {
  const at::ScalarType dtype = tensor.scalar_type();
  return dtype == at::kFloat || dtype == at::kHalf || dtype == at::kBFloat16 ||
         dtype == at::kDouble;
}

bool is_index_for(const at::Tensor& index, const at::Tensor& tensor) {
  return (index.scalar_type() == at::kLong || index.scalar_type() == at::kInt) &&
         index.layout() == at::kStrided && index.device() == tensor.device();
}

// The index must be a vector.
IndexVector vector_of(const at::Tensor& index, i64 size) {
  return {index.const_data_ptr(), index.stride(0), size, index.scalar_type() == at::kLong};
}

void scatter_into(const at::Tensor& table, const Scattering& job) {
  on_device(table, nullptr, [&](const auto& device) {
    TensorContext context(table);
    scatter_rows(context, device, job);
  });
}

// Integer index tensors for neighbouring dims, which broadcast.
struct Subscript {
  i64 first_dim = 0;
  c10::SmallVector<at::Tensor, Subscripts::kMostDims> indices;
  c10::DimVector shape;

  static std::optional<Subscript> of(const at::Tensor& self, const OptionalTensors& given) {
    Subscript own;
    for (i64 dim = 0; dim < std::ssize(given); ++dim) {
      const std::optional<at::Tensor> index = given[dim];
      if (!index || !index->defined()) {
        own.first_dim += own.indices.empty() ? 1 : 0;
      } else if (dim != own.end_dim() || !is_index_for(*index, self) || self.is_alias_of(*index) ||
                 !own.broadcast_with(index->sizes())) {
        return std::nullopt;
      } else {
        own.indices.push_back(*index);
      }
    }
    const bool fits = std::ssize(given) <= self.dim() && !own.indices.empty() &&
                      own.indices.size() <= Subscripts::kMostDims;
    return fits ? std::optional(std::move(own)) : std::nullopt;
  }

  i64 end_dim() const { return first_dim + std::ssize(indices); }
  i64 rows_of(const at::Tensor& self) const {
    return c10::multiply_integers(self.sizes().slice(first_dim, indices.size()));
  }

  // The table's shape, with these sizes for the dims that are indexed.
  c10::DimVector replaced(const at::Tensor& self, at::IntArrayRef sizes) const {
    c10::DimVector all(self.sizes().slice(0, first_dim));
    all.append(sizes.begin(), sizes.end());
    all.append(self.sizes().begin() + end_dim(), self.sizes().end());
    return all;
  }

 private:
  bool broadcast_with(at::IntArrayRef sizes) {
    if (!at::are_expandable(shape, sizes)) {
      return false;
    }
    shape = at::infer_size_dimvector(shape, sizes);
    return true;
  }
};

// On the CPU stock converts float16 by an instruction, where we take several.
bool converts_slowly(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.scalar_type() == at::kHalf;
}

// On the CPU stock goes element by element, but shares those out among its threads. Each of ours
// reads all the indices, which costs more where rows are short.
bool has_short_rows(const at::Tensor& self, i64 row_elements) {
  return self.is_cpu() && row_elements < max(8, cpu_device().threads / 2);
}

// For an embedding on the CPU we save some 40 ns an index. Stock clears the table and adds long
// rows as fast as we do, so those must not take most of the time.
bool gains_by_index(const at::Tensor& gradient, i64 indices, i64 rows) {
  constexpr i64 kFewestIndices = 64;
  constexpr i64 kMostBytesPerIndex = 3072;
  return indices >= kFewestIndices &&
         bytes_of({indices + rows, gradient.size(-1)}, gradient.scalar_type()) <=
             static_cast<double>(kMostBytesPerIndex * indices);
}

// Groups a sparse tensor's entries by where they would lie in a dense one. Returns nothing if that
// has too many positions, or an index is outside it.
UniqueTensors group_by_position(const at::Tensor& indices, at::IntArrayRef sizes) {
  const double positions = bytes_of(sizes, at::kByte);
  if (sizes.size() > Subscripts::kMostDims || positions >= kSliceLimit) {
    return {};
  }
  Subscripts job{.dims = static_cast<int>(sizes.size()),
                 .count = static_cast<u32>(indices.size(1)),
                 .indexing = Subscripts::Indexing::kWithPadding,
                 .padding = -1,
                 .rows = static_cast<u32>(positions)};
  for (int k = 0; k < job.dims; ++k) {
    job.indices[k] = {indices.const_data_ptr<i64>() + k * indices.stride(0), indices.stride(1),
                      sizes[k], true};
  }
  return on_device(indices, "coalesce", [&](const auto& device) {
    TensorContext context(indices);
    UniqueTensors found;
    found.order = context.empty({job.count});
    const Request request{.order = found.order.mutable_data_ptr<i64>()};
    context.expect_outputs(1, request);
    const u32 groups = group_by_row(context, device, job, request.order);
    if (groups == 0) {
      return UniqueTensors{};
    }
    static_cast<GroupTensors&>(found) = context.take_outputs(groups);
    return found;
  });
}

at::Tensor sums_of(at::Tensor values, const at::Tensor& order, const at::Tensor& offsets) {
  const Members members{nullptr, order.const_data_ptr<i64>(), offsets.const_data_ptr<i64>(),
                        static_cast<u32>(order.numel()), static_cast<u32>(offsets.numel() - 1)};
  return on_device(order, nullptr, [&](const auto& device) {
    TensorContext context(order);
    at::Tensor sums = context.empty(with_size(values, 0, members.groups), values.scalar_type());
    if (sums.numel() != 0) {
      reduce_groups(context, device,
                    {Reduction::kSum, members, features_of(values, 0), sums.mutable_data_ptr()});
    }
    return sums;
  });
}

}  // namespace

bool IndexPut::serves(const at::Tensor& self, const OptionalTensors& indices,
                      const at::Tensor& values, bool accumulate, bool /*unsafe*/) {
  if (!accumulate || !holds_plain_floats(self) || !self.is_contiguous() || self.numel() == 0 ||
      values.dtype() != self.dtype() || values.device() != self.device() ||
      values.layout() != at::kStrided || self.is_alias_of(values)) {
    return false;
  }
  const std::optional<Subscript> subscript = Subscript::of(self, indices);
  if (!subscript) {
    return false;
  }
  const i64 rows = subscript->rows_of(self);
  const double count = bytes_of(subscript->shape, at::kByte);
  const i64 row_elements = self.numel() / rows;
  return count > 0 && count < kSliceLimit && rows < kSliceLimit &&
         at::is_expandable_to(values.sizes(), subscript->replaced(self, subscript->shape)) &&
         !has_short_rows(self, row_elements) && !converts_slowly(self);
}

at::Tensor IndexPut::run(const at::Tensor& self, const OptionalTensors& indices,
                         const at::Tensor& values, bool /*accumulate*/, bool unsafe) {
  Subscript subscript = Subscript::of(self, indices).value();  // NOLINT(*-optional-access)
  const i64 count = c10::multiply_integers(subscript.shape);
  at::Tensor added = reshaped(values.expand(subscript.replaced(self, subscript.shape)),
                              subscript.replaced(self, count));
  // Where stock is told that the indices have been checked, on CUDA it takes their remainders.
  Subscripts where{.dims = static_cast<int>(subscript.indices.size()),
                   .count = static_cast<u32>(count),
                   .indexing = unsafe && self.is_cuda() ? Subscripts::Indexing::kModulo
                                                        : Subscripts::Indexing::kFromEitherEnd,
                   .rows = static_cast<u32>(subscript.rows_of(self))};
  for (int k = 0; k < where.dims; ++k) {
    at::Tensor& index = subscript.indices[k];
    index = flattened(index.sizes() == subscript.shape ? index : index.expand(subscript.shape));
    where.indices[k] = vector_of(index, self.size(subscript.first_dim + k));
  }
  scatter_into(self,
               {where, false, features_of(added, subscript.first_dim), self.mutable_data_ptr()});
  return self;
}

bool EmbeddingBackward::serves(const at::Tensor& gradient, const at::Tensor& indices,
                               const c10::SymInt& weights, const c10::SymInt& /*padding*/,
                               bool averages) {
  // Up to this many indices, stock has a single kernel.
  constexpr i64 kFewIndices = 3072;
  const i64 rows = weights.maybe_as_int().value_or(0);
  const i64 count = indices.numel();
  return holds_plain_floats(gradient) && is_index_for(indices, gradient) && gradient.dim() > 0 &&
         gradient.numel() != 0 && gradient.numel() / gradient.size(-1) == count &&
         count < kSliceLimit && rows > 0 && rows < kSliceLimit && !converts_slowly(gradient) &&
         (gradient.is_cpu() ? gains_by_index(gradient, count, rows)
                            : averages || count > kFewIndices);
}

at::Tensor EmbeddingBackward::run(const at::Tensor& gradient, const at::Tensor& indices,
                                  const c10::SymInt& weights, const c10::SymInt& padding,
                                  bool averages) {
  const i64 rows = weights.expect_int();
  const at::Tensor flat = flattened(indices);
  at::Tensor added = reshaped(gradient, {flat.numel(), gradient.size(-1)});
  at::Tensor table = TensorContext(gradient).empty({rows, added.size(1)}, added.scalar_type());
  table.zero_();
  const Subscripts where{.indices = {vector_of(flat, rows)},
                         .dims = 1,
                         .count = static_cast<u32>(flat.numel()),
                         .indexing = Subscripts::Indexing::kWithPadding,
                         .padding = padding.expect_int(),
                         .rows = static_cast<u32>(rows)};
  scatter_into(table, {where, averages, features_of(added, 0), table.mutable_data_ptr()});
  return table;
}

bool Coalesce::serves(const at::Tensor& self) {
  constexpr i64 kFewEntries = 1024;
  const i64 entries = self._nnz();
  return holds_plain_floats(self) && !self.is_coalesced() && self.sparse_dim() > 0 &&
         entries >= (self.is_cpu() ? kFewEntries : 2) && entries < kSliceLimit;
}

at::Tensor Coalesce::run(const at::Tensor& self) {
  const at::Tensor indices = self._indices();
  const at::Tensor values = self._values();
  UniqueTensors found = group_by_position(indices, self.sizes().slice(0, self.sparse_dim()));
  if (!found.values.defined()) {
    found = find_unique(indices, 1, {.inverse = indices.is_cpu(), .members = true});
    found.inverse.reset();
  }
  const at::Tensor sums = sums_of(values, found.order, found.offsets);
  return at::_sparse_coo_tensor_with_dims_and_tensors(
      self.sparse_dim(), self.dense_dim(), self.sizes(), found.values, sums, self.options(), true);
}

}  // namespace flaggems_cpp::aten
