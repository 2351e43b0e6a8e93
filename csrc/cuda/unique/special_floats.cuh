// Notes what the codes of floats do not tell: the sign of the first zero, and the bits of the NaNs.
#pragma once

#include "cuda/slices/elements.cuh"
#include "cuda/unique/elements.h"

namespace flaggems_cpp::cuda {

// Starts from zeros.
struct SpecialFloats {
  u64 nan_ones;   // The bits that are set in some NaN,
  u64 nan_zeros;  // and those that are clear in some.
  u32 nan_count;
  u32 inverted_first_zero;

  template <class Raw>
  FGC_DEVICE void note(const SliceView& view, u32 i, Word<Raw> code) {
    constexpr Raw kZeroCode = Raw{1} << (8 * sizeof(Raw) - 1);
    inverted_first_zero = code == kZeroCode ? max(inverted_first_zero, ~i) : inverted_first_zero;
    if (code == static_cast<Raw>(kMaxKey)) {
      const Raw raw = load<Raw>(view.data + i * view.slice_stride);
      nan_ones |= raw;
      nan_zeros |= static_cast<Raw>(~raw);
      ++nan_count;
    }
  }

  // The same for the bits of neighbouring elements, which a thread must get in order. It looks at
  // them a second time if they have a NaN or its first zero.
  template <class Raw, u32 kCount>
  FGC_DEVICE void note_all(const SliceView& view, u32 first, const Word<Raw> (&raw)[kCount]) {
    constexpr Word<Raw> kMagnitude = static_cast<Raw>(kMaxKey) >> 1;
    Word<Raw> least = kMagnitude;
    Word<Raw> most = 0;
    FGC_UNROLL
    for (const Word<Raw> bits : raw) {
      least = min(least, bits & kMagnitude);
      most = max(most, bits & kMagnitude);
    }
    if ((least == 0 && inverted_first_zero == 0) ||
        most > static_cast<Word<Raw>>(view.codec.largest)) {
      FGC_NO_UNROLL
      for (u32 i = first; i < first + kCount; ++i) {
        note<Raw>(view, i, view.code<Raw>(view.slice(i), 0));
      }
    }
  }

  // Whole warps call this with what each lane has noted.
  FGC_DEVICE void merge(const SpecialFloats& own) {
    const SpecialFloats all{warp_or(own.nan_ones), warp_or(own.nan_zeros), warp_sum(own.nan_count),
                            ~warp_min(~own.inverted_first_zero)};
    if (lane() == 0 && all.nan_count != 0) {
      atomicOr(&nan_ones, all.nan_ones);
      atomicOr(&nan_zeros, all.nan_zeros);
      atomicAdd(&nan_count, all.nan_count);
    }
    if (lane() == 0 && all.inverted_first_zero != 0) {
      atomicMax(&inverted_first_zero, all.inverted_first_zero);
    }
  }

  FGC_DEVICE Nans nans() const {
    return {nan_ones, (nan_ones & nan_zeros) == 0 ? 1U : 0U, nan_count};
  }

  // The view's codec, with the zero that stands for both.
  template <class Raw>
  FGC_DEVICE Codec codec_for(const SliceView& view) const {
    const bool negative =
        inverted_first_zero != 0 && load<Raw>(view.slice(~inverted_first_zero)) != 0;
    return view.codec.with_zero(negative);
  }
};

}  // namespace flaggems_cpp::cuda
