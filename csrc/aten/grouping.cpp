// Makes groupings from ids and from offsets, and ranks their members.
#include "aten/grouping.h"

#include <ATen/TensorUtils.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/view_as_real.h>

#include "aten/context.h"
#include "aten/devices.h"

namespace flaggems_cpp::aten {
namespace {

void check_integers(const char* name, const at::Tensor& tensor) {
  TORCH_CHECK_TYPE(c10::isIntegralType(tensor.scalar_type(), false), name,
                   " must hold integers, but got ", tensor.scalar_type());
}

void check_count(const char* name, i64 count) {
  TORCH_CHECK_VALUE(count >= 0 && count < kSliceLimit, name,
                    " must be at least 0 and below 2^31, but got ", count);
}

[[noreturn]] void refuse_ids(const at::Tensor& ids, i64 groups) {
  const at::Tensor longs = converted(ids, at::kLong);
  const i64 largest = longs.max().item<i64>();
  // Otherwise it is a uint64 in the upper half.
  const u64 id = largest >= groups ? largest : longs.min().item<i64>();
  C10_THROW_ERROR(IndexError,
                  c10::str("ids holds ", id, ", which is out of range for num_groups=", groups));
}

void check_ascending(const at::Tensor& offsets, i64 members) {
  const at::Tensor padded = at::constant_pad_nd(offsets, {1, 1});
  padded[-1].fill_(members);
  const at::Tensor falls = padded.slice(0, 1).lt(padded.slice(0, 0, -1)).nonzero();
  if (falls.numel() != 0) {
    const i64 at = min(falls[0].item<i64>(), offsets.numel() - 1);
    C10_THROW_ERROR(ValueError,
                    c10::str("offsets must not fall, and must lie between 0 and num_members=",
                             members, ", but offsets[", at, "] is ", offsets[at].item<i64>()));
  }
}

at::Tensor places_in(const Grouping& grouping, const at::Tensor& like, bool ranks) {
  return on_device(like, nullptr, [&](const auto& device) {
    TensorContext context(like);
    at::Tensor places = context.empty({grouping.slices()});
    if (grouping.slices() == 0 || grouping.groups() == 0) {
      return places.fill_(-1);
    }
    place_members(context, device, {grouping.members(), ranks, places.mutable_data_ptr<i64>()});
    return places;
  });
}

}  // namespace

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

GroupByTensors group_by_ids(const at::Tensor& ids, i64 groups, bool checked) {
  check_integers("ids", ids);
  check_count("num_groups", groups);
  check_slice_count(ids.numel());
  return on_device(ids, checked ? "from_ids with check=True" : nullptr, [&](const auto& device) {
    TensorContext context(ids);
    GroupByTensors made{context.empty({groups}), context.empty(ids.sizes()),
                        context.empty({ids.numel()}), context.empty({groups + 1})};
    auto [numbers, inverse, order, offsets] = made;
    if (ids.numel() == 0) {
      at::arange_out(numbers, groups);
      offsets.zero_();
      return made;
    }
    at::Tensor flat = flattened(ids);
    if (!group_ids(context, device,
                   {features_of(flat, 0), static_cast<u32>(ids.numel()), static_cast<u32>(groups),
                    checked, numbers.mutable_data_ptr<i64>(), inverse.mutable_data_ptr<i64>(),
                    order.mutable_data_ptr<i64>(), offsets.mutable_data_ptr<i64>()})) {
      refuse_ids(flat, groups);
    }
    return made;
  });
}

GroupByTensors group_by_offsets(const at::Tensor& offsets, i64 members, bool checked) {
  check_integers("offsets", offsets);
  check_count("num_members", members);
  TORCH_CHECK_VALUE(offsets.dim() == 1 && offsets.numel() > 0,
                    "offsets must be a vector with an entry more than there are groups, but has "
                    "shape ",
                    offsets.sizes());
  check_slice_count(offsets.numel() - 1);
  const at::Tensor longs = converted(offsets, at::kLong);
  if (checked) {
    on_device(offsets, "from_offsets with check=True",
              [&](const auto& /*device*/) { check_ascending(longs, members); });
  }
  const TensorContext context(offsets);
  at::Tensor order = context.empty({members});
  at::arange_out(order, members);
  const at::Tensor bounds = longs.clamp(0, members).contiguous();
  return {at::arange(bounds.numel() - 1, bounds.options()),
          places_in({order, order, bounds, offsets.device()}, offsets, false), order, bounds};
}

at::Tensor ranks_kernel(const at::Tensor& inverse, const at::Tensor& order,
                        const at::Tensor& offsets) {
  return places_in({inverse, order, offsets, order.device()}, order, true);
}

}  // namespace flaggems_cpp::aten
