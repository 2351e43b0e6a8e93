// The stages that fill memory.
#pragma once

#include "cuda/primitives/loops.cuh"
#include "cuda/runtime/arena.h"

namespace flaggems_cpp::cuda {

// Sets `count` words, which start at a multiple of 16 bytes.
struct Fill {
  static constexpr Traits kTraits{};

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
  static constexpr Traits kTraits{kThreads, 1, Scope::kOneBlock};

  Ledger ledger;
  Phases phase;  // A call starts by entering none.

  FGC_DEVICE void run(Grid /*grid*/) const {
    constexpr u32 kPoison = 0xdeadbeef;
    for (u32 k = 0; k < ledger.size; ++k) {
      const Ledger::Entry& entry = ledger.entry[k];
      if ((entry.lifetime & phase) != 0 && (entry.lifetime & *ledger.now) == 0) {
        for (u64 i = threadIdx.x; i < entry.count; i += kThreads) {
          entry.words[i] = kPoison;
        }
      }
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      *ledger.now = phase;
    }
  }
};

}  // namespace flaggems_cpp::cuda
