// Finds the buckets of keys among splitters in shared memory.
#pragma once

#include "cuda/primitives/block.cuh"
#include "cuda/primitives/loops.cuh"

namespace flaggems_cpp::cuda {

// The range of the splitters is cut into equal parts, and a shortcut for each names the buckets
// that overlap it. A search then only covers those.
template <u32 kBlockThreads>
class BucketSearch {
 public:
  static constexpr u32 kMostParts = 4 * kBlockThreads;

  struct Shortcuts {
    u32 buckets[kMostParts];  // The last above the first.
  };

  // The splitters must be in place, with a barrier since. Ends with a barrier.
  FGC_DEVICE BucketSearch(Shortcuts& shortcuts, const u64* splitters, u32 count)
      : shortcuts_(shortcuts),
        splitters_(splitters),
        last_part_(min(4U << bit_length(count), u32{kMostParts}) - 1),
        lowest_(splitters[min(count - 1, 1U)]),
        shift_(max(bit_length(splitters[count - 1] - lowest_) - bit_length(last_part_), 0)) {
    u32* const part = shortcuts.buckets;
    block_for<kBlockThreads>(last_part_ + 1, [&](u32 p) { part[p] = 0; });
    __syncthreads();
    block_for<kBlockThreads>(count - 1,
                             [&](u32 b) { atomicAdd(&part[part_of(splitters[b + 1])], 1U); });
    __syncthreads();
    scan_array<kBlockThreads>(
        last_part_ + 1, [&](u32 p) { return part[p]; },
        [&](u32 p, u32 before) { part[p] = (before + part[p]) << 16 | before; });
  }

  // For each key, the last bucket whose splitter is at most that. The searches go in step, so that
  // their loads overlap.
  template <u32 kKeys>
  FGC_DEVICE void find(const u64 (&key)[kKeys], u32 (&bucket)[kKeys]) const {
    u32 last[kKeys];
    u32 spans = 0;
    FGC_UNROLL
    for (u32 k = 0; k < kKeys; ++k) {
      const u32 both = shortcuts_.buckets[part_of(key[k])];
      bucket[k] = both & 0xffff;
      last[k] = both >> 16;
      spans |= last[k] - bucket[k];
    }
    FGC_NO_UNROLL
    for (u32 step = (1U << bit_length(spans)) / 2; step != 0; step /= 2) {
      u64 splitter[kKeys];
      FGC_UNROLL
      for (u32 k = 0; k < kKeys; ++k) {
        splitter[k] = bucket[k] + step <= last[k] ? splitters_[bucket[k] + step] : 0;
      }
      FGC_UNROLL
      for (u32 k = 0; k < kKeys; ++k) {
        bucket[k] += bucket[k] + step <= last[k] && splitter[k] <= key[k] ? step : 0;
      }
    }
  }

 private:
  FGC_DEVICE u32 part_of(u64 key) const {
    return key < lowest_ ? 0 : static_cast<u32>(min<u64>((key - lowest_) >> shift_, last_part_));
  }

  const Shortcuts& shortcuts_;
  const u64* splitters_;
  u32 last_part_;
  u64 lowest_;
  int shift_;
};

}  // namespace flaggems_cpp::cuda
