// Block-wide sums and scans. Every thread of the block must call each of them.
#pragma once

#include "cuda/primitives/warp.cuh"

namespace flaggems_cpp::cuda {

struct Scan {
  u32 before;
  u32 total;
};

// Returns, in lane w of every warp, the value that warp w passed; in the other lanes zero.
template <u32 kBlockThreads>
FGC_DEVICE u32 gather_warps(u32 value) {
  u32* const values = reinterpret_cast<u32*>(shared_memory());
  if (lane() == 0) {
    values[warp()] = value;
  }
  __syncthreads();
  value = lane() < kBlockThreads / 32 ? values[lane()] : 0;
  __syncthreads();
  return value;
}

// Scans one value per warp.
template <u32 kBlockThreads = kThreads>
FGC_DEVICE Scan scan_warps(u32 warp_total) {
  const u32 sum = gather_warps<kBlockThreads>(warp_total);
  return {warp_sum(lane() < warp() ? sum : 0), warp_sum(sum)};
}

template <u32 kBlockThreads = kThreads>
FGC_DEVICE Scan block_scan(u32 value) {
  const Scan warps = scan_warps<kBlockThreads>(warp_sum(value));
  return {warps.before + warp_exclusive_sum(value), warps.total};
}

template <u32 kBlockThreads = kThreads>
FGC_DEVICE u32 block_sum(u32 value) {
  return warp_sum(gather_warps<kBlockThreads>(warp_sum(value)));
}

template <u32 kBlockThreads = kThreads>
FGC_DEVICE u32 block_or(u32 value) {
  return warp_or(gather_warps<kBlockThreads>(warp_or(value)));
}

template <u32 kBlockThreads = kThreads>
FGC_DEVICE u32 block_max(u32 value) {
  return ~warp_min(~gather_warps<kBlockThreads>(~warp_min(~value)));
}

// Calls put(i, the sum of the earlier values) for i < count and returns the total. It suits arrays
// in shared memory: a thread owns a run, whose odd length avoids bank conflicts, and reads it
// twice. Ends with a barrier.
template <u32 kBlockThreads = kThreads, class Value, class Put>
FGC_DEVICE u32 scan_array(u32 count, Value value, Put put) {
  const u32 run = ceil_div(count, kBlockThreads) | 1;
  const u32 end = min((threadIdx.x + 1) * run, count);
  u32 sum = 0;
  FGC_NO_UNROLL
  for (u32 i = threadIdx.x * run; i < end; ++i) {
    sum += value(i);
  }
  Scan scan = block_scan<kBlockThreads>(sum);
  FGC_NO_UNROLL
  for (u32 i = threadIdx.x * run; i < end; ++i) {
    const u32 own = value(i);
    put(i, scan.before);
    scan.before += own;
  }
  __syncthreads();
  return scan.total;
}

}  // namespace flaggems_cpp::cuda
