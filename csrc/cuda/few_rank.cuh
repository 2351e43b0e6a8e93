// Ranks a few keys, or a few short slices, with one grid barrier.
#pragma once

#include "cuda/all_pairs.cuh"
#include "cuda/block_rank.cuh"

namespace flaggems_cpp::cuda::inline FGC_SHAPE {

union FewRankMemory {
  AllPairsMemory pairs;
  struct {
    u32 size[kMostFewKeys];  // For the group at each rank; later below its number.
    u32 tag[kMostFewKeys];
  } groups;
};
// The groups are cleared while the counts are still being read.
static_assert(sizeof(FewRankMemory::groups) <= sizeof(AllPairsMemory::word));

// Leaves in lanes.place the number of keys that are smaller than each.
FGC_DEVICE void count_smaller() {
  const RankTask& task = work().task;
  const AllPairs pairs(task.count);
  const auto put = [](u32 i, u64 /*key*/, u32 smaller, u32 /*not_larger*/) {
    global(work().lanes.place)[i] = smaller;
  };
  if (!pairs.has_share()) {
    return;
  }
  if (const u64* keys = task.keys; keys != nullptr) {
    pairs.load_keys([&](u32 i) { return global(keys)[i]; });
    pairs.rank<1, false>(put);
    return;
  }
  const u32 words = ceil_div(static_cast<u32>(task.key_bits), 64U);
  with_width(work().view.codec.width, [&](auto zero) { pairs.load_slices<decltype(zero)>(words); });
  if (words == 1) {
    pairs.rank<1, false>(put);
  } else if (words == 2) {
    pairs.rank<2, false>(put);
  } else if (words == 3) {
    pairs.rank<3, false>(put);
  } else {
    pairs.rank<kMostKeyWords, false>(put);
  }
}

// Carries out the work's task, and leaves the number of groups in the block's counter if the ranks
// are dense. Each block finds all groups for itself; grid thread i then writes for key i.
FGC_STAGE void rank_few() {
  auto& memory = stage_memory<FewRankMemory>().groups;
  const RankTask& task = work().task;
  const u32 count = task.count;
  const u32* ranks = global(work().lanes.place);
  const u32 own = grid_thread();
  const u64 key = own < count && task.out.key != nullptr ? global(task.keys)[own] : 0;
  count_smaller();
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
