// Reducing by group: the arithmetic, and the fixed order in which both back ends do it.
//
// Level 0 is the list of all members, group after group. A group adds up its first 32 members
// itself. Each further run of 32 is added up apart, as one entry of level 1. The group goes on with
// its first 64 entries there, each further run of 64 is an entry of level 2, and so on. So no task
// is long however skewed the groups are, and a group's bits depend on its own members alone.
#pragma once

#include <limits>

#include "core/floats.h"

namespace flaggems_cpp {

enum class Reduction : u8 { kSum, kMean, kMin, kMax, kFirst, kLast };

FGC_INLINE bool is_extreme(Reduction reduction) {
  return reduction == Reduction::kMin || reduction == Reduction::kMax;
}

FGC_INLINE bool picks_one(Reduction reduction) {
  return reduction == Reduction::kFirst || reduction == Reduction::kLast;
}

// Neighbouring entries of one level.
struct Entries {
  u32 begin;
  u32 end;

  static FGC_INLINE int run_shift(u32 level) { return level == 0 ? 5 : 6; }

  // The position of a member of the only group to which an entry can belong.
  static FGC_INLINE i64 anchor(u32 level, u32 entry) {
    i64 position = entry;
    for (u32 lower = 0; lower < level; ++lower) {
      position <<= run_shift(lower);
    }
    return position;
  }

  FGC_INLINE u32 size() const { return end - begin; }

  FGC_INLINE Entries first_run(u32 level) const {
    return {begin, begin + min(size(), 1U << run_shift(level))};
  }

  // The entries of the next level that stand for all but the first run. A run's entry is its start
  // divided by the length of runs, which no run of another group shares.
  FGC_INLINE Entries above(u32 level) const {
    const u32 first = (begin >> run_shift(level)) + 1;
    return {first, first + ((max(size(), 1U) - 1) >> run_shift(level))};
  }
};

// A grouping as a user holds it. Every number in it is clamped, since they may have changed any.
struct Members {
  const i64* inverse;
  const i64* order;
  const i64* offsets;
  u32 count;
  u32 groups;

  FGC_INLINE u32 at(u32 position) const {
    return static_cast<u32>(min<u64>(order[position], count - 1));
  }

  FGC_INLINE Entries of(u32 group) const {
    const u64 begin = min<u64>(offsets[group], count);
    return {static_cast<u32>(begin),
            static_cast<u32>(clamp<u64>(offsets[group + 1], begin, count))};
  }

  // The members of a group that a reduction reads.
  FGC_INLINE Entries read_by(Reduction reduction, u32 group) const {
    const Entries all = of(group);
    const u32 one = min(all.size(), 1U);
    if (reduction == Reduction::kFirst) {
      return {all.begin, all.begin + one};
    }
    return reduction == Reduction::kLast ? Entries{all.end - one, all.end} : all;
  }

  FGC_INLINE u32 group_at(i64 position) const {
    u32 group = 0;
    for (u32 left = groups; left > 1; left -= left / 2) {
      group += offsets[group + left / 2] <= position ? left / 2 : 0;
    }
    return group;
  }

  // The entries of the level below that an entry of `level` stands for; often none.
  FGC_INLINE Entries below(u32 level, u32 entry) const {
    Entries own = of(group_at(Entries::anchor(level, entry)));
    for (u32 lower = 0; lower + 1 < level; ++lower) {
      own = own.above(lower);
    }
    const Entries upper = own.above(level - 1);
    if (entry - upper.begin >= upper.size()) {
      return {0, 0};
    }
    const u32 begin = own.begin + ((entry - upper.begin + 1) << Entries::run_shift(level - 1));
    return Entries{begin, own.end}.first_run(level - 1);
  }

  // What a member's share of its group's gradient is divided by, or 0 if it gets none. Extremes are
  // shared column by column instead.
  FGC_INLINE u32 sharers(Reduction reduction, u32 member, u32 group) const {
    if (reduction != Reduction::kMean && !picks_one(reduction)) {
      return 1;
    }
    const Entries read = read_by(reduction, group);
    return picks_one(reduction) && read.size() != 0 && at(read.begin) != member ? 0 : read.size();
  }
};

// Where the levels from 1 up lie in scratch, as rows of partial results.
struct Levels {
  static constexpr u32 kMost = 5;

  u32 count = 0;
  u32 ends[kMost + 1] = {};

