// The derivatives of the operators that work with groups.
#include <ATen/OpMathType.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/rsub.h>
#include <ATen/ops/where.h>
#include <torch/library.h>

#include "aten/derivative.h"
#include "aten/groups.h"

namespace flaggems_cpp::aten {
namespace {

using at::Tensor;
using Optional = std::optional<Tensor>;

constexpr const char* kReduce = "flaggems_cpp::_reduce";
constexpr const char* kSpread = "flaggems_cpp::_spread";
constexpr const char* kSoftmax = "flaggems_cpp::_softmax";
constexpr const char* kSoftmaxBackward = "flaggems_cpp::_softmax_backward";
constexpr const char* kCumsum = "flaggems_cpp::_cumsum";

// The operators on a grouping whose tensors are the first constants of a point.
struct Along {
  const Tensor& inverse;
  const Tensor& order;
  const Tensor& offsets;
  i64 dim;

  static Along of(const Point& point, i64 dim) {
    return {point.constants[0], point.constants[1], point.constants[2], dim};
  }

  Tensor reduce(const Tensor& values, std::string_view name) const {
    return std::get<0>(handle<reduce_kernel>(kReduce).call(values, inverse, order, offsets, name,
                                                           dim, false, std::nullopt, 1));
  }
  Tensor broadcast(const Tensor& per_group) const {
    return handle<spread_kernel>(kSpread).call(per_group, inverse, order, offsets, "sum", dim, {},
                                               {}, {});
  }
  Tensor broadcast_sum(const Tensor& values) const { return broadcast(reduce(values, "sum")); }
  Tensor cumsum(const Tensor& values) const {
    return handle<cumsum_kernel>(kCumsum).call(values, inverse, order, offsets, dim);
  }

  // A vector, as it broadcasts along the dim of a tensor.
  Tensor aligned(const Tensor& vector, const Tensor& like) const {
    c10::SymDimVector shape(like.dim(), 1);
    shape[c10::maybe_wrap_dim(dim, like.dim())] = vector.sym_numel();
    return vector.reshape_symint(shape);
  }
  // Zero for the slices in no group, whose values may be anything.
  Tensor grouped(const Tensor& values) const {
    return at::where(aligned(inverse, values).lt(0), 0, values);
  }
};

// Near given values a pooling is a linear map, and spreading is its transpose. The constants of an
// extreme go on with the values, the result and the ties.
struct Pooling {
  std::string name;
  i64 dim;

  Tensor spread(const Point& point, const Tensor& gradient) const {
    const std::vector<Tensor>& all = point.constants;
    const auto at = [&](std::size_t k) { return k < all.size() ? all[k] : Optional(); };
    return handle<spread_kernel>(kSpread).call(gradient, all[0], all[1], all[2], name, dim, at(3),
                                               at(4), at(5));
  }

  Tensor apply(const Point& point, const Tensor& change) const {
    const Along groups = Along::of(point, dim);
    if (!is_extreme(reduction_named(name))) {
      return groups.reduce(change, name);
    }
    const Tensor weights = spread(point, at::ones_like(point.constants[4]));
    return groups.reduce(at::where(weights.eq(0), weights, change.mul(weights)), "sum");
  }

  Point point(std::vector<Tensor> grouping, const Optional& values, const Optional& result,
              const Optional& ties) const {
    if (is_extreme(reduction_named(name)) && values && result && ties) {
      grouping.insert(grouping.end(), {values->detach(), result->detach(), *ties});
    }
    return {std::move(grouping)};
  }
};

// A reduction that changes by the sum of its members' changes, each times a weight.
struct Weighted {
  Reduction reduction;
  i64 dim;
  double correction;

  // The product of the other members. The terms with zeros are kept, for the second derivative.
  static Tensor other_factors(const Along& groups, const Tensor& values) {
    const Tensor zero = values.eq(0);
    const Tensor factors = at::where(zero, 1, values);
    const Tensor zeros = at::where(zero, values, 0);
    const Tensor own = zero.to(at::kInt);
    const Tensor others = groups.broadcast_sum(own).sub(own);
    const Tensor rest = at::where(others.eq(1), groups.broadcast_sum(zeros).sub(zeros), 0);
    return groups.broadcast(groups.reduce(factors, "prod"))
        .div(factors)
        .mul(at::where(others.eq(0), 1, rest));
  }

