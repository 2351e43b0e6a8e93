// Corrections to what stock returns for a call that was passed on.
#include "aten/stock_results.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/searchsorted.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <cmath>

#include "aten/memory.h"

namespace flaggems_cpp::aten {
namespace {

bool is_nan_at(const at::Tensor& values, i64 position) {
  return std::isnan(values[position].item<double>());
}

// Each NaN is a group of its own, at one of the two ends.
void put_nans_last(Triple& stocks, const at::Tensor& elements) {
  auto& [values, inverse, counts] = stocks;
  const at::Tensor positions = elements.isnan().nonzero().squeeze(1);
  const at::Tensor nans = elements.index_select(0, positions);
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
}

// Where zeros are many one comes early, so the search takes ever longer stretches.
void take_first_zero(const at::Tensor& values, const at::Tensor& elements) {
  const at::Tensor numbers =
      is_nan_at(values, -1) ? values.masked_select(values.eq(values)) : values;
  const i64 group = at::searchsorted(numbers, 0).item<i64>();
  if (group == numbers.numel() || numbers[group].item<double>() != 0) {
    return;
  }
  for (i64 begin = 0, end = 1 << 20; begin < elements.numel(); begin = end, end *= 8) {
    const at::Tensor stretch = elements.slice(0, begin, end);
    if (const at::Tensor zeros = stretch.eq(0).nonzero(); zeros.numel() != 0) {
      values[group].copy_(stretch[zeros[0].item<i64>()]);
      return;
    }
  }
}

}  // namespace

Triple without_spare_storage(Triple stocks) {
  const auto trim = [](const at::Tensor& output) {
    if (output.defined() && output.is_contiguous() && output.storage_offset() == 0 &&
        output.storage().unique()) {
      output.storage().set_nbytes(output.nbytes());
    }
  };
  std::apply([&](const auto&... outputs) { (trim(outputs), ...); }, stocks);
  return stocks;
}

Triple with_our_floats(Triple stocks, const at::Tensor& input) {
  const at::Tensor& values = std::get<0>(stocks);
  if (!input.is_floating_point() || input.numel() == 0) {
    return stocks;
  }
  const c10::impl::ExcludeDispatchKeyGuard no_casts(c10::autocast_dispatch_keyset);
  if (is_nan_at(values, 0) || is_nan_at(values, -1)) {
    put_nans_last(stocks, flattened(input));
  }
  // CUDA's sort is stable, and keeps the first of equal values unless it counts them.
  if (input.is_cpu() || std::get<2>(stocks).numel() != 0) {
    take_first_zero(values, flattened(input));
  }
  return stocks;
}

}  // namespace flaggems_cpp::aten
