// The blocks of a kernel that are running at the same time, and a barrier among them.
//
// A barrier over all of a grid's blocks hangs if some cannot start because another stream holds
// their multiprocessors. So the first block takes a roll call. The blocks that answer within a few
// microseconds are on the GPU and stay there; they are the crew, and share out all the work. Any
// other block leaves as soon as it starts.
#pragma once

#include "cuda/runtime/stage.cuh"

namespace flaggems_cpp::cuda {

// Scratch that needs no clearing: a word counts only if it holds the call's ticket.
struct Roll {
  Span<u64> present;  // Per block.
  Span<u64> place;    // Per block: the ticket plus its Place.
  u32* arrivals;      // The barrier's counter, which the first block zeroes during the roll call.
  u64 ticket;         // Random, not zero, and with its low kPlaceBits clear.
  u32 patience;       // How often the first block looks for blocks that are missing.
};

inline constexpr int kPlaceBits = 24;
static_assert(kMaxBlocks < 1 << kPlaceBits / 2);

struct Place {
  u32 block;
  u32 blocks;  // Zero for a block that came too late.
};

// These order a thread's accesses, and those of its block before a block barrier, for the whole
// GPU.
template <class T>
FGC_DEVICE T load_acquire(const T* at) {
#ifdef __CUDA_ARCH__
  T value;
  if constexpr (sizeof(T) == 8) {
    asm volatile("ld.acquire.gpu.u64 %0, [%1];" : "=l"(value) : "l"(at) : "memory");
  } else {
    asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(value) : "l"(at) : "memory");
  }
  return value;
#else
  __nanosleep(0);  // The emulator runs other blocks meanwhile.
  return *at;
#endif
}

FGC_DEVICE void increment_release(u32* counter) {
#ifdef __CUDA_ARCH__
  asm volatile("red.release.gpu.add.u32 [%0], 1;" : : "l"(counter) : "memory");
#else
  ++*counter;
#endif
}

// The first block's part. Its thread t answers for blocks t, t + kThreads, and so on.
FGC_DEVICE Place call_roll(const Roll& roll) {
  constexpr u32 kOwned = kMaxBlocks / kThreads;
  u32 missing = 0;
  for (u32 k = 0; k < kOwned; ++k) {
    const u32 block = threadIdx.x + k * kThreads;
    missing |= (block != 0 && block < gridDim.x ? 1U : 0U) << k;
  }
  __threadfence();
  bool incomplete = true;
  for (u32 tries = 0; incomplete && tries < roll.patience; ++tries) {
    for (u32 left = missing; left != 0; left &= left - 1) {
      const u32 k = __ffs(static_cast<int>(left)) - 1;
      const volatile u64& word = roll.present[threadIdx.x + k * kThreads];
      missing ^= (word == roll.ticket ? 1U : 0U) << k;
    }
    incomplete = block_any(missing != 0);
#ifndef __CUDA_ARCH__
    __nanosleep(0);
#endif
  }
  // If all are there, each keeps its number. Otherwise they are numbered anew, in any order.
  u32 blocks = gridDim.x;
  u32 next = 0;
  if (incomplete) {
    u32& count = *reinterpret_cast<u32*>(shared_memory());
    if (threadIdx.x == 0) {
      count = 0;
    }
    sync_block();
    const u32 owned = ceil_div(gridDim.x - min(threadIdx.x, gridDim.x), u32{kThreads});
    next = 1 + atomicAdd(&count, owned - __popc(missing) - (threadIdx.x == 0 ? 1 : 0));
    sync_block();
    blocks = count + 1;
  }
  for (u32 k = 0, block = threadIdx.x; block < gridDim.x; ++k, block += kThreads) {
    if (block != 0) {
      const bool late = (missing >> k & 1) != 0;
      const u32 place = late ? 0 : (incomplete ? next++ : block) << kPlaceBits / 2 | blocks;
      static_cast<volatile u64&>(roll.place[block]) = roll.ticket | place;
    }
  }
  return {0, blocks};
}

// Any other block's part, for one thread. It wipes both words, since a CUDA graph replays the call
// with the same ticket.
FGC_DEVICE Place answer_roll(const Roll& roll) {
  volatile u64& present = roll.present[blockIdx.x];
  present = roll.ticket;
  u64 word = 0;
  do {
    word = load_acquire(&roll.place[blockIdx.x]) ^ roll.ticket;
  } while (word >> kPlaceBits != 0);
  present = 0;
  roll.place[blockIdx.x] = 0;
  const u32 place = static_cast<u32>(word);
  return {place >> kPlaceBits / 2, place & static_cast<u32>(low_mask(kPlaceBits / 2))};
}

// One thread of each block calls this, between two block barriers. `passed` counts the arrivals at
// the earlier barriers.
FGC_DEVICE void crew_barrier(u32* arrivals, u32 blocks, u32& passed) {
  const u32 target = passed + blocks;
  passed = target;
  increment_release(arrivals);
  while (static_cast<int>(load_acquire(arrivals) - target) < 0) {
  }
}

}  // namespace flaggems_cpp::cuda
