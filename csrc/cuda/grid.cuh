// Barriers, loops and scans for a cooperative grid of kThreads-wide blocks. Every thread of the
// block, or of the grid, must call them.
#pragma once

#include <cooperative_groups.h>

#include "core/key_plan.h"
#include "cuda/block_shape.cuh"
#include "cuda/cache.cuh"
#include "cuda/stage.h"

namespace flaggems_cpp::cuda::inline FGC_SHAPE {

// The part of shared memory that outlives a stage.
struct BlockState {
  KeyPlan plan;
  bool guessed;  // The plan is complete if all slices fit it, which packing has to check.
  u64 warp_values[2][kWarps];
  u32 warp_sums[kWarps];
  u32 counter;
  u32 stages;
  u64* timeline;
  u64* mailbox;  // Null once the number of groups has been reported.
};

inline constexpr u32 kStageSharedBytes = 96 << 10;

FGC_DEVICE BlockState& block_state() {
  return *reinterpret_cast<BlockState*>(shared_memory());
}

// The rest, which each stage lays out for itself.
template <class Layout>
FGC_DEVICE Layout& stage_memory() {
  static_assert(sizeof(Layout) <= kStageSharedBytes);
  return *reinterpret_cast<Layout*>(shared_memory() + sizeof(BlockState));
}

FGC_DEVICE u32 grid_thread() {
  return blockIdx.x * kThreads + threadIdx.x;
}

FGC_DEVICE u32 grid_threads() {
  return gridDim.x * kThreads;
}

// Neighbouring warps sit in different blocks, so that a few of them still spread over the GPU.
FGC_DEVICE u32 spread_warp() {
  return warp() * gridDim.x + blockIdx.x;
}

FGC_DEVICE u32 grid_warps() {
  return gridDim.x * kWarps;
}

FGC_DEVICE void record(Stage stage) {
  BlockState& state = block_state();
  if (threadIdx.x == 0 && state.timeline != nullptr && state.stages < kTimelineEntries) {
    u64 nanoseconds = 0;  // NOLINT(misc-const-correctness): written on the device.
#ifdef __CUDA_ARCH__
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
#endif
    u64* entry = state.timeline + 2 * u64{state.stages++};
    entry[0] = static_cast<u64>(stage);
    entry[1] = nanoseconds;
  }
}

FGC_DEVICE void start_grid(u64* timeline, u64* mailbox) {
  if (threadIdx.x == 0) {
    block_state().stages = 0;
    block_state().timeline = blockIdx.x == 0 ? timeline : nullptr;
    block_state().mailbox = mailbox;
  }
  record(Stage::kStart);
}

FGC_STAGE void grid_barrier(Stage ended) {
  if (gridDim.x == 1) {
    __syncthreads();
  } else {
    cooperative_groups::this_grid().sync();
  }
  record(ended);
}

// True if any block set its flag before the last barrier.
FGC_DEVICE bool any_block(const u32* flags) {
  return __syncthreads_or(threadIdx.x < gridDim.x && flags[threadIdx.x] != 0) != 0;
}

// Sends the host a non-zero word, unless one has gone already.
FGC_DEVICE void report(u64 word) {
  BlockState& state = block_state();
  if (grid_thread() == 0 && state.mailbox != nullptr) {
    *static_cast<volatile u64*>(state.mailbox) = word;
    state.mailbox = nullptr;
  }
}

template <class F>
FGC_DEVICE void grid_for(u32 count, F f) {
  FGC_NO_UNROLL
  for (u32 i = grid_thread(); i < count; i += grid_threads()) {
    f(i);
  }
}

// Calls f(i, i < count) with whole warps.
template <class F>
FGC_DEVICE void grid_for_warps(u32 count, F f) {
  for (u32 base = 32 * spread_warp(); base < count; base += grid_threads()) {
    f(base + lane(), base + lane() < count);
  }
}

// Calls use(i, fetch(i)) for i from `first` in steps, with several fetches in flight. A fetch must
// not write.
template <class Fetch, class Use>
FGC_DEVICE void map_strided(u32 first, u32 step, u32 count, Fetch fetch, Use use) {
  constexpr u32 kBatch = 4;
  FGC_NO_UNROLL
  for (u32 i = first; i < count; i += kBatch * step) {
    decltype(fetch(i)) values[kBatch] = {};
    FGC_UNROLL
    for (u32 k = 0; k < kBatch; ++k) {
      if (k == 0 || i + k * step < count) {
        values[k] = fetch(i + k * step);
      }
    }
    FGC_UNROLL
    for (u32 k = 0; k < kBatch; ++k) {
      if (k == 0 || i + k * step < count) {
        use(i + k * step, values[k]);
      }
    }
  }
}

template <class Fetch, class Use>
FGC_DEVICE void grid_map(u32 count, Fetch fetch, Use use) {
  map_strided(32 * spread_warp() + lane(), grid_threads(), count, fetch, use);
}

struct Scan {
  u32 before;
  u32 total;
};

// Scans one value per warp.
FGC_DEVICE Scan scan_warps(u32 warp_total) {
  u32* sums = block_state().warp_sums;
  if (lane() == 0) {
    sums[warp()] = warp_total;
  }
  __syncthreads();
  const u32 sum = lane() < kWarps ? sums[lane()] : 0;
  const Scan scan{warp_sum(lane() < warp() ? sum : 0), warp_sum(sum)};
  __syncthreads();
  return scan;
}

FGC_DEVICE Scan block_scan(u32 value) {
  const Scan warps = scan_warps(warp_sum(value));
  return {warps.before + warp_exclusive_sum(value), warps.total};
}

FGC_DEVICE u32 block_sum(u32 value) {
  return scan_warps(warp_sum(value)).total;
}

// The block must pass a barrier before it calls this again, or scans.
FGC_DEVICE u32 block_or(u32 value) {
  u32* values = block_state().warp_sums;
  value = __reduce_or_sync(kAllLanes, value);
  if (lane() == 0) {
    values[warp()] = value;
  }
  __syncthreads();
  return __reduce_or_sync(kAllLanes, values[lane() % kWarps]);
}

// Replaces each value in shared memory by replace(sum of the earlier weights, itself), and
// returns the total. A thread owns a run, whose odd length avoids bank conflicts.
template <class Weight, class Replace>
FGC_DEVICE u32 scan_in_place(u32* values, u32 count, Weight weight, Replace replace) {
  const u32 run = ceil_div(count, kThreads) | 1;
  const u32 end = lesser((threadIdx.x + 1) * run, count);
  u32 sum = 0;
  FGC_NO_UNROLL
  for (u32 i = threadIdx.x * run; i < end; ++i) {
    sum += weight(values[i]);
  }
  Scan scan = block_scan(sum);
  FGC_NO_UNROLL
  for (u32 i = threadIdx.x * run; i < end; ++i) {
    const u32 value = values[i];
    values[i] = replace(scan.before, value);
    scan.before += weight(value);
  }
  __syncthreads();
  return scan.total;
}

struct KeyRange {
  u64 low = kMaxKey;
  u64 high = 0;

