// The ways to combine a group's elements. Each turns an element into a total, joins totals, and
// turns the last one into a result. A total is a number, or two of one type.
#pragma once

#include <limits>

#include "core/exponential.h"
#include "core/floats.h"

namespace flaggems_cpp {

template <class T>
FGC_INLINE bool same_number(T a, T b) {
  return (a == b) | (is_nan(a) & is_nan(b));  // NOLINT(*-bitwise-instead-of-logical)
}

// Which NaN a sum gives depends on the processor, and on how the compiler orders the operands.
template <class T>
FGC_INLINE T with_one_nan(T value) {
  return is_nan(value) ? same_bits<T>(~Word<T>{0} >> 1) : value;
}

// What a combiner has unless it says otherwise.
template <class E, class R = E>
struct Combining {
  using Element = E;
  using Result = R;
  static constexpr bool kCountsTies = false;
  // If set, total() takes the group's centre instead of the member's number.
  static constexpr bool kCentred = false;

  // The result for a group without members.
  static FGC_INLINE Result empty() { return Result{}; }
};

template <class E>
struct Adding : Combining<E> {
  using Total = Wide<E>;

  // Adding -0.0 changes nothing, not even the sign of a zero.
  static FGC_INLINE Total none() { return static_cast<Total>(kIsFloat<E> ? -0.0 : 0); }
  FGC_INLINE Total total(E element, u32 /*member*/) const { return widen(element); }
  static FGC_INLINE void join(Total& total, u32& /*ties*/, Total other, u32 /*other_ties*/) {
    total += other;
  }
  FGC_INLINE E finish(Total total, u32 /*members*/) const { return narrow<E>(with_one_nan(total)); }
};

// Beside the sum it keeps one of the elements scaled down, which cannot overflow. That one loses
// the smallest elements, so it stands in only where the other is not finite.
template <class E>
struct AveragingFloats : Combining<E> {
  using Float = Wide<E>;
  static constexpr Float kScale = 0x1p-32;

  struct Total {
    Float sum;
    Float scaled;
  };

  static FGC_INLINE Total none() { return {-0.0, -0.0}; }
  FGC_INLINE Total total(E element, u32 /*member*/) const {
    return {widen(element), widen(element) * kScale};
  }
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

  FGC_INLINE Total total(E element, u32 /*member*/) const { return extended(element, kind); }
};

// Adds up the two halves of the elements apart. With fewer than 2^31 members neither sum wraps.
template <class E>
struct AveragingIntegers : Combining<E, double> {
  struct Total {
    i64 high;
    i64 low;
  };

  Kind kind;

