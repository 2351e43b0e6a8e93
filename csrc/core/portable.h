// Integer types and bit helpers that compile for both the host and the device.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define FGC_INLINE __host__ __device__ __forceinline__
// Lets a template call host-only code when the host calls it.
#define FGC_ANY_CALLEE _Pragma("nv_exec_check_disable")
#else
#define FGC_ANY_CALLEE
#define FGC_INLINE inline __attribute__((always_inline))
#endif

#ifdef __CUDA_ARCH__
#define FGC_UNROLL _Pragma("unroll")
#define FGC_UNROLL_BY_4 _Pragma("unroll 4")
#define FGC_NO_UNROLL _Pragma("unroll 1")
#else
#define FGC_UNROLL
#define FGC_UNROLL_BY_4
#define FGC_NO_UNROLL
#endif

namespace flaggems_cpp {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = unsigned long long;  // The type that CUDA's 64-bit atomics take.
using i64 = std::int64_t;

inline constexpr u32 kMaxU32 = ~u32{0};
// In place of a slice, group or slot number: there is none. It exceeds every real one.
inline constexpr u32 kNone = kMaxU32;
inline constexpr u64 kMaxKey = ~u64{0};

template <class T>
FGC_INLINE constexpr T min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
FGC_INLINE constexpr T max(T a, T b) {
  return a < b ? b : a;
}

template <class T>
FGC_INLINE constexpr T clamp(T value, T low, T high) {
  return min(max(value, low), high);
}

template <class T>
FGC_INLINE constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}

// The number of bits up to and including the highest set one.
FGC_INLINE int bit_length(u64 x) {
#ifdef __CUDA_ARCH__
  return 64 - __clzll(static_cast<long long>(x));
#else
  return 64 - std::countl_zero(x);
#endif
}

FGC_INLINE int bit_length(u32 x) {
#ifdef __CUDA_ARCH__
  return 32 - __clz(static_cast<int>(x));
#else
  return 32 - std::countl_zero(x);
#endif
}

FGC_INLINE int bit_length(i64 x) {
  return bit_length(static_cast<u64>(x));
}

// Requires x != 0.
FGC_INLINE int trailing_zeros(u64 x) {
#ifdef __CUDA_ARCH__
  return __ffsll(static_cast<long long>(x)) - 1;
#else
  return std::countr_zero(x);
#endif
}

FGC_INLINE constexpr u64 low_mask(int bits) {
  return bits >= 64 ? kMaxKey : (u64{1} << bits) - 1;
}

// A pseudo-random function of x.
FGC_INLINE constexpr u32 scramble(u32 x) {
  x = (x + 0x6b43a9b5U) * 0x9e3779b1U;
  x = (x ^ (x >> 15)) * 0x85ebca77U;
  x = (x ^ (x >> 13)) * 0xc2b2ae3dU;
  return x ^ (x >> 16);
}

// Maps a uniform 32-bit value onto [0, range).
FGC_INLINE constexpr u32 scale_to(u32 uniform, u32 range) {
  return static_cast<u32>((u64{uniform} * range) >> 32);
}

// Calls f with a zero of the unsigned type that is `width` bytes wide.
FGC_ANY_CALLEE
template <class F>
FGC_INLINE auto with_width(int width, F f) {
  switch (width) {
    case 1:
      return f(u8{});
    case 2:
      return f(u16{});
    case 4:
      return f(u32{});
    default:
      return f(u64{});
  }
}

}  // namespace flaggems_cpp
