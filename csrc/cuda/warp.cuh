// Warp-wide primitives. All 32 lanes must call each of them together.
#pragma once

#include <cuda_runtime.h>

#include <cub/warp/warp_scan.cuh>

#include "core/portable.h"

#define FGC_DEVICE __device__ __forceinline__
// A stage that is called from several places, or needs all the registers for itself.
#define FGC_STAGE inline __device__ __noinline__

namespace flaggems_cpp::cuda {

inline constexpr u32 kAllLanes = ~u32{0};

FGC_DEVICE u32 lane() {
  return threadIdx.x % 32;
}

FGC_DEVICE u32 warp() {
  return threadIdx.x / 32;
}

FGC_DEVICE bool warp_any(bool condition) {
  return __any_sync(kAllLanes, static_cast<int>(condition)) != 0;
}

FGC_DEVICE u32 warp_ballot(bool condition) {
  return __ballot_sync(kAllLanes, static_cast<int>(condition));
}

FGC_DEVICE u32 warp_sum(u32 value) {
  return __reduce_add_sync(kAllLanes, value);
}

FGC_DEVICE u32 warp_exclusive_sum(u32 value) {
  using Scan = CUB_NS_QUALIFIER::WarpScan<u32>;
  Scan::TempStorage unused;  // A full warp scans by shuffles alone.
  u32 sum = 0;
  Scan(unused).ExclusiveSum(value, sum);
  return sum;
}

FGC_DEVICE u64 warp_min(u64 value) {
  const u32 own = static_cast<u32>(value >> 32);
  const u32 high = __reduce_min_sync(kAllLanes, own);
  return u64{high} << 32 |
         __reduce_min_sync(kAllLanes, own == high ? static_cast<u32>(value) : kNone);
}

FGC_DEVICE u64 warp_max(u64 value) {
  return ~warp_min(~value);
}

FGC_DEVICE u64 warp_or(u64 value) {
  return u64{__reduce_or_sync(kAllLanes, static_cast<u32>(value >> 32))} << 32 |
         __reduce_or_sync(kAllLanes, static_cast<u32>(value));
}

// The number of set bits below `bit`.
FGC_DEVICE u32 count_below(u32 bits, u32 bit) {
  return __popc(bits & ((1U << bit) - 1));
}

// Takes `slots` slots from a shared counter for the warp, and returns the first.
FGC_DEVICE u32 warp_reserve(u32* counter, u32 slots) {
  return __shfl_sync(kAllLanes, lane() == 0 && slots != 0 ? atomicAdd(counter, slots) : 0, 0);
}

// Tells the compiler that a pointer read from memory is a global one.
template <class T>
FGC_DEVICE T* global(T* pointer) {
#ifdef __CUDA_ARCH__
  __builtin_assume(__isGlobal(pointer));
#endif
  return pointer;
}

// The block's dynamic shared memory.
FGC_DEVICE char* shared_memory() {
  extern __shared__ uint4 dynamic_shared[];
  return reinterpret_cast<char*>(dynamic_shared);
}

}  // namespace flaggems_cpp::cuda
