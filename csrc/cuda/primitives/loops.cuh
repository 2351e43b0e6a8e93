// Loops that share items out among the threads of a block or a grid.
#pragma once

#include "cuda/primitives/warp.cuh"
#include "cuda/runtime/span.h"

namespace flaggems_cpp::cuda {

template <u32 kBlockThreads = kThreads, class F>
FGC_DEVICE void block_for(u32 count, F f) {
  FGC_NO_UNROLL
  for (u32 i = threadIdx.x; i < count; i += kBlockThreads) {
    f(i);
  }
}

template <u32 kBlockThreads, class F>
FGC_DEVICE void grid_for(GridOf<kBlockThreads> grid, u32 count, F f) {
  FGC_NO_UNROLL
  for (u32 i = grid.thread(); i < count; i += grid.threads()) {
    f(i);
  }
}

// Calls f(i, i < count) with whole warps.
template <class F>
FGC_DEVICE void grid_for_warps(Grid grid, u32 count, F f) {
  for (u32 base = 32 * grid.spread_warp(); base < count; base += grid.threads()) {
    f(base + lane(), base + lane() < count);
  }
}

// The same where an item is work for a whole warp. Warps take turns with runs of `run` items, which
// evens that out, and each takes as many runs at once as it has lanes for.
template <class F>
FGC_DEVICE void grid_for_runs(Grid grid, u32 count, u32 run, F f) {
  const u32 turn = grid.warps() * run;
  const u32 runs = 32 / run;
  const u32 ahead = lane() / run * turn + lane() % run;
  for (u32 base = grid.spread_warp() * run; base < count; base += runs * turn) {
    f(base + ahead, lane() < runs * run && ahead < count - base);
  }
}

// Calls use(i, fetch(i)) for i from `first` in steps, with several fetches in flight. A fetch must
// not write.
template <u32 kBatch = 4, class Fetch, class Use>
FGC_DEVICE void map_strided(u32 first, u32 step, u32 count, Fetch fetch, Use use) {
  FGC_NO_UNROLL
  for (u64 start = first; start < count; start += u64{kBatch} * step) {
    const u32 i = static_cast<u32>(start);
    decltype(fetch(i)) values[kBatch] = {};
    FGC_UNROLL
    for (u32 k = 0; k < kBatch; ++k) {
      if (k == 0 || k * step < count - i) {
        values[k] = fetch(i + k * step);
      }
    }
    FGC_UNROLL
    for (u32 k = 0; k < kBatch; ++k) {
      if (k == 0 || k * step < count - i) {
        use(i + k * step, values[k]);
      }
    }
  }
}

// Gets array[first + k * kStep] for the k * kStep below `count`, and otherwise `rest`. All these
// loads are in flight at once, which a fetch that computes with what it loads may prevent.
template <u32 kStep, class T, u32 kBatch>
FGC_DEVICE void load_strided(Span<T> array, u32 first, u32 count, u32 (&words)[kBatch],
                             u32 rest = 0) {
  FGC_UNROLL
  for (u32 k = 0; k < kBatch; ++k) {
    words[k] = k * kStep < count ? array[u64{first} + k * kStep] : rest;
  }
}

template <class Fetch, class Use>
FGC_DEVICE void grid_map(Grid grid, u32 count, Fetch fetch, Use use) {
  map_strided(grid.spread_thread(), grid.threads(), count, fetch, use);
}

// The range of items that a block owns, in whole warps' worth.
struct Share {
  u32 begin;
  u32 end;

  template <u32 kBlockThreads>
  static FGC_DEVICE Share of(GridOf<kBlockThreads> grid, u32 count) {
    const u32 size = ceil_div(count, 32 * grid.blocks) * 32;
    return {min(grid.block * size, count), min((grid.block + 1) * size, count)};
  }
};

}  // namespace flaggems_cpp::cuda
