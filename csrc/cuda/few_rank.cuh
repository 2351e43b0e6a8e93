// Ranks up to kMostFewKeys keys by comparing all pairs, spread over the grid. That is more work
// than sorting but takes less time: it is a few instructions long and needs one barrier.
#pragma once

#include "cuda/block_rank.cuh"

namespace flaggems_cpp::cuda {

struct FewRankMemory {
  alignas(16) u64 key[kMostFewKeys];
  u32 smaller[kThreads];  // For each of the block's keys.
  u32 not_larger[kThreads];
  alignas(16) u32 size[kMostFewKeys];  // For the group at each rank.
  u32 tag[kMostFewKeys];
  alignas(16) u32 group[kMostFewKeys];
};

// Copies key_at(i) to shared memory, and calls put(i, its key, smaller keys, keys not larger) for
// this block's share. The last count needs kTies. A lane owns a key, and its warp a part of the
// others.
template <bool kTies, class KeyAt, class Put>
FGC_DEVICE void compare_all_pairs(u32 count, KeyAt key_at, Put put) {
  auto& memory = stage_memory<FewRankMemory>();
  const int shift = bit_length((count - 1) / (32 * gridDim.x));  // The block has 32 << shift keys.
  const u32 first = blockIdx.x * (32U << shift);
  const u32 padded = ceil_div(count, 4U) * 4;
  if (first >= count) {
    return;
  }
  map_strided(
      threadIdx.x, kThreads, padded, [&](u32 i) { return i < count ? key_at(i) : kMaxKey; },
      [&](u32 i, u64 key) { memory.key[i] = key; });
  memory.smaller[threadIdx.x] = 0;
  memory.not_larger[threadIdx.x] = 0;
  __syncthreads();
  const u32 own = threadIdx.x & ((32U << shift) - 1);
  const u64 key = memory.key[lesser(first + own, count - 1)];
  u32 smaller = 0;
  u32 not_larger = 0;
  FGC_NO_UNROLL
  for (u32 other = 4 * (warp() >> shift); other < padded; other += 4 * (kWarps >> shift)) {
    FGC_UNROLL
    for (u32 k = 0; k < 4; ++k) {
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

// Fills the control's splitters with quantiles of the task's keys, from 2^shift samples each.
FGC_STAGE void choose_few_splitters(u32 splitters, int shift) {
  const u32 samples = splitters << shift;
  const u32 count = work().task.count;
  const u64* keys = global(work().task.keys);
  compare_all_pairs<true>(
      samples, [&](u32 k) { return keys[sample_position(k, samples, count)]; },
      [&](u32 /*k*/, u64 key, u32 smaller, u32 not_larger) {
        for (u32 i = smaller >> shift; i < not_larger >> shift; ++i) {
          control().splitter[i] = key;
        }
      });
  grid_barrier(Stage::kSample);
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
  for (u32 rank = threadIdx.x; rank < count + 3 && rank < kMostFewKeys; rank += kThreads) {
    memory.size[rank] = 0;
    memory.tag[rank] = kNone;
  }
  grid_barrier(Stage::kRank);

  const TagCode code = task.code;
  map_strided(
      threadIdx.x, kThreads, count, [&](u32 i) { return ranks[i]; },
      [&](u32 i, u32 rank) {
        atomicAdd(&memory.size[rank], 1U);
        atomicMin(&memory.tag[rank], code.tag(i));
      });
  __syncthreads();
  if (task.out.dense) {
    const uint4 sizes = 4 * threadIdx.x < count ? reinterpret_cast<uint4*>(memory.size)[threadIdx.x]
                                                : uint4{0, 0, 0, 0};
    const u32 one = lesser(sizes.x, 1U);
    const u32 two = one + lesser(sizes.y, 1U);
    const u32 three = two + lesser(sizes.z, 1U);
    const Scan scan = block_scan(three + lesser(sizes.w, 1U));
    reinterpret_cast<uint4*>(memory.group)[threadIdx.x] =
        uint4{scan.before, scan.before + one, scan.before + two, scan.before + three};
    if (threadIdx.x == 0) {
      block_state().counter = scan.total;
    }
    __syncthreads();
  }
  if (own < count) {
    const u32 rank = ranks[own];
    const u32 entry = task.out.dense ? memory.group[rank] : rank;
    if (task.out.result != nullptr) {
      global(task.out.result)[own] = entry | (memory.size[rank] == 1 ? kAlone : 0);
    }
    if (memory.tag[rank] == code.tag(own)) {
      task.out.write_entry(entry, key, code.tag(own), memory.size[rank]);
    }
  }
  __syncthreads();
}

}  // namespace flaggems_cpp::cuda