  static FGC_INLINE Total none() { return {0, 0}; }
  FGC_INLINE Total total(E element, u32 /*member*/) const {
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
struct Maximising : Combining<E> {
  using Total = Wide<E>;
  static constexpr bool kCountsTies = kIsFloat<E>;

  // The bits to invert, so that the extreme becomes the greatest float or unsigned integer.
  Word<Total> flip;

  static Maximising of(bool least, Kind kind) {
    if constexpr (kIsFloat<E>) {
      return {{}, same_bits<Word<Total>>(least ? Total{-0.0} : Total{0})};
    } else {
      const Total ones = static_cast<E>(~u64{0});
      return {{}, (least ? ones : 0) ^ (kind == Kind::kSigned ? ones - ones / 2 : 0)};
    }
  }

  static FGC_INLINE Total none() {
    return kIsFloat<E> ? -std::numeric_limits<Total>::infinity() : 0;
  }
  FGC_INLINE Total flipped(Total value) const {
    return same_bits<Total>(same_bits<Word<Total>>(value) ^ flip);
  }
  FGC_INLINE Total total(E element, u32 /*member*/) const { return flipped(widen(element)); }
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

// Finds the first member with an extreme, in which a NaN beats every number.
template <class Raw>
struct Locating : Combining<Raw, i64> {
  using Code = Word<Raw>;

  struct Total {
    Code code;
    Code member;
  };

  Codec codec;
  Code flip;  // All ones for the least.

  static FGC_INLINE i64 empty() { return -1; }
  static FGC_INLINE Total none() { return {0, kNone}; }
  FGC_INLINE Total total(Raw element, u32 member) const {
    const Code code = codec.encode<Raw>(element);
    const bool nan = (codec.kind == Kind::kFloat) & (code == static_cast<Raw>(kMaxKey));
    return {nan ? ~Code{0} : code ^ flip, member};
  }
  static FGC_INLINE void join(Total& total, u32& /*ties*/, Total other, u32 /*other_ties*/) {
    const bool beaten = (other.code > total.code) | (total.member == kNone);
    total = {max(total.code, other.code), beaten ? other.member : total.member};
  }
  FGC_INLINE i64 finish(Total total, u32 /*members*/) const { return total.member; }
};

// The variance, from sums of the distances to a centre and of their squares. They are doubles, so
// for narrower floats any member is near enough to the mean. For doubles the centre is the mean.
template <class E>
struct Deviating : Combining<E> {
  static constexpr bool kCentred = true;

  struct Total {
    double sum;
    double squares;
  };

  double correction;
  bool takes_root;

  static FGC_INLINE Total none() { return {0, 0}; }
  FGC_INLINE Total total(E element, E centre) const {
    const double distance = double{widen(element)} - double{widen(centre)};
    return {distance, distance * distance};
  }
  static FGC_INLINE void join(Total& total, u32& /*ties*/, Total other, u32 /*other_ties*/) {
    total = {total.sum + other.sum, total.squares + other.squares};
  }
  FGC_INLINE E finish(Total total, u32 members) const {
    const bool overflowed = is_finite(total.sum) & !is_finite(total.squares);
    const double squares = total.squares - (overflowed ? 0 : total.sum * (total.sum / members));
    const double variance = max(squares, 0.0) / max(members - correction, 0.0);
    return narrow<E>(static_cast<Wide<E>>(takes_root ? std::sqrt(variance) : variance));
  }
};

// A sum of exponentials, as a multiple of the largest.
template <class Float>
struct Exponentials {
  Float top;
  Float sum;
};

template <class E>
struct AddingExponentials : Combining<E> {
  using Float = Wide<E>;
  using Total = Exponentials<Float>;

  static FGC_INLINE E empty() { return narrow<E>(none().top); }
  static FGC_INLINE Total none() { return {-std::numeric_limits<Float>::infinity(), 0}; }
  FGC_INLINE Total total(E element, u32 /*member*/) const { return {widen(element), 1}; }
  static FGC_INLINE void join(Total& total, u32& /*ties*/, Total other, u32 /*other_ties*/) {
    // Equal infinities have no difference. A NaN ends up in the sum.
    const Float ratio = exponential(total.top == other.top ? 0 : -std::abs(total.top - other.top));
    const bool beaten = other.top > total.top;
    total = {beaten ? other.top : total.top,
             (beaten ? total.sum : other.sum) * ratio + (beaten ? other.sum : total.sum)};
  }
  FGC_INLINE E finish(Total total, u32 /*members*/) const {
    return narrow<E>(total.top + std::log(total.sum));
  }
};

// Integers multiply modulo 2^64.
template <class E>
struct Multiplying : Combining<E, std::conditional_t<kIsFloat<E>, E, u64>> {
  using Total = std::conditional_t<kIsFloat<E>, Wide<E>, u64>;
  using Result = typename Multiplying::Combining::Result;

  Kind kind;

  static FGC_INLINE Result empty() { return narrow<Result>(1); }
  static FGC_INLINE Total none() { return 1; }
  FGC_INLINE Total total(E element, u32 /*member*/) const {
    if constexpr (kIsFloat<E>) {
      return widen(element);
    } else {
      return extended(element, kind);
    }
  }
  static FGC_INLINE void join(Total& total, u32& /*ties*/, Total other, u32 /*other_ties*/) {
    total *= other;
  }
  FGC_INLINE Result finish(Total total, u32 /*members*/) const { return narrow<Result>(total); }
};

template <class Float>
struct Complex {
  Float real;
  Float imaginary;
};

template <class Float>
struct MultiplyingComplex : Combining<Complex<Float>> {
  using Total = Complex<Float>;

  static FGC_INLINE Total empty() { return none(); }
  static FGC_INLINE Total none() { return {1, 0}; }
  FGC_INLINE Total total(Total element, u32 /*member*/) const { return element; }
  static FGC_INLINE void join(Total& total, u32& /*ties*/, Total other, u32 /*other_ties*/) {
    total = {total.real * other.real - total.imaginary * other.imaginary,
             total.real * other.imaginary + total.imaginary * other.real};
  }
  FGC_INLINE Total finish(Total total, u32 /*members*/) const { return total; }
};

// The total of one member's element.
template <class Combiner, class Element = typename Combiner::Element>
FGC_INLINE auto total_of(const Combiner& combiner, Element element, u32 member, Element centre) {
  if constexpr (Combiner::kCentred) {
    return combiner.total(element, centre);
  } else {
    return combiner.total(element, member);
  }
}

}  // namespace flaggems_cpp
