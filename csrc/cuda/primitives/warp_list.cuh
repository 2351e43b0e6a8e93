// Appends to a list in global memory through a queue per warp, since atomics on its one counter
// would otherwise set the pace.
#pragma once

#include "cuda/primitives/warp.cuh"

namespace flaggems_cpp::cuda {

struct ListEntry {
  u32 a;
  u32 b;
  u32 c;
};

struct WarpQueues {
  static constexpr u32 kEntries = 256;
  ListEntry entry[Grid::kWarps][kEntries];
};

// put(slot, entry) stores an entry. Whole warps call push() and, at the end, flush().
template <class Put>
class WarpList {
 public:
  FGC_DEVICE WarpList(WarpQueues& queues, u32* length, Put put)
      : queue_(queues.entry[warp()]), length_(length), put_(put) {}

  FGC_DEVICE void push(bool wanted, const ListEntry& entry) {
    const u32 lanes = warp_ballot(wanted);
    if (wanted) {
      queue_[queued_ + count_below(lanes, lane())] = entry;
    }
    queued_ += __popc(lanes);
    if (queued_ > WarpQueues::kEntries - 32) {
      flush();
    }
  }

  FGC_DEVICE void flush() {
    const u32 base =
        __shfl_sync(kAllLanes, lane() == 0 && queued_ != 0 ? atomicAdd(length_, queued_) : 0, 0);
    __syncwarp();
    FGC_NO_UNROLL
    for (u32 i = lane(); i < queued_; i += 32) {
      put_(base + i, queue_[i]);
    }
    __syncwarp();
    queued_ = 0;
  }

 private:
  ListEntry* queue_;
  u32* length_;
  Put put_;
  u32 queued_ = 0;
};

}  // namespace flaggems_cpp::cuda
