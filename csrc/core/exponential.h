// The exponential of a number that is not positive.
#pragma once

#include <cmath>

#include "core/floats.h"

namespace flaggems_cpp {

FGC_INLINE double exponential(double x) {
  return std::exp(x);
}

// The host's library has one too, but a loop that calls it is not vectorised.
FGC_INLINE float exponential(float x) {
#ifdef __CUDA_ARCH__
  return expf(x);
#else
  // x is n ln(2) + r, where n is whole and r at most half of ln(2). Below -104 the result is 0.
  constexpr float kRounding = 0x1.8p23F;
  const float clamped = max(x, -104.0F);
  const float shifted = clamped * 1.44269504F + kRounding;
  const float n = shifted - kRounding;
  const float r = clamped - n * 0.693359375F + n * 2.12194440e-4F;
  // Taylor's series, whose next term is below a tenth of the last bit.
  const float square = r * r;
  const float high = 1.0F / 24 + r * (1.0F / 120) + square * (1.0F / 720 + r * (1.0F / 5040));
  const float series = 1 + (r + square * (0.5F + r * (1.0F / 6) + square * high));
  // 2^n comes in two factors, since it may be subnormal.
  return series * same_bits<float>((same_bits<u32>(shifted) + 127 + 32) << 23) * 0x1p-32F;
#endif
}

}  // namespace flaggems_cpp