  Tensor deviations(const Along& groups, const Tensor& values, const Tensor& result) const {
    const Tensor counts = groups.aligned(groups.offsets.diff(), values);
    const Tensor freedom = counts.to(values.scalar_type()).sub(correction).clamp_min(0);
    // As in PyTorch, a deviation of 0 has a gradient of 0.
    const Tensor none = reduction == Reduction::kVariance ? counts.eq(0) : result.eq(0);
    const Tensor divisor = reduction == Reduction::kVariance ? freedom.div(2) : freedom.mul(result);
    const Tensor scale = at::where(none, 0, at::where(none, 1, divisor).reciprocal());
    const Tensor means = groups.reduce(values, "mean");
    return values.sub(groups.broadcast(means)).mul(groups.broadcast(scale.expand_as(means)));
  }

  Tensor weights(const Point& point) const {
    const Along groups = Along::of(point, dim);
    const Tensor values = point.input.to(at::toOpMathType(point.input.scalar_type()));
    if (reduction == Reduction::kLogSumExp) {
      return handle<softmax_kernel>(kSoftmax).call(values, groups.inverse, groups.order,
                                                   groups.offsets, dim, false);
    }
    return reduction == Reduction::kProduct
               ? other_factors(groups, groups.grouped(values))
               : deviations(groups, groups.grouped(values), point.output);
  }

  Tensor apply(const Point& point, const Tensor& change) const {
    return Along::of(point, dim).reduce(weights(point).mul(change), "sum");
  }

  Tensor spread(const Point& point, const Tensor& gradient) const {
    return weights(point).conj().mul(Along::of(point, dim).broadcast(gradient));
  }
};

// Picks entries at positions that differ, or are -1 for a zero. They are a point's only constant.
// The picks of a vector may have any shape.
struct Picking {
  i64 dim;
  c10::SymInt slices;
  bool of_vector;

  // The zero is put in front of the entries.
  Tensor places(const Point& point) const { return flat(point.constants[0].add(1)); }
  Tensor flat(const Tensor& picks) const { return of_vector ? picks.flatten() : picks; }

  Tensor apply(const Point& point, const Tensor& change) const {
    const Tensor padded = at::constant_pad_nd(change.movedim(dim, -1), {1, 0}).movedim(-1, dim);
    return padded.gather(dim, places(point)).view_as(point.constants[0]);
  }