  Levels(Reduction reduction, u32 members) {
    Entries all{0, picks_one(reduction) ? 0 : members};
    for (; all.above(count).size() != 0; ++count) {
      all.end = all.above(count).end;
      ends[count + 1] = ends[count] + all.end;
    }
  }

  FGC_INLINE u32 start(u32 level) const { return ends[level - 1]; }
  FGC_INLINE u32 size(u32 level) const { return ends[level] - ends[level - 1]; }
  FGC_INLINE u32 rows() const { return ends[count]; }
};

// A tensor as batches of rows, a row for each member. Strides count elements.
struct Features {
  const void* data;
  i64 batches;
  i64 columns;
  i64 batch_stride;
  i64 row_stride;
  i64 column_stride;
  Codec codec;

  template <class Element>
  FGC_INLINE const Element* at(i64 batch, u32 row, i64 column) const {
    return static_cast<const Element*>(data) + batch * batch_stride + row * row_stride +
           column * column_stride;
  }
};

// A reduction. Its arrays are contiguous, as (batches, groups, columns). The result has the values'
// type, except that integers add up to 64-bit ones, and average to doubles.
struct Reducing {
  Reduction reduction;
  Members members;
  Features values;
  void* result;
  u32* ties;  // How many members equal each extreme of floats; null if not wanted.
};

// Its derivative, which spreads a gradient over the members. Only extremes read the values, the
// result and the ties.
struct Spreading : Reducing {
  const void* gradient;  // Shaped as the result.
  void* spread;          // Contiguous, as (batches, members, columns).
};

template <class T>
FGC_INLINE bool same_number(T a, T b) {
  return (a == b) | (is_nan(a) & is_nan(b));  // NOLINT(*-bitwise-instead-of-logical)
}

// Which NaN a sum gives depends on the processor, and on how the compiler orders the operands.
template <class T>
FGC_INLINE T with_one_nan(T value) {
  return is_nan(value) ? same_bits<T>(~Word<T>{0} >> 1) : value;
}

// The ways to combine elements. Each turns an element into a total, joins totals, and turns the
// last one into a result.
template <class E>
struct Adding {
  using Element = E;
  using Total = Wide<E>;
  using Result = E;
  static constexpr bool kCountsTies = false;

  // Adding -0.0 changes nothing, not even the sign of a zero.
  static FGC_INLINE Total none() { return static_cast<Total>(kIsFloat<E> ? -0.0 : 0); }
  FGC_INLINE Total total(E element) const { return widen(element); }
  static FGC_INLINE void join(Total& total, u32& /*ties*/, Total other, u32 /*other_ties*/) {
    total += other;
  }
  FGC_INLINE E finish(Total total, u32 /*members*/) const { return narrow<E>(with_one_nan(total)); }
};

// Beside the sum it keeps one of the elements scaled down, which cannot overflow. That one loses
// the smallest elements, so it stands in only where the other is not finite.
template <class E>
struct AveragingFloats {
  using Element = E;
  using Result = E;
  using Float = Wide<E>;
  static constexpr bool kCountsTies = false;
  static constexpr Float kScale = 0x1p-32;

  struct Total {
    Float sum;
    Float scaled;
  };

  static FGC_INLINE Total none() { return {-0.0, -0.0}; }
  FGC_INLINE Total total(E element) const { return {widen(element), widen(element) * kScale}; }
  static FGC_INLINE void join(Total& total, u32& /*ties*/, Total other, u32 /*other_ties*/) {
    total = {total.sum + other.sum, total.scaled + other.scaled};
  }
  static FGC_INLINE E finish_finite(Float sum, u32 members) {
    return narrow<E>(sum / static_cast<Float>(members));
  }
  FGC_INLINE E finish(Total total, u32 members) const {
    constexpr Float kLargest = std::numeric_limits<Float>::max();
    if (is_finite(total.sum)) [[likely]] {
      return finish_finite(total.sum, members);
    }
    const Float count = static_cast<Float>(members);
    // Rounding may carry the mean of the largest numbers past them, but not that of infinite ones.
    const Float limit = is_finite(total.scaled) ? kLargest : std::numeric_limits<Float>::infinity();
    return narrow<E>(with_one_nan(clamp(total.scaled / count * (1 / kScale), -limit, limit)));
  }
};

// The bits of an integer or a bool as its value modulo 2^64.
template <class E>
FGC_INLINE u64 extended(E element, Kind kind) {
  if (sizeof(E) == 1 && kind == Kind::kBool) {
    return element != 0 ? 1 : 0;
  }
  const u64 sign = kind == Kind::kSigned ? u64{1} << (8 * sizeof(E) - 1) : 0;
  return (element ^ sign) - sign;
}

template <class E>
struct AddingIntegers : Adding<u64> {
  using Element = E;

