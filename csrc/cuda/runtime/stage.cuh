// What a stage is: one kernel, written as a struct whose fields are its arguments. It declares:
//
//   static constexpr Traits kTraits;   the shape of its blocks
//   struct Shared;                     its shared memory, if it has any
//   using Answer = ...;                what it tells the host, if anything
//   u32 blocks(u32 full) const;        the blocks that it can use, where `full` fill the GPU
//   void run(grid[, shared][, reply]) const;
//
// A stage whose shared memory is sized at run time also has shared_bytes(), and one that may depend
// on a large L1 has needs_cache(). Host code, the *driver*, hands stages to a Launcher.
#pragma once

#include <cuda_runtime.h>

#include "cuda/runtime/reply.cuh"
#include "cuda/runtime/span.h"

namespace flaggems_cpp::cuda {

// The usual size of a block, and the largest.
inline constexpr u32 kThreads = 256;
inline constexpr u32 kMostThreads = 1024;

// With this many scattered reads, a larger L1 is worth the wait for the kernel before.
inline constexpr u32 kManyReads = 1 << 22;

// No grid that has scratch for each of its blocks is larger.
inline constexpr u32 kMaxBlocks = 2048;

enum class Scope : u8 {
  kGrid,
  // It uses none of the words that a call needs cleared, so it can clear them on its way.
  kIndependentGrid,
  kOneBlock,  // It has no blocks().
};

struct Traits {
  u32 threads = kThreads;
  u32 per_multiprocessor = 4;  // Blocks; this sets the registers that a thread may have.
  Scope scope = Scope::kGrid;
};

// A block's place among those that share a stage's work.
template <u32 kBlockThreads>
struct GridOf {
  static constexpr u32 kThreads = kBlockThreads;
  static constexpr u32 kWarps = kThreads / 32;

  u32 block;
  u32 blocks;

  FGC_DEVICE u32 thread() const { return block * kThreads + threadIdx.x; }
  FGC_DEVICE u32 threads() const { return blocks * kThreads; }
  FGC_DEVICE u32 warps() const { return blocks * kWarps; }
  // Neighbouring warps sit in different blocks, so that a few of them still spread over the GPU.
  FGC_DEVICE u32 spread_warp() const { return threadIdx.x / 32 * blocks + block; }
  FGC_DEVICE u32 spread_thread() const { return 32 * spread_warp() + threadIdx.x % 32; }
};

using Grid = GridOf<kThreads>;

FGC_INLINE u32 blocks_for(u64 items, u32 per_block, u32 most) {
  return static_cast<u32>(clamp<u64>(ceil_div<u64>(items, per_block), 1, most));
}

// The block's dynamic shared memory. It opens with a word per warp for the block-wide primitives.
inline constexpr u32 kReservedSharedBytes = 32 * sizeof(u32);

FGC_DEVICE char* shared_memory() {
  extern __shared__ uint4 dynamic_shared[];
  return reinterpret_cast<char*>(dynamic_shared);
}

template <class Stage>
concept HasShared = requires { typename Stage::Shared; };

template <class Stage>
concept HasAnswer = requires { typename Stage::Answer; };

template <class Stage>
concept SizesShared = requires(const Stage& stage) { stage.shared_bytes(); };

template <class Stage>
u32 shared_bytes_of([[maybe_unused]] const Stage& stage) {
  if constexpr (SizesShared<Stage>) {
    return stage.shared_bytes();
  } else if constexpr (HasShared<Stage>) {
    return sizeof(typename Stage::Shared);
  } else {
    return 0;
  }
}

template <class Stage, class... Arguments>
FGC_DEVICE void run_and_reply(const Stage& stage, [[maybe_unused]] volatile u64* answer,
                              Arguments&... arguments) {
  if constexpr (HasAnswer<Stage>) {
    stage.run(arguments..., Reply<typename Stage::Answer>(answer));
  } else {
    stage.run(arguments...);
  }
}

// Calls run() with what the stage declares.
template <class Stage>
FGC_DEVICE void run_stage(const Stage& stage, volatile u64* answer) {
  const GridOf<Stage::kTraits.threads> grid{blockIdx.x, gridDim.x};
  if constexpr (HasShared<Stage>) {
    run_and_reply(
        stage, answer, grid,
        *reinterpret_cast<typename Stage::Shared*>(shared_memory() + kReservedSharedBytes));
  } else {
    run_and_reply(stage, answer, grid);
  }
}

}  // namespace flaggems_cpp::cuda
