// Facts that one stage leaves in device memory for later ones, so that the host need not wait.
#pragma once

#include <cuda_runtime.h>

#include "core/portable.h"

#define FGC_DEVICE __device__ __forceinline__
// A large lambda would be a call, through which a stage's fields are far slower to read.
#define FGC_INLINED_LAMBDA __attribute__((always_inline))
// A function that is called from several places, or needs all the registers for itself.
#define FGC_OUTLINED inline __device__ __noinline__

namespace flaggems_cpp::cuda {

// A barrier that tells every thread whether any passed true.
FGC_DEVICE bool block_any(bool condition) {
  return __syncthreads_or(static_cast<int>(condition)) != 0;
}

// A word that is *raised* while it holds the stamp. With a fresh stamp the same word is a new flag.
struct Flag {
  u32* word = nullptr;
  u32 stamp = 1;

  // Without a word it does nothing. Stores to one address queue, a nanosecond each, so it looks
  // first.
  FGC_DEVICE void raise_if(bool condition) const {
    if (condition && !allows()) {
      *word = stamp;
    }
  }
  // Without a word it is never raised.
  FGC_DEVICE bool raised() const {
    return word != nullptr && *static_cast<const volatile u32*>(word) == stamp;
  }
  // The same answer in the whole block, even while other blocks raise the flag. It is a barrier.
  FGC_DEVICE bool raised_for_block() const { return block_any(threadIdx.x == 0 && raised()); }
  // For a flag that is a condition: without a word there is none to meet. An earlier kernel has
  // written it, so it is read through L1, which keeps a whole grid from queueing for it.
  FGC_DEVICE bool allows() const { return word == nullptr || *word == stamp; }
};

// A number that the host knows, or of which it knows a bound while an earlier stage left the rest.
struct Count {
  u32 most = 0;
  const u32* on_device = nullptr;

  Count() = default;
  // NOLINTNEXTLINE(google-explicit-constructor): a known count is a number.
  FGC_INLINE Count(u32 most, const u32* on_device = nullptr) : most(most), on_device(on_device) {}

  FGC_INLINE bool known() const { return on_device == nullptr; }
  FGC_DEVICE u32 get() const { return known() ? most : *on_device; }
};

}  // namespace flaggems_cpp::cuda
