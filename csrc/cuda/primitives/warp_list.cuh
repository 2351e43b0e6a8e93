// Appends to a list in global memory through a queue per warp, since atomics on its one counter
// would otherwise set the pace.
#pragma once

#include "cuda/primitives/warp.cuh"

namespace flaggems_cpp::cuda {

struct WarpQueues {
  static constexpr u32 kEntries = 256;
  u32 entry[Grid::kWarps][kEntries];
};

// Whole warps call push() and, at the end, flush().
class WarpList {
 public:
  FGC_DEVICE WarpList(WarpQueues& queues, u32* length, Span<u32> list)
      : queue_(queues.entry[warp()]), length_(length), list_(list) {}

  FGC_DEVICE void push(bool wanted, u32 entry) {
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
      list_[base + i] = queue_[i];
    }
    __syncwarp();
    queued_ = 0;
  }

 private:
  u32* queue_;
  u32* length_;
  Span<u32> list_;
  u32 queued_ = 0;
};

}  // namespace flaggems_cpp::cuda
