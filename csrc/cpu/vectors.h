// Vector instructions, chosen at run time: one source is compiled for each instruction set.
#pragma once

#include <cstring>
#include <utility>

#include "cpu/tuning.h"

namespace flaggems_cpp::cpu {

template <class T, int kLanes>
struct VectorOf {
  using Type [[gnu::vector_size(kLanes * sizeof(T))]] = T;
};

// Pass these by reference: how a wide one is passed by value depends on the instruction set.
template <class T, int kLanes>
using Vector = typename VectorOf<T, kLanes>::Type;

template <i64 kValue>
using Constant = std::integral_constant<i64, kValue>;

// Calls f(Constant<0>{}) to f(Constant<kCount - 1>{}).
template <i64 kCount, class F>
FGC_INLINE void unrolled(F f) {
  [&]<i64... kIndex>(std::integer_sequence<i64, kIndex...>) {
    (f(Constant<kIndex>{}), ...);
  }(std::make_integer_sequence<i64, kCount>{});
}

// Lane i of `out` becomes lane pick(i) of a's lanes followed by b's. `out` may be either.
template <class V, class Pick>
FGC_INLINE void shuffle(const V& a, const V& b, Pick /*pick*/, V& out) {
  [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
#ifdef __clang__
    out = __builtin_shufflevector(a, b, Pick{}(kLane)...);
#else
    using Lane = std::remove_cvref_t<decltype(a[0])>;
    out = __builtin_shuffle(a, b, V{static_cast<Lane>(Pick{}(kLane))...});
#endif
  }(std::make_integer_sequence<int, sizeof a / sizeof a[0]>{});
}

// Rearranges a matrix whose rows are the vectors, so that it holds column after column. Each round
// moves one bit of an element's lane into the number of its vector.
template <class V, std::size_t kRows>
FGC_INLINE void transpose(V (&rows)[kRows]) {
  constexpr int kLanes = sizeof rows[0] / sizeof rows[0][0];
  constexpr std::size_t kHalf = kRows / 2;
  const auto zip_low = [](int i) { return i % 2 * kLanes + i / 2; };
  const auto zip_high = [](int i) { return i % 2 * kLanes + (kLanes + i) / 2; };
#pragma GCC unroll 4
  for (std::size_t done = 1; done < kRows; done *= 2) {
    V old[kRows];
#pragma GCC unroll 16
    for (std::size_t k = 0; k < kRows; ++k) {
      old[k] = rows[k];
    }
#pragma GCC unroll 8
    for (std::size_t k = 0; k < kHalf; ++k) {
      shuffle(old[k], old[kHalf + k], zip_low, rows[2 * k]);
      shuffle(old[k], old[kHalf + k], zip_high, rows[2 * k + 1]);
    }
  }
}

// Reads a chunk at each from(k), as many as a chunk has elements, and writes them as the columns of
// as many rows, `pitch` bytes apart.
template <class Raw, class From>
FGC_INLINE void transpose_chunks(From from, char* to, i64 pitch) {
  constexpr i64 kSide = kChunkBytes / sizeof(Raw);
  Vector<Raw, kSide> square[kSide];
  unrolled<kSide>([&](i64 k) { std::memcpy(&square[k], from(k), kChunkBytes); });
  transpose(square);
  unrolled<kSide>([&](i64 k) { std::memcpy(to + k * pitch, &square[k], kChunkBytes); });
}

// The size of the vectors in use: 64 with AVX-512, 32 with AVX2, and 16 with NEON or SSE2.
inline i64 vector_bytes() {
#ifdef __x86_64__
  if (tuning.vector_bytes >= 32 && __builtin_cpu_supports("avx2") &&
      __builtin_cpu_supports("bmi2")) {
    const bool avx512 = __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
                        __builtin_cpu_supports("avx512dq");
    return tuning.vector_bytes >= 64 && avx512 ? 64 : 32;
  }
#endif
  return 16;
}

// It takes a copy of f, whose captures no store can then seem to change.
template <i64 kBytes, class F>
auto run_with_vectors(F f) {
  if constexpr (std::is_invocable_v<F&>) {
    return f();
  } else {
    return f(Constant<kBytes>{});
  }
}

template <class F>
__attribute__((flatten)) auto run_with_baseline(F& f) {
  return run_with_vectors<16>(f);
}

#ifdef __x86_64__
// Every processor with AVX2 and BMI2 runs these.
#define FGC_SCALAR_EXTRAS "bmi,bmi2,lzcnt,popcnt,prfchw,"
#define FGC_AVX512 __attribute__((target(FGC_SCALAR_EXTRAS "avx512vl,avx512bw,avx512dq")))

template <class F>
__attribute__((target(FGC_SCALAR_EXTRAS "avx2"), flatten)) auto run_with_avx2(F& f) {
  return run_with_vectors<32>(f);
}

template <class F>
FGC_AVX512 __attribute__((flatten)) auto run_with_avx512(F& f) {
  return run_with_vectors<64>(f);
}
#endif

// Runs f, with all that it inlines compiled for the best instructions that this processor has. If f
// takes an argument, that is vector_bytes() as a Constant. Where wider vectors than some would gain
// nothing, kMostBytes spares their copy.
template <i64 kMostBytes = 64, class F>
auto vectorized(F f) {
#ifdef __SANITIZE_ADDRESS__
  // A sanitizer learns nothing from more copies of the same code, and compiles them slowly.
  if constexpr (std::is_invocable_v<F&>) {
    return f();
  } else
#endif
  {
#ifdef __x86_64__
    if constexpr (kMostBytes >= 64) {
      if (vector_bytes() >= 64) {
        return run_with_avx512(f);
      }
    }
    if constexpr (kMostBytes >= 32) {
      if (vector_bytes() >= 32) {
        return run_with_avx2(f);
      }
    }
#endif
    return run_with_baseline(f);
  }
}

}  // namespace flaggems_cpp::cpu
