// Finds the bucket of a key among splitters in shared memory.
#pragma once

#include "cuda/primitives/loops.cuh"

namespace flaggems_cpp::cuda {

// The range of the splitters is cut into equal parts, and a shortcut for each names the bucket in
// which it starts. A search then only covers the splitters within one part.
template <u32 kBlockThreads>
class BucketSearch {
 public:
  static constexpr u32 kMostParts = min(8 * kBlockThreads, 4096U);
  struct alignas(16) Shortcuts {
    u16 bucket[kMostParts + 8];
  };

  // The splitters must be in place, with a barrier since; the first is 0. Ends with a barrier.
  FGC_DEVICE BucketSearch(Shortcuts& shortcuts, const u64* splitters, u32 count)
      : shortcuts_(shortcuts),
        splitters_(splitters),
        last_part_(min(2U << bit_length(count), u32{kMostParts}) - 1),
        lowest_(splitters[min(count - 1, 1U)]),
        shift_(max(bit_length(splitters[count - 1] - lowest_) - bit_length(last_part_), 0)) {
    block_for<kBlockThreads>(last_part_ + 2, [&](u32 part) {
      shortcuts.bucket[part] = static_cast<u16>(
          last_with(0, count - 1, [&](u64 splitter) { return part_of(splitter) < part; }));
    });
    __syncthreads();
  }

  // The last bucket whose splitter is at most the key.
  FGC_DEVICE u32 find(u64 key) const {
    const u32 part = part_of(key);
    return last_with(shortcuts_.bucket[part], shortcuts_.bucket[part + 1],
                     [&](u64 splitter) { return splitter <= key; });
  }

 private:
  FGC_DEVICE u32 part_of(u64 key) const {
    return key < lowest_ ? 0 : static_cast<u32>(min<u64>((key - lowest_) >> shift_, last_part_));
  }

  // The last bucket up to `last` whose splitter passes the test, or `first`.
  template <class Test>
  FGC_DEVICE u32 last_with(u32 first, u32 last, Test test) const {
    FGC_NO_UNROLL
    while (first < last) {
      const u32 middle = (first + last + 1) / 2;
      if (test(splitters_[middle])) {
        first = middle;
      } else {
        last = middle - 1;
      }
    }
    return first;
  }

  const Shortcuts& shortcuts_;
  const u64* splitters_;
  u32 last_part_;
  u64 lowest_;
  int shift_;
};

}  // namespace flaggems_cpp::cuda
