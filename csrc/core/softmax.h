// A softmax within groups, or its derivative, once each group's total is known.
#pragma once

#include "core/combiners.h"
#include "core/members.h"

namespace flaggems_cpp {

enum class Formula : u8 { kSoftmax, kLogSoftmax, kSoftmaxBackward, kLogSoftmaxBackward };

FGC_INLINE bool is_backward(Formula formula) {
  return formula >= Formula::kSoftmaxBackward;
}

struct Normalising {
  Formula formula;
  Members members;
  Features values;  // Backward: what the forward pass gave.
  // Backward only, and contiguous: the gradient, which for a softmax is times the values. It may be
  // the result.
  const void* gradient;
  // As (batches, groups, columns). Forward they are Exponentials, with the logarithm of the sum for
  // a log_softmax. Backward they are the wide sums of the gradient.
  const void* totals;
  void* result;  // Contiguous, as (batches, members, columns).

  // For a slice that is in no group.
  template <class Element>
  FGC_INLINE Element outside() const {
    return narrow<Element>(
        formula == Formula::kLogSoftmax ? -std::numeric_limits<Wide<Element>>::infinity() : 0);
  }
};

template <class Element, class Float = Wide<Element>>
FGC_INLINE Element normalised(bool log, Element value, Exponentials<Float> total) {
  // As in PyTorch, an infinity at the top makes the whole group NaN.
  const Float below = widen(value) - total.top + total.top * 0;
  return narrow<Element>(log ? below - total.sum : exponential(below) / total.sum);
}

template <class Element>
FGC_INLINE Element denormalised(bool log, Element value, Element gradient, Wide<Element> sum) {
  return narrow<Element>(widen(gradient) - (log ? exponential(widen(value)) : widen(value)) * sum);
}

}  // namespace flaggems_cpp
