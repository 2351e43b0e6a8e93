// The 16-bit floats, and the wider types in which elements are added and compared.
#pragma once

#include <cstring>
#include <type_traits>

#include "core/codec.h"

namespace flaggems_cpp {

template <class T>
FGC_INLINE bool is_nan(T value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}

template <class T>
FGC_INLINE bool is_finite(T value) {
  return !is_nan(value * 0);
}

enum class Half : u16 {};
enum class BFloat : u16 {};

template <class Element>
inline constexpr bool kIsFloat = !std::is_integral_v<Element>;

template <class Element>
using Wide =
    std::conditional_t<kIsFloat<Element>, std::conditional_t<sizeof(Element) == 8, double, float>,
                       Word<Element>>;

template <class To, class From>
FGC_INLINE To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// The difference between the exponent biases of float and Half, in a float's exponent field.
inline constexpr u32 kHalfRebias = (127 - 15) << 23;

FGC_INLINE float half_to_float(u16 bits) {
#ifdef __CUDA_ARCH__
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
#else
  const u32 magnitude = bits & 0x7fffU;
  const u32 normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 2 : 1) * kHalfRebias;
  const u32 subnormal = same_bits<u32>(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
  const u32 small = -static_cast<u32>(magnitude < 0x400);  // A branch would not be vectorised.
  return same_bits<float>((bits & 0x8000U) << 16 | (subnormal & small) | (normal & ~small));
#endif
}

// Drops the low bits, rounding to the nearest and ties to even.
FGC_INLINE u32 round_off(u32 bits, int dropped) {
  return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

FGC_INLINE u16 float_to_half(float value) {
#ifdef __CUDA_ARCH__
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  const u32 magnitude = same_bits<u32>(value) & 0x7fff'ffff;
  // Floats just above a half are 2^-24 apart, as subnormal halves are, so the addition rounds.
  const u32 subnormal = same_bits<u32>(same_bits<float>(magnitude) + 0.5F) - same_bits<u32>(0.5F);
  const u32 normal = min(round_off(magnitude - kHalfRebias, 13), 0x7c00U);
  const u32 bits = magnitude < same_bits<u32>(0x1p-14F) ? subnormal : normal;
  return static_cast<u16>(is_nan(value) ? 0x7fff : (same_bits<u32>(value) >> 16 & 0x8000) | bits);
#endif
}

template <class Element>
FGC_INLINE Wide<Element> widen(Element element) {
  if constexpr (std::is_same_v<Element, Half>) {
    return half_to_float(static_cast<u16>(element));
  } else if constexpr (std::is_same_v<Element, BFloat>) {
    return same_bits<float>(u32{static_cast<u16>(element)} << 16);
  } else {
    return element;
  }
}

template <class Element>
FGC_INLINE Element narrow(Wide<Element> value) {
  if constexpr (std::is_same_v<Element, Half>) {
    return Half{float_to_half(value)};
  } else if constexpr (std::is_same_v<Element, BFloat>) {
    return BFloat{static_cast<u16>(is_nan(value) ? 0x7fff : round_off(same_bits<u32>(value), 16))};
  } else {
    return static_cast<Element>(value);
  }
}

// Calls f with a zero of a codec's float type, which must have at least 16 bits.
FGC_ANY_CALLEE
template <class F>
FGC_INLINE void with_float(const Codec& codec, F f) {
  if (codec.width == 8) {
    f(double{});
  } else if (codec.width == 4) {
    f(float{});
  } else if (codec.largest == 0x7c00) {
    f(Half{});
  } else {
    f(BFloat{});
  }
}

// Calls f with a zero of the codec's float type, or of an unsigned one of its width.
template <class F>
void with_element(const Codec& codec, F f) {
  codec.kind == Kind::kFloat ? with_float(codec, f) : with_width(codec.width, f);
}

}  // namespace flaggems_cpp