  Tensor spread(const Point& point, const Tensor& gradient) const {
    c10::SymDimVector shape(flat(gradient).sym_sizes());
    shape[dim] = slices + 1;
    return gradient.new_zeros_symint(shape)
        .scatter(dim, places(point), flat(gradient))
        .slice(dim, 1);
  }
};

template <class Map>
void differentiate_by(const Map& map, const Tensor& output, const Tensor& input,
                      const Point& point) {
  differentiate(output, input, point, std::bind_front(&Map::apply, map),
                std::bind_front(&Map::spread, map));
}

void differentiate_picks(const Tensor& picks, const Tensor& positions, const Tensor& input,
                         i64 dim) {
  differentiate_by(
      Picking{c10::maybe_wrap_dim(dim, input.dim()), input.sym_size(dim), input.dim() == 1}, picks,
      input, {{positions}});
}

TensorPair reduce_autograd(const Tensor& values, const Tensor& inverse, const Tensor& order,
                           const Tensor& offsets, std::string_view reduce, i64 dim,
                           bool return_ties, std::optional<std::string_view> dtype,
                           double correction) {
  const Reduction reduction = reduction_named(reduce);
  const bool differentiated = is_differentiated(values) && !is_position(reduction);
  const bool needs_ties =
      differentiated && (is_extreme(reduction) || reduction == Reduction::kMedian);
  auto [result, ties] =
      call_below<reduce_kernel>(kReduce, values, inverse, order, offsets, reduce, dim,
                                return_ties || needs_ties, dtype, correction);
  if (!differentiated) {
    return {result, ties};
  }
  if (is_pooling(reduction)) {
    const Pooling pooling{std::string(reduce), dim};
    differentiate_by(pooling, result, values,
                     pooling.point({inverse, order, offsets}, values, result, ties));
  } else if (reduction == Reduction::kMedian) {
    differentiate_picks(result, ties, values, dim);
  } else {
    differentiate_by(Weighted{reduction, dim, correction}, result, values,
                     {{inverse, order, offsets},
                      values,
                      reduction == Reduction::kDeviation ? result : Tensor()});
  }
  return {result, needs_ties && !return_ties ? ties.new_empty({0}, at::kInt) : ties};
}

Tensor spread_autograd(const Tensor& gradient, const Tensor& inverse, const Tensor& order,
                       const Tensor& offsets, std::string_view reduce, i64 dim,
                       const Optional& values, const Optional& result, const Optional& ties) {
  Tensor shares = call_below<spread_kernel>(kSpread, gradient, inverse, order, offsets, reduce, dim,
                                            values, result, ties);
  if (is_differentiated(gradient)) {
    const Pooling pooling{std::string(reduce), dim};
    differentiate(shares, gradient, pooling.point({inverse, order, offsets}, values, result, ties),
                  std::bind_front(&Pooling::spread, pooling),
                  std::bind_front(&Pooling::apply, pooling));
  }
  return shares;
}

Tensor softmax_autograd(const Tensor& values, const Tensor& inverse, const Tensor& order,
                        const Tensor& offsets, i64 dim, bool log) {
  Tensor result = call_below<softmax_kernel>(kSoftmax, values, inverse, order, offsets, dim, log);
  if (!is_differentiated(values)) {
    return result;
  }
  const auto transpose = [=](const Point& point, const Tensor& gradient) {
    const Along groups = Along::of(point, dim);
    return handle<softmax_backward_kernel>(kSoftmaxBackward)
        .call(gradient, point.output, groups.inverse, groups.order, groups.offsets, dim, log);
  };
  const auto map = [=](const Point& point, const Tensor& change) {
    const Along groups = Along::of(point, dim);
    return log ? groups.grouped(change.sub(groups.broadcast_sum(point.output.exp().mul(change))))
               : transpose(point, change);
  };
  differentiate(result, values, {{inverse, order, offsets}, {}, result}, map, transpose);
  return result;
}

// Where it is itself differentiated, it is spelled out.
Tensor softmax_backward_autograd(const Tensor& gradient, const Tensor& result,
                                 const Tensor& inverse, const Tensor& order, const Tensor& offsets,
                                 i64 dim, bool log) {
  if (!is_differentiated(gradient) && !is_differentiated(result)) {
    return call_below<softmax_backward_kernel>(kSoftmaxBackward, gradient, result, inverse, order,
                                               offsets, dim, log);
  }
  const Along groups{inverse, order, offsets, dim};
  const Tensor own = groups.grouped(log ? gradient : gradient.mul(result));
  return own.sub((log ? result.exp() : result).mul(groups.broadcast_sum(own))).to(result.dtype());
}

Tensor cumsum_autograd(const Tensor& values, const Tensor& inverse, const Tensor& order,
                       const Tensor& offsets, i64 dim) {
  Tensor sums = call_below<cumsum_kernel>(kCumsum, values, inverse, order, offsets, dim);
  if (!is_differentiated(values)) {
    return sums;
  }
  const auto map = [=](const Point& point, const Tensor& change) {
    return Along::of(point, dim).cumsum(change);
  };
  // The same sums in the reverse order. They do not depend on the groups' numbers.
  const auto transpose = [=](const Point& point, const Tensor& gradient) {
    const Along groups = Along::of(point, dim);
    const Tensor reversed = at::rsub(groups.offsets.flip(0), groups.order.sym_numel());
    return Along{groups.inverse, groups.order.flip(0), reversed, dim}.cumsum(gradient);
  };
  differentiate(sums, values, {{inverse, order, offsets}}, map, transpose);
  return sums;
}

TensorPair topk_autograd(const Tensor& scores, const Tensor& inverse, const Tensor& order,
                         const Tensor& offsets, c10::SymInt k, bool largest) {
  TensorPair picks = call_below<topk_kernel>("flaggems_cpp::_topk", scores, inverse, order, offsets,
                                             std::move(k), largest);
  if (is_differentiated(scores)) {
    differentiate_picks(std::get<0>(picks), std::get<1>(picks), scores, 0);
  }
  return picks;
}

}  // namespace

TORCH_LIBRARY_IMPL(flaggems_cpp, Autograd, library) {
  library.impl("_reduce", TORCH_FN(reduce_autograd));
  library.impl("_spread", TORCH_FN(spread_autograd));
  library.impl("_softmax", TORCH_FN(softmax_autograd));
  library.impl("_softmax_backward", TORCH_FN(softmax_backward_autograd));
  library.impl("_cumsum", TORCH_FN(cumsum_autograd));
  library.impl("_topk", TORCH_FN(topk_autograd));
}

}  // namespace flaggems_cpp::aten
