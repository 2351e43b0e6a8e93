// Loops that share items out among the threads of a block or a grid, and stages that are no more.
#pragma once

#include "cuda/primitives/warp.cuh"
#include "cuda/runtime/arena.h"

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

// Sets `count` words, which start at a multiple of 16 bytes.
struct Fill {
  static constexpr Traits kTraits{"fill"};

  Span<u32> words;
  u32 count;
  u32 value;

  u32 blocks(u32 full) const { return blocks_for(count, 8 * kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    const Span<uint4> quads = words.as<uint4>();
    const uint4 four{value, value, value, value};
    grid_for(grid, count / 4, [&](u32 i) { quads[i] = four; });
    grid_for(grid, count % 4, [&](u32 i) { words[count - 1 - i] = value; });
  }
};

// For the checked build: moves a call to another phase, and poisons the buffers that come to life.
struct EnterPhase {
  static constexpr Traits kTraits{"phase"};

  Ledger ledger;
  Phases phase;  // A call starts by entering none.

  static u32 blocks(u32 /*full*/) { return 1; }

  FGC_DEVICE void run(Grid grid) const {
    constexpr u32 kPoison = 0xdeadbeef;
    if (grid.block != 0) {
      return;
    }
    for (u32 k = 0; k < ledger.size; ++k) {
      const Ledger::Entry& entry = ledger.entry[k];
      if ((entry.lifetime & phase) != 0 && (entry.lifetime & *ledger.now) == 0) {
        for (u64 i = threadIdx.x; i < entry.count; i += kThreads) {
          entry.words[i] = kPoison;
        }
      }
    }
    sync_block();
    if (threadIdx.x == 0) {
      *ledger.now = phase;
    }
  }
};

}  // namespace flaggems_cpp::cuda
