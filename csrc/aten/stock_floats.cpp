// Moves the NaNs of stock's flat unique to where ours has them.
#include "aten/stock_floats.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "aten/memory.h"

namespace flaggems_cpp::aten {
namespace {

bool ends_in_nan(const at::Tensor& values) {
  const i64 step = max<i64>(values.numel() - 1, 1);
  return values.slice(0, 0, values.numel(), step).cpu().isnan().any().item<bool>();
}

}  // namespace

Triple with_our_float_order(Triple stocks, const at::Tensor& input) {
  auto& [values, inverse, counts] = stocks;
  if (!input.is_floating_point() || input.numel() == 0 || !ends_in_nan(values)) {
    return stocks;
  }
  const c10::impl::ExcludeDispatchKeyGuard no_casts(c10::autocast_dispatch_keyset);
  const at::Tensor elements = flattened(input);
  const at::Tensor positions = elements.isnan().nonzero().squeeze(1);
  const at::Tensor nans = elements.index_select(0, positions);
  // Each NaN is a group of its own, so only the groups at the two ends can be theirs.
  const i64 numbers = values.numel() - nans.numel();
  const i64 leading = values.narrow(0, 0, nans.numel()).isnan().cumprod(0).sum().item<i64>();
  if (leading == 0) {
    values.narrow(0, numbers, nans.numel()).copy_(nans);
  } else {
    values = at::cat({values.narrow(0, leading, numbers), nans});
    counts = counts.numel() != 0 ? counts.roll(-leading) : counts;
  }
  if (inverse.numel() != 0) {
    inverse = contiguous_copy(inverse);
    inverse.view(-1).sub_(leading).index_copy_(
        0, positions, at::arange(numbers, values.numel(), positions.options()));
  }
  return stocks;
}

}  // namespace flaggems_cpp::aten