  FGC_DEVICE void add(u64 key) {
    low = lesser(low, key);
    high = greater(high, key);
  }
};

// The block must pass a barrier before it calls this again.
FGC_DEVICE KeyRange block_range(KeyRange own) {
  auto& values = block_state().warp_values;
  own = {warp_min(own.low), warp_max(own.high)};
  if (lane() == 0) {
    values[0][warp()] = own.low;
    values[1][warp()] = own.high;
  }
  __syncthreads();
  return {warp_min(values[0][lane() % kWarps]), warp_max(values[1][lane() % kWarps])};
}

// Calls put(i, sum of the earlier values, value(i)) and returns the total. A warp owns a run of
// items. The grid must pass a barrier before it reads what was put, or scans again.
template <class Value, class Put>
FGC_DEVICE u32 grid_scan(u32* block_sums, u32 count, Value value, Put put) {
  constexpr u32 kBatch = 4;
  const u32 run = 32 * ceil_div(count, grid_threads());
  const u32 begin = lesser((blockIdx.x * kWarps + warp()) * run, count);
  const u32 end = lesser(begin + run, count);
  u32 sum = 0;
  for (u32 i = begin + lane(); i < end; i += 32) {
    sum += value(i);
  }
  const Scan warps = scan_warps(warp_sum(sum));
  if (threadIdx.x == 0) {
    block_sums[blockIdx.x] = warps.total;
  }
  grid_barrier(Stage::kScan);

  Scan blocks{0, 0};
  FGC_UNROLL
  for (u32 base = 0; base < kMaxBlocks; base += 32) {
    const u32 block = base + lane();
    const u32 total = block < gridDim.x ? block_sums[block] : 0;
    blocks.before += block < blockIdx.x ? total : 0;
    blocks.total += total;
  }
  u32 before = warp_sum(blocks.before) + warps.before;
  for (u32 base = begin; base < end; base += 32 * kBatch) {
    u32 values[kBatch];
    FGC_UNROLL
    for (u32 k = 0; k < kBatch; ++k) {
      const u32 i = base + 32 * k + lane();
      values[k] = i < end ? value(i) : 0;
    }
    FGC_UNROLL
    for (u32 k = 0; k < kBatch; ++k) {
      const u32 i = base + 32 * k + lane();
      const u32 offset = before + warp_exclusive_sum(values[k]);
      if (i < end) {
        put(i, offset, values[k]);
      }
      before += warp_sum(values[k]);
    }
  }
  return warp_sum(blocks.total);
}

}  // namespace flaggems_cpp::cuda::inline FGC_SHAPE
