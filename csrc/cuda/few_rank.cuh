// Ranks up to kMostFewKeys keys by comparing all pairs, spread over the grid. That is more work
// than sorting but takes less time: it is a few instructions long and needs one barrier.
#pragma once

#include "cuda/block_rank.cuh"

namespace flaggems_cpp::cuda::inline FGC_SHAPE {

struct FewRankMemory {
  alignas(16) u64 key[kMostFewKeys];
  u32 smaller[kThreads];  // For each of the block's keys.
  u32 not_larger[kThreads];
  u32 size[kMostFewKeys];  // For the group at each rank; later below its number.
  u32 tag[kMostFewKeys];
};

// Copies key_at(i) to shared memory, and calls put(i, its key, smaller keys, keys not larger) for
// this block's share. The last count needs kTies. A thread owns a key, and a part of the
// others.
template <bool kTies, class KeyAt, class Put>
FGC_DEVICE void compare_all_pairs(u32 count, KeyAt key_at, Put put) {
  auto& memory = stage_memory<FewRankMemory>();
  constexpr u32 kBatch = 8;
  const int shift = bit_length((count - 1) / gridDim.x | 3);  // The block has 2^shift keys.
  const u32 first = blockIdx.x << shift;
  const u32 padded = ceil_div(count, kBatch) * kBatch;
  if (first >= count) {
    return;
  }
  map_strided(
      threadIdx.x, kThreads, padded, [&](u32 i) { return i < count ? key_at(i) : kMaxKey; },
      [&](u32 i, u64 key) { memory.key[i] = key; });
  memory.smaller[threadIdx.x] = 0;
  memory.not_larger[threadIdx.x] = 0;
  __syncthreads();
  const u32 own = threadIdx.x & ((1U << shift) - 1);
  const u64 key = memory.key[lesser(first + own, count - 1)];
  u32 smaller = 0;
  u32 not_larger = 0;
  FGC_NO_UNROLL
  for (u32 other = kBatch * (threadIdx.x >> shift); other < padded;
       other += kBatch * (kThreads >> shift)) {
    FGC_UNROLL
    for (u32 k = 0; k < kBatch; ++k) {
      smaller += memory.key[other + k] < key ? 1 : 0;
      not_larger += memory.key[other + k] <= key ? 1 : 0;
    }
  }
  atomicAdd(&memory.smaller[own], smaller);
  if (kTies) {
    atomicAdd(&memory.not_larger[own], not_larger);
  }
  __syncthreads();
  if (threadIdx.x == own && first + own < count) {
    put(first + own, key, memory.smaller[own], lesser(memory.not_larger[own], count));
  }
}

// Carries out the work's task, and leaves the number of groups in the block's counter if the ranks
// are dense. Each block finds all groups for itself; grid thread i then writes for key i.
FGC_STAGE void rank_few() {
  auto& memory = stage_memory<FewRankMemory>();
  const RankTask& task = work().task;
  const u32 count = task.count;
  u32* const ranks = global(work().lanes.place);
  const u32 own = grid_thread();
  const u64 key = own < count ? global(task.keys)[own] : 0;
  compare_all_pairs<false>(
      count, [&](u32 i) { return global(task.keys)[i]; },
      [&](u32 i, u64 /*key*/, u32 smaller, u32 /*not_larger*/) { ranks[i] = smaller; });
  for (u32 rank = threadIdx.x; rank < count; rank += kThreads) {
    memory.size[rank] = 0;
    memory.tag[rank] = kNone;
  }
  grid_barrier(Stage::kRank);

  const TagCode code = task.code;
  const u32 rank = own < count ? ranks[own] : 0;
  map_strided(
      threadIdx.x, kThreads, count, [&](u32 i) { return ranks[i]; },
      [&](u32 i, u32 its_rank) {
        atomicAdd(&memory.size[its_rank], 1U);
        atomicMin(&memory.tag[its_rank], code.tag(i));
      });
  __syncthreads();
  if (task.out.dense) {
    const u32 groups = scan_in_place(
        memory.size, count, [](u32 size) { return lesser(size, 1U); },
        [](u32 before, u32 size) { return before << 16 | size; });
    if (threadIdx.x == 0) {
      block_state().counter = groups;
    }
  }
  if (own < count) {
    const u32 size = memory.size[rank] & 0xffff;
    const u32 entry = task.out.dense ? memory.size[rank] >> 16 : rank;
    if (task.out.result != nullptr) {
      global(task.out.result)[own] = entry | (size == 1 ? kAlone : 0);
    }
    if (memory.tag[rank] == code.tag(own)) {
      task.out.write_entry(entry, key, code.tag(own), size);
    }
  }
  __syncthreads();
}

}  // namespace flaggems_cpp::cuda::inline FGC_SHAPE
