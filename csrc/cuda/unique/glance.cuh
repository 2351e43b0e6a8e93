// A glance at a sample of single elements, for their plan and for the shortcuts that they allow.
#pragma once

#include "cuda/keys/locality.cuh"
#include "cuda/keys/survey.cuh"
#include "cuda/tuning.h"
#include "cuda/unique/elements.h"

namespace flaggems_cpp::cuda {

// A block of kMostThreads uses this, and each of its threads draws at most one element.
struct ElementSample {
  struct Memory {
    u64 code[kMostThreads];
    u32 last_with[2 * kMostThreads];  // A table of threads, by their codes.
    ColumnRange range[kMostThreads / 32];
    LocalityProbe::Memory locality;
  };

  SliceView view;
  u32 size;
  Sampler sampler;
  LocalityProbe locality;

  ElementSample(const SliceView& view, u32 seed)
      : view(view),
        size(static_cast<u32>(min<i64>(tuning.guess_slices, min(view.count, kMostThreads)))),
        sampler(Sampler::of(size, view.count, seed)),
        locality{static_cast<u32>(tuning.scattered_percent), seed} {}

  // Threads past the last get its code.
  FGC_DEVICE u64 code() const {
    return view.code_any(view.slice(sampler.position(min(threadIdx.x, size - 1))), 0);
  }

  FGC_DEVICE Glance glance(Memory& memory, u64 own) const {
    u64 stretch[LocalityProbe::kBatch];
    with_width(view.codec.width, [&]<class Raw>(Raw /*zero*/) {
      FGC_UNROLL
      for (u32 k = 0, i = locality.first_slice(view.count); k < LocalityProbe::kBatch;
           ++k, i += kThreads) {
        stretch[k] = load<Raw>(view.data + min(i, view.count - 1) * view.slice_stride);
      }
    });
    memory.code[threadIdx.x] = own;
    block_for<kMostThreads>(2 * kMostThreads, [&](u32 slot) { memory.last_with[slot] = kNone; });
    __syncthreads();
    const bool falls = threadIdx.x != 0 && memory.code[threadIdx.x - 1] > own;
    const u32 slot = finish_hash(own) % (2 * kMostThreads);
    const u32 other = threadIdx.x < size ? atomicExch(&memory.last_with[slot], threadIdx.x) : kNone;
    const bool repeats = other != kNone && memory.code[other] == own;
    ColumnRange range = over_warp({own, own, own ^ memory.code[0]});
    if (lane() == 0) {
      memory.range[warp()] = range;
    }
    const u32 sums = block_sum<kMostThreads>((falls ? 1 << 16 : 0) | (repeats ? 1 : 0));
    range = over_warp(memory.range[lane()]);
    FGC_UNROLL
    for (u64& key : stretch) {
      key = view.codec.encode_any(key) >> trailing_zeros(range.varying | u64{1} << 63);
    }
    return {range, sums >> 16 == 0, 10 * (sums & 0xffff) > size,
            locality.scattered(memory.locality, stretch), false};
  }
};

}  // namespace flaggems_cpp::cuda
