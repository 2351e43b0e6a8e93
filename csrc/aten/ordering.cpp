// The operators that sort within each group: a new order, the best few, and the median.
#include "aten/context.h"
#include "aten/devices.h"
#include "aten/grouping.h"

namespace flaggems_cpp::aten {
namespace {

void check_scores(const at::Tensor& scores, const Grouping& grouping, const char* name) {
  check_supported(scores, name);
  check_ordered(scores, name);
  TORCH_CHECK_VALUE(scores.dim() == 1 && scores.numel() == grouping.slices(),
                    "scores must be one number for each of ", grouping.slices(),
                    " slices, but have shape ", scores.sizes());
}

// The picks' scores and positions. `job` lacks its arrays.
TensorPair pick_members(Ordering job, const at::Tensor& scores, i64 dim, at::IntArrayRef shape) {
  return on_device(scores, nullptr, [&](const auto& device) {
    TensorContext context(scores);
    const at::Tensor picked = context.empty(shape, scores.scalar_type());
    const at::Tensor positions = context.empty(shape);
    if (scores.numel() == 0 || positions.numel() == 0) {
      return TensorPair(picked.zero_(), positions.fill_(-1));
    }
    at::Tensor read = scores;
    job.scores = features_of(read, dim);
    job.chosen = positions.mutable_data_ptr<i64>();
    job.chosen_scores = picked.mutable_data_ptr();
    order_groups(context, device, job);
    return TensorPair(picked, positions);
  });
}

}  // namespace

TensorPair find_medians(const at::Tensor& values, const Grouping& grouping, i64 dim) {
  return pick_members(
      {.wanted = Ordering::Wanted::kMedian, .members = grouping.members(), .picks = 1}, values, dim,
      with_size(values, dim, grouping.groups()));
}

// NOLINTBEGIN(performance-unnecessary-value-param): the dispatcher passes a SymInt by value.
TensorPair topk_kernel(const at::Tensor& scores, const at::Tensor& inverse, const at::Tensor& order,
                       const at::Tensor& offsets, c10::SymInt k, bool largest) {
  const Grouping grouping(inverse, order, offsets, scores.device());
  check_scores(scores, grouping, "topk");
  const i64 picks = k.expect_int();
  TORCH_CHECK_VALUE(picks >= 0 && picks < kSliceLimit,
                    "k must be at least 0 and below 2^31, but got ", picks);
  return pick_members({.wanted = Ordering::Wanted::kLeaders,
                       .members = grouping.members(),
                       .descending = largest,
                       .picks = picks},
                      scores, 0, {grouping.groups(), picks});
}
// NOLINTEND(performance-unnecessary-value-param)

at::Tensor sort_by_kernel(const at::Tensor& scores, const at::Tensor& inverse,
                          const at::Tensor& order, const at::Tensor& offsets, bool descending) {
  const Grouping grouping(inverse, order, offsets, scores.device());
  check_scores(scores, grouping, "sort_by");
  return on_device(scores, nullptr, [&](const auto& device) {
    TensorContext context(scores);
    at::Tensor sorted = context.empty({grouping.slices()});
    if (grouping.slices() == 0 || grouping.groups() == 0) {
      return sorted.copy_(order);
    }
    at::Tensor read = scores;
    order_groups(context, device,
                 {.wanted = Ordering::Wanted::kOrder,
                  .members = grouping.members(),
                  .scores = features_of(read, 0),
                  .descending = descending,
                  .chosen = sorted.mutable_data_ptr<i64>()});
    return sorted;
  });
}

}  // namespace flaggems_cpp::aten
