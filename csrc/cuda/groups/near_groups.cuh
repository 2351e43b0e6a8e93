// Finds the groups that a block's stretch of positions can belong to, so that each of its threads
// has few to search.
#pragma once

#include "core/members.h"
#include "cuda/primitives/warp.cuh"

namespace flaggems_cpp::cuda {

// Members::group_at(), by a whole warp.
FGC_DEVICE u32 warp_group_at(const Members& members, i64 position) {
  return warp_search(members.groups, [&](u32 group) { return members.offsets[group] <= position; });
}

struct NearGroups {
  u32 ends[2];

  // For the whole block. It has a barrier, and needs another before the next call.
  FGC_DEVICE Entries find(const Members& members, i64 first, i64 last) {
    if (warp() < 2) {
      const u32 found = warp_group_at(members, warp() == 0 ? first : last);
      if (lane() == 0) {
        ends[warp()] = found;
      }
    }
    __syncthreads();
    return {ends[0], max(ends[0], ends[1]) + 1};
  }
};

}  // namespace flaggems_cpp::cuda
