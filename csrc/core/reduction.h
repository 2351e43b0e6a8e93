// Reducing by group, and spreading a result back over the members.
#pragma once

#include "core/combiners.h"
#include "core/members.h"

namespace flaggems_cpp {

enum class Reduction : u8 {
  kSum,
  kMean,
  kMin,
  kMax,
  kFirst,
  kLast,
  kProduct,
  kVariance,
  kDeviation,
  kLogSumExp,
  kArgMin,
  kArgMax,
  kMedian,  // It takes an Ordering.
};

// The reductions that are linear near any given values, so that spreading is their derivative.
FGC_INLINE bool is_pooling(Reduction reduction) {
  return reduction <= Reduction::kLast;
}

FGC_INLINE bool is_extreme(Reduction reduction) {
  return reduction == Reduction::kMin || reduction == Reduction::kMax;
}

FGC_INLINE bool picks_one(Reduction reduction) {
  return reduction == Reduction::kFirst || reduction == Reduction::kLast;
}

FGC_INLINE bool is_centred(Reduction reduction) {
  return reduction == Reduction::kVariance || reduction == Reduction::kDeviation;
}

FGC_INLINE bool is_position(Reduction reduction) {
  return reduction == Reduction::kArgMin || reduction == Reduction::kArgMax;
}

// A reduction. Its arrays are contiguous, as (batches, groups, columns).
struct Reducing {
  Reduction reduction;
  Members members;
  Features values;
  // It has the values' type, except that positions and the sums and products of integers have 64
  // bits, and integers average to doubles. For a variance it holds the groups' centres at first.
  void* result;
  u32* ties = nullptr;        // How many members equal each extreme of floats, if wanted.
  double correction = 0;      // A variance divides by this much less than the number of members.
  bool complex = false;       // For a product: each element of the values is two of the codec's.
  bool keeps_totals = false;  // The result gets the totals as they are, unfinished.

  // The members of a group that it reads.
  FGC_INLINE Entries read_in(u32 group) const {
    const Entries all = members.of(group);
    const u32 one = min(all.size(), 1U);
    if (reduction == Reduction::kFirst) {
      return {all.begin, all.begin + one};
    }
    return reduction == Reduction::kLast ? Entries{all.end - one, all.end} : all;
  }

  u32 most_read() const { return picks_one(reduction) ? 1 : members.count; }

  FGC_INLINE i64 cell_of(i64 batch, u32 group, i64 column) const {
    return (batch * members.groups + group) * values.columns + column;
  }
};

// The derivative of pooling, which spreads a gradient over the members. Only extremes read the
// values, the result and the ties. That of a sum copies bits, and takes every type.
struct Spreading : Reducing {
  const void* gradient;  // Shaped as the result.
  void* spread;          // Contiguous, as (batches, members, columns).

  // What a member's share of its group's gradient is divided by, or 0 if it gets none. Extremes are
  // shared column by column instead.
  FGC_INLINE u32 sharers(u32 member, u32 group) const {
    if (is_extreme(reduction)) {
      return 1;
    }
    const Entries read = read_in(group);
    const bool other = picks_one(reduction) && read.size() != 0 && members.at(read.begin) != member;
    return other ? 0 : read.size();
  }
};

template <class Element>
FGC_INLINE Element share_of(Element gradient, u32 sharers) {
  return narrow<Element>(widen(gradient) / static_cast<Wide<Element>>(sharers));
}

// Calls f with the combiner of a pooling. Picking a member is adding up its bits alone.
template <class F>
void with_pooling(const Reducing& job, F f) {
  const Codec& codec = job.values.codec;
  if (picks_one(job.reduction)) {
    with_width(codec.width, [&]<class Raw>(Raw /*zero*/) { f(Adding<Raw>{}); });
    return;
  }
  with_element(codec, [&]<class Element>(Element /*zero*/) {
    const bool mean = job.reduction == Reduction::kMean;
    if (is_extreme(job.reduction)) {
      f(Maximising<Element>::of(job.reduction == Reduction::kMin, codec.kind));
    } else if constexpr (kIsFloat<Element>) {
      mean ? f(AveragingFloats<Element>{}) : f(Adding<Element>{});
    } else {
      mean ? f(AveragingIntegers<Element>{{}, codec.kind})
           : f(AddingIntegers<Element>{{}, codec.kind});
    }
  });
}

// Likewise for a position, a variance or a logsumexp.
template <class F>
void with_statistic(const Reducing& job, F f) {
  const Codec& codec = job.values.codec;
  if (is_position(job.reduction)) {
    with_width(codec.width, [&]<class Raw>(Raw /*zero*/) {
      f(Locating<Raw>{{}, codec, job.reduction == Reduction::kArgMin ? ~Word<Raw>{0} : 0});
    });
    return;
  }
  with_float(codec, [&]<class Element>(Element /*zero*/) {
    is_centred(job.reduction)
        ? f(Deviating<Element>{{}, job.correction, job.reduction == Reduction::kDeviation})
        : f(AddingExponentials<Element>{});
  });
}

// Likewise for a product.
template <class F>
void with_product(const Reducing& job, F f) {
  const Codec& codec = job.values.codec;
  if (job.complex) {
    codec.width == 8 ? f(MultiplyingComplex<double>{}) : f(MultiplyingComplex<float>{});
  } else {
    with_element(codec,
                 [&]<class Element>(Element /*zero*/) { f(Multiplying<Element>{{}, codec.kind}); });
  }
}

}  // namespace flaggems_cpp
