// What a stage is, and what it is given.
//
// A stage is one step of the whole GPU, with no waiting between blocks inside it. It is a struct
// whose fields are its arguments, and which declares:
//
//   static constexpr Traits kTraits;   its name and the shape of its blocks
//   struct Shared;                     its shared memory, if it has any
//   using Answer = ...;                what it tells the driver, if anything
//   u32 blocks(u32 full) const;        the blocks that it can use, where `full` fill the GPU
//   void run(grid[, shared][, reply]) const;
//
// A stage whose shared memory is sized at run time also has shared_bytes(), and one that may depend
// on a large L1 has needs_cache(). run() must work for any number of blocks. A driver hands stages
// to a runner: the Launcher makes each a kernel, and the Resident runs them all in one.
#pragma once

#include <cuda_runtime.h>

#include <cstring>

#include "cuda/runtime/span.h"

#define FGC_DEVICE __device__ __forceinline__
// A function that is called from several places, or needs all the registers for itself.
#define FGC_OUTLINED inline __device__ __noinline__

// A driver runs where its runner does. The file that builds the resident kernel defines
// FGC_RESIDENT. Drivers are inlined there, which spares the usual paths a stack. One that is long
// and runs for long is an FGC_SIDE_DRIVER instead, and is called through aside().
#ifdef FGC_RESIDENT
#define FGC_DRIVER FGC_DEVICE
#define FGC_SIDE_DRIVER FGC_OUTLINED
#else
#define FGC_DRIVER inline
#define FGC_SIDE_DRIVER inline
#endif

namespace flaggems_cpp::cuda {

// The usual size of a block, and that of the resident kernel's.
inline constexpr u32 kThreads = 256;

// With this many scattered reads, a larger L1 is worth the wait for the kernel before.
inline constexpr u32 kManyReads = 1 << 22;

// No grid that has scratch for each of its blocks is larger.
inline constexpr u32 kMaxBlocks = 2048;

// Which blocks run a stage. The Launcher gives either of the last two a single block.
enum class Scope : u8 {
  kGrid,
  // In the resident kernel each block does all the work for itself. The next stage starts without a
  // barrier, so it must not overwrite what this one reads.
  kEachBlock,
  // The first block works, and passes its answer on. This is for answers that come from the input:
  // blocks must agree on them even if another stream writes it meanwhile.
  kOneBlock,
};

struct Traits {
  char name[12];  // For the resident kernel's timeline, which keeps eight characters.
  u32 threads = kThreads;
  u32 per_multiprocessor = 4;  // Blocks; this sets the registers that a thread may have.
  Scope scope = Scope::kGrid;
};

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

// Barriers among the threads that run a block's stage. The resident kernel has others besides.
FGC_DEVICE void sync_block() {
#if defined(FGC_RESIDENT) && defined(__CUDA_ARCH__)
  asm volatile("bar.sync 1, %0;" : : "n"(kThreads) : "memory");
#else
  __syncthreads();
#endif
}

FGC_DEVICE bool block_any(bool condition) {
  u32 any = condition ? 1 : 0;
#if defined(FGC_RESIDENT) && defined(__CUDA_ARCH__)
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %0, 0; bar.red.or.pred p, 1, %1, p; selp.u32 %0, 1, 0, p; }"
      : "+r"(any)
      : "n"(kThreads)
      : "memory");
#else
  any = __syncthreads_or(static_cast<int>(any));
#endif
  return any != 0;
}

// An answer travels as words that each hold 32 of its bits and a mark, so that the host needs no
// fence to tell when it is whole.
inline constexpr u32 kAnswerWords = 6;
inline constexpr u64 kWordSent = u64{1} << 32;

template <class Answer>
class Reply {
 public:
  static constexpr u32 kWords = sizeof(Answer) / 4;
  static_assert(kWords <= kAnswerWords && sizeof(Answer) % sizeof(u32) == 0);

  // Null in a block whose answer nobody reads.
  FGC_INLINE explicit Reply(volatile u64* words) : words_(words) {}

  // Every block must send the same answer. Only its first thread's counts.
  FGC_DEVICE void send(const Answer& answer) const {
    if (threadIdx.x == 0 && words_ != nullptr) {
      u32 parts[kWords];
      memcpy(parts, &answer, sizeof answer);
      FGC_UNROLL
      for (u32 k = 0; k < kWords; ++k) {
        words_[k] = kWordSent | parts[k];
      }
    }
  }

  FGC_INLINE Answer read() const {
    u32 parts[kWords];
    FGC_UNROLL
    for (u32 k = 0; k < kWords; ++k) {
      parts[k] = static_cast<u32>(words_[k]);
    }
    Answer answer;
    memcpy(&answer, parts, sizeof answer);
    return answer;
  }

 private:
  volatile u64* words_;
};

// A word that any thread may raise. With a fresh stamp the same word is a new flag, unraised.
struct Flag {
  u32* word = nullptr;
  u32 stamp = 1;

  FGC_DEVICE void raise_if(bool condition) const {
    if (condition) {
      *word = stamp;
    }
  }
  FGC_DEVICE bool raised() const { return *static_cast<const volatile u32*>(word) == stamp; }
  // The same answer in the whole block, even while other blocks raise the flag. It is a barrier.
  FGC_DEVICE bool raised_for_block() const { return block_any(threadIdx.x == 0 && raised()); }
};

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
FGC_INLINE u32 shared_bytes_of([[maybe_unused]] const Stage& stage) {
  if constexpr (SizesShared<Stage>) {
    return stage.shared_bytes();
  } else if constexpr (HasShared<Stage>) {
    return sizeof(typename Stage::Shared);
  } else {
    return 0;
  }
}

// Calls drive(runner). The resident kernel lends a copy, so that its own can stay in registers.
template <class Run, class Drive>
FGC_DRIVER auto aside(Run& run, Drive drive) {
  if constexpr (Run::kResident) {
    Run lent = run;
    if constexpr (std::is_void_v<decltype(drive(lent))>) {
      drive(lent);
      run = lent;
    } else {
      const auto result = drive(lent);
      run = lent;
      return result;
    }
  } else {
    return drive(run);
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
FGC_DEVICE void run_stage(const Stage& stage, u32 block, u32 blocks,
                          [[maybe_unused]] u32 shared_offset, volatile u64* answer) {
  const GridOf<Stage::kTraits.threads> grid{block, blocks};
  if constexpr (HasShared<Stage>) {
    run_and_reply(stage, answer, grid,
                  *reinterpret_cast<typename Stage::Shared*>(shared_memory() + shared_offset));
  } else {
    run_and_reply(stage, answer, grid);
  }
}

}  // namespace flaggems_cpp::cuda
