// Warp-wide primitives. All 32 lanes must call each of them together.
#pragma once

#include <cub/warp/warp_scan.cuh>

#include "cuda/runtime/stage.cuh"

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

// From sm_80 on a reduction is one instruction. Before that it takes five shuffles.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
template <class Combine>
FGC_DEVICE u32 warp_reduce(u32 value, Combine combine) {
  FGC_UNROLL
  for (int step = 1; step < 32; step *= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, step));
  }
  return value;
}

FGC_DEVICE u32 warp_sum(u32 value) {
  return warp_reduce(value, [](u32 a, u32 b) { return a + b; });
}

FGC_DEVICE u32 warp_min(u32 value) {
  return warp_reduce(value, [](u32 a, u32 b) { return min(a, b); });
}

FGC_DEVICE u32 warp_or(u32 value) {
  return warp_reduce(value, [](u32 a, u32 b) { return a | b; });
}
#else
FGC_DEVICE u32 warp_sum(u32 value) {
  return __reduce_add_sync(kAllLanes, value);
}

FGC_DEVICE u32 warp_min(u32 value) {
  return __reduce_min_sync(kAllLanes, value);
}

FGC_DEVICE u32 warp_or(u32 value) {
  return __reduce_or_sync(kAllLanes, value);
}
#endif

FGC_DEVICE u64 warp_min(u64 value) {
  const u32 own = static_cast<u32>(value >> 32);
  const u32 high = warp_min(own);
  return u64{high} << 32 | warp_min(own == high ? static_cast<u32>(value) : kMaxU32);
}

FGC_DEVICE u64 warp_max(u64 value) {
  return ~warp_min(~value);
}

FGC_DEVICE u64 warp_or(u64 value) {
  return u64{warp_or(static_cast<u32>(value >> 32))} << 32 | warp_or(static_cast<u32>(value));
}

FGC_DEVICE u32 warp_exclusive_sum(u32 value) {
  using Scan = CUB_NS_QUALIFIER::WarpScan<u32>;
  Scan::TempStorage unused;  // A full warp scans by shuffles alone.
  u32 sum = 0;
  Scan(unused).ExclusiveSum(value, sum);
  return sum;
}

// The last number below `count` that passes a test, or else 0. Those that pass must come first.
template <class Test>
FGC_DEVICE u32 warp_search(u32 count, Test passes) {
  u32 low = 0;
  for (u32 left = count; left > 1;) {
    const u32 step = ceil_div(left, 32U);
    const u32 ahead = lane() * step;
    const u32 skipped =
        __popc(warp_ballot(lane() != 0 && ahead < left && passes(low + ahead))) * step;
    low += skipped;
    left = min(step, left - skipped);
  }
  return low;
}

// The number of set bits below `bit`.
FGC_DEVICE u32 count_below(u32 bits, u32 bit) {
  return __popc(bits & ((1U << bit) - 1));
}

// The lanes around this one that hold the same value.
struct LaneRun {
  u32 first;
  u32 length;
};

FGC_DEVICE LaneRun run_of(u32 value) {
  const u32 starts = warp_ballot(__shfl_up_sync(kAllLanes, value, 1) != value) | 1;
  const u32 later = starts >> 1 >> lane();
  const u32 first = bit_length(starts & (kAllLanes >> (31 - lane()))) - 1;
  return {first, (later != 0 ? lane() + __ffs(static_cast<int>(later)) : 32) - first};
}

}  // namespace flaggems_cpp::cuda