  Kind kind;

  FGC_INLINE Total total(E element) const { return extended(element, kind); }
};

// Adds up the two halves of the elements apart. With fewer than 2^31 members neither sum wraps.
template <class E>
struct AveragingIntegers {
  using Element = E;
  using Result = double;
  static constexpr bool kCountsTies = false;

  struct Total {
    i64 high;
    i64 low;
  };

  Kind kind;

  static FGC_INLINE Total none() { return {0, 0}; }
  FGC_INLINE Total total(E element) const {
    const u64 value = extended(element, kind);
    return {kind == Kind::kSigned ? static_cast<i64>(value) >> 32 : static_cast<i64>(value >> 32),
            static_cast<u32>(value)};
  }
  static FGC_INLINE void join(Total& total, u32& /*ties*/, Total other, u32 /*other_ties*/) {
    total = {total.high + other.high, total.low + other.low};
  }
  FGC_INLINE double finish(Total total, u32 members) const {
    const double high = static_cast<double>(total.high + (total.low >> 32));
    return (high * 0x1p32 + static_cast<u32>(total.low)) / members;
  }
};

template <class E>
struct Maximising {
  using Element = E;
  using Total = Wide<E>;
  using Result = E;
  static constexpr bool kCountsTies = kIsFloat<E>;

  // The bits to invert, so that the extreme becomes the greatest float or unsigned integer.
  Word<Total> flip;

  static Maximising of(Reduction reduction, Kind kind) {
    const bool least = reduction == Reduction::kMin;
    if constexpr (kIsFloat<E>) {
      return {same_bits<Word<Total>>(least ? Total{-0.0} : Total{0})};
    } else {
      const Total ones = static_cast<E>(~u64{0});
      return {(least ? ones : 0) ^ (kind == Kind::kSigned ? ones - ones / 2 : 0)};
    }
  }

  static FGC_INLINE Total none() {
    return kIsFloat<E> ? -std::numeric_limits<Total>::infinity() : 0;
  }
  FGC_INLINE Total flipped(Total value) const {
    return same_bits<Total>(same_bits<Word<Total>>(value) ^ flip);
  }
  FGC_INLINE Total total(E element) const { return flipped(widen(element)); }
  // The earlier of two equal totals stays, and a NaN beats every number.
  static FGC_INLINE void join(Total& total, u32& ties, Total other, u32 other_ties) {
    const bool beaten = !(other <= total) & !is_nan(total);
    if constexpr (kCountsTies) {
      ties = (beaten ? 0 : ties) + ((beaten | same_number(total, other)) ? other_ties : 0);
    }
    total = beaten ? other : total;
  }
  FGC_INLINE E finish(Total total, u32 /*members*/) const { return narrow<E>(flipped(total)); }
};

// Calls f with the way to combine elements. Picking a member is adding up its bits alone.
template <class F>
void with_combiner(Reduction reduction, const Codec& codec, F f) {
  const auto call = [&]<class Element>(Element /*zero*/) {
    const bool mean = reduction == Reduction::kMean;
    if (is_extreme(reduction)) {
      f(Maximising<Element>::of(reduction, codec.kind));
    } else if constexpr (kIsFloat<Element>) {
      mean ? f(AveragingFloats<Element>{}) : f(Adding<Element>{});
    } else if (picks_one(reduction)) {
      f(Adding<Element>{});
    } else {
      mean ? f(AveragingIntegers<Element>{codec.kind}) : f(AddingIntegers<Element>{{}, codec.kind});
    }
  };
  if (codec.kind == Kind::kFloat && !picks_one(reduction)) {
    with_float(codec, call);
  } else {
    with_width(codec.width, call);
  }
}

template <class Element>
FGC_INLINE Element share_of(Element gradient, u32 sharers) {
  return narrow<Element>(widen(gradient) / static_cast<Wide<Element>>(sharers));
}

}  // namespace flaggems_cpp
