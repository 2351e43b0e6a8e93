// Appends to a list in global memory through a queue per warp, since atomics on its one counter
// would otherwise set the pace.
#pragma once

#include "cuda/grid.cuh"

namespace flaggems_cpp::cuda::inline FGC_SHAPE {

struct ListEntry {
  u32 a;
  u32 b;
  u32 c;
};

inline constexpr u32 kQueuedEntries = 256;

struct QueueMemory {
  ListEntry entry[kWarps][kQueuedEntries];
};

// put(slot, entry) stores an entry. Whole warps call push() and, at the end, flush(). The queues
// take over the stage's shared memory.
template <class Put>
class WarpList {
 public:
  FGC_DEVICE WarpList(u32* length, Put put) : length_(length), put_(put) {}

  FGC_DEVICE void push(bool wanted, const ListEntry& entry) {
    const u32 lanes = warp_ballot(wanted);
    if (wanted) {
      queue()[queued_ + count_below(lanes, lane())] = entry;
    }
    queued_ += __popc(lanes);
    if (queued_ > kQueuedEntries - 32) {
      flush();
    }
  }

  FGC_DEVICE void flush() {
    const u32 base = warp_reserve(length_, queued_);
    __syncwarp();
    FGC_NO_UNROLL
    for (u32 i = lane(); i < queued_; i += 32) {
      put_(base + i, queue()[i]);
    }
    __syncwarp();
    queued_ = 0;
  }

 private:
  static FGC_DEVICE ListEntry* queue() { return stage_memory<QueueMemory>().entry[warp()]; }

  u32* length_;
  Put put_;
  u32 queued_ = 0;
};

}  // namespace flaggems_cpp::cuda::inline FGC_SHAPE
