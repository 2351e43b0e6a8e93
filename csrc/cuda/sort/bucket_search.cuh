// Finds the buckets of keys among splitters in shared memory.
#pragma once

#include "cuda/primitives/block.cuh"
#include "cuda/primitives/loops.cuh"

namespace flaggems_cpp::cuda {

// The range of the splitters is cut into equal parts, and a shortcut for each names the buckets
// that overlap it. A search then only covers those. This lies in shared memory.
template <u32 kBlockThreads>
class BucketSearch {
 public:
  static constexpr u32 kMostParts = 4 * kBlockThreads;

  // The splitters must be in place, with a barrier since. Ends with a barrier.
  FGC_DEVICE void build(const u64* splitters, u32 count) {
    const u32 last_part = min(4U << bit_length(count), u32{kMostParts}) - 1;
    if (threadIdx.x == 0) {
      const u64 lowest = splitters[min(count - 1, 1U)];
      parts_ = {lowest, last_part,
                max(bit_length(splitters[count - 1] - lowest) - bit_length(last_part), 0)};
    }
    block_for<kBlockThreads>(last_part + 1, [&](u32 p) { shortcut_[p] = 0; });
    __syncthreads();
    block_for<kBlockThreads>(
        count - 1, [&](u32 b) { atomicAdd(&shortcut_[parts_.of(splitters[b + 1])], 1U); });
    __syncthreads();
    scan_array<kBlockThreads>(
        last_part + 1, [&](u32 p) { return shortcut_[p]; },
        [&](u32 p, u32 before) { shortcut_[p] = (before + shortcut_[p]) << 16 | before; });
  }

  // For each key, the last bucket whose splitter is at most that. The searches go in step, so that
  // their loads overlap.
  template <u32 kKeys>
  FGC_DEVICE void find(const u64* splitters, const u64 (&key)[kKeys], u32 (&bucket)[kKeys]) const {
    const Parts parts = parts_;
    u32 last[kKeys];
    u32 spans = 0;
    FGC_UNROLL
    for (u32 k = 0; k < kKeys; ++k) {
      const u32 both = shortcut_[parts.of(key[k])];
      bucket[k] = both & 0xffff;
      last[k] = both >> 16;
      spans |= last[k] - bucket[k];
    }
    FGC_NO_UNROLL
    for (u32 step = (1U << bit_length(spans)) / 2; step != 0; step /= 2) {
      u32 tried[kKeys];
      u64 splitter[kKeys];
      FGC_UNROLL
      for (u32 k = 0; k < kKeys; ++k) {
        // Keys that are done read one address, which costs no bank conflicts.
        tried[k] = bucket[k] + step <= last[k] ? bucket[k] + step : 0;
        splitter[k] = splitters[tried[k]];
      }
      FGC_UNROLL
      for (u32 k = 0; k < kKeys; ++k) {
        bucket[k] = splitter[k] <= key[k] ? max(bucket[k], tried[k]) : bucket[k];
      }
    }
  }

 private:
  struct alignas(16) Parts {
    u64 lowest;
    u32 last;
    int shift;

    FGC_DEVICE u32 of(u64 key) const {
      return key < lowest ? 0 : static_cast<u32>(min<u64>((key - lowest) >> shift, last));
    }
  };

  Parts parts_;
  u32 shortcut_[kMostParts];  // The last bucket above the first.
};

}  // namespace flaggems_cpp::cuda
