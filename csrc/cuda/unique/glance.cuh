// A glance at a sample of single elements, for the shortcuts that their order and repeats allow.
#pragma once

#include "core/row_hash.h"
#include "cuda/keys/key_source.cuh"
#include "cuda/primitives/block.cuh"
#include "cuda/unique/elements.h"

namespace flaggems_cpp::cuda {

// A block of kMostThreads uses this, and each of its threads draws at most one element.
struct ElementSample {
  struct Memory {
    u64 code[kMostThreads];
    u32 last_with[2 * kMostThreads];  // A table of threads, by their codes.
  };

  SliceView view;
  u32 size;
  Sampler sampler;

  ElementSample(const SliceView& view, i64 wanted, u32 seed)
      : view(view),
        size(static_cast<u32>(min<i64>(wanted, min(view.count, kMostThreads)))),
        sampler(Sampler::of(size, view.count, seed)) {}

  // Threads past the last get its code.
  FGC_DEVICE u64 code() const {
    return view.code_any(view.slice(sampler.position(min(threadIdx.x, size - 1))), 0);
  }

  FGC_DEVICE Glance glance(Memory& memory, u64 own) const {
    memory.code[threadIdx.x] = own;
    block_for<kMostThreads>(2 * kMostThreads, [&](u32 slot) { memory.last_with[slot] = kNone; });
    __syncthreads();
    const bool falls = threadIdx.x != 0 && memory.code[threadIdx.x - 1] > own;
    const u32 slot = finish_hash(own) % (2 * kMostThreads);
    const u32 other = threadIdx.x < size ? atomicExch(&memory.last_with[slot], threadIdx.x) : kNone;
    const bool repeats = other != kNone && memory.code[other] == own;
    const u32 sums = block_sum<kMostThreads>((falls ? 1 << 16 : 0) | (repeats ? 1 : 0));
    return {sums >> 16 == 0, 10 * (sums & 0xffff) > size};
  }
};

}  // namespace flaggems_cpp::cuda
