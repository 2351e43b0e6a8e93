// Ranks 64-bit keys with the whole grid, by a sample sort: one partition, then a block per bucket.
//
// No index travels with a key unless a tag is wanted. Each key remembers where in its tile it went,
// and fetches its rank from there.
#pragma once

#include "cuda/bucket_rank.cuh"
#include "cuda/few_rank.cuh"
#include "cuda/partition.cuh"
#include "cuda/splitters.cuh"

namespace flaggems_cpp::cuda::inline FGC_SHAPE {

// Buckets vary in size, so a block takes the next one whenever it is free.
FGC_STAGE void partition_and_rank() {
  choose_splitters();
  partition();
  while (work().bucket.number < work().partition.buckets()) {
    list_bucket();
    const Bucket& bucket = work().bucket;
    if (bucket.count > 0 && is_uniform_bucket()) {
      write_uniform_piece(threadIdx.x == 0 ? control().uniform_tag[bucket.number] : 0);
    } else if (bucket.count > work().job.capacity()) {
      rank_in_pieces();
    } else if (bucket.count > 0) {
      rank_listed();
    }
    update([](Work& w) {
      const u32 number = w.bucket.number;
      control().bucket_groups[number] = w.bucket.piece.groups_before;
      control().uniform_tag[number] = kNone;
      control().bucket_start[number] = w.bucket.piece.bucket_start;
      w.bucket = {w.partition.buckets() > gridDim.x ? atomicAdd(&control().next_bucket, 1U)
                                                    : kNone};
    });
  }
  grid_barrier(Stage::kRank);
}

// Carries out the work's task and returns the number of buckets, from whose starts dense ranks
// count. Overwrites lanes.moved_key, result, place and bucket. Ends with a barrier, unless the
// keys were few enough to need no buckets; a RankReader needs none then.
FGC_DEVICE u32 rank_keys() {
  if (work().task.count <= work().job.few_keys) {
    rank_few();
    return 0;
  }
  partition_and_rank();
  return work().partition.buckets();
}

// Reads what rank_keys() left.
class RankReader {
 public:
  FGC_DEVICE RankReader(u32 buckets, bool dense)
      : memory_(stage_memory<PartitionMemory>()),
        buckets_(buckets),
        groups_(block_state().counter) {
    if (buckets == 0) {
      return;
    }
    u32* const base = memory_.words.per_bucket;
    const u32* values = dense ? control().bucket_groups : control().bucket_start;
    for (u32 b = threadIdx.x; b < buckets; b += kThreads) {
      base[b] = values[b];
    }
    __syncthreads();
    groups_ = dense ? scan_in_place(
                          base, buckets, [](u32 own) { return own; },
                          [](u32 before, u32 /*own*/) { return before; })
                    : 0;
  }

  // Given dense ranks.
  FGC_DEVICE u32 groups() const { return groups_; }

  // Calls use(key's number, its rank), where the rank may have kAlone set. A block owns tiles.
  template <class Use>
  FGC_DEVICE void for_each_key(u32 count, Use use) const {
    const u32* result = global(work().lanes.result);
    if (buckets_ == 0) {
      grid_for(count, [&](u32 i) { use(i, result[i]); });
      return;
    }
    const u32* places = global(work().lanes.place);
    const u32 tile_keys = work().partition.tile_keys;
    for (u32 begin = blockIdx.x * tile_keys; begin < count; begin += gridDim.x * tile_keys) {
      const Owned owned(lesser(tile_keys, count - begin));
      Trie::Words place;
      Trie::Words rank;
      owned.fill(place, [&](u32 k) { return places[begin + Owned::item(k)]; });
      owned.fill(rank, [&](u32 k) { return result[begin + Owned::item(k)]; });
      __syncthreads();
      owned.each([&](u32 k) { memory_.words.value[Owned::item(k)] = rank[k]; });
      __syncthreads();
      owned.each([&](u32 k) {
        use(begin + Owned::item(k),
            memory_.words.per_bucket[place[k] % kMaxBuckets] +
                ((place[k] & kUniform) != 0 ? 0 : memory_.words.value[place[k] >> 16]));
      });
    }
  }

  // Given dense ranks, calls put(group, fetch(where its entry lies)). A block owns buckets.
  template <class Fetch, class Put>
  FGC_DEVICE void for_each_entry(Fetch fetch, Put put) const {
    const u32* bases = memory_.words.per_bucket;
    for (u32 b = blockIdx.x; b < buckets_; b += gridDim.x) {
      const u32 base = bases[b];
      const u32 start = control().bucket_start[b];
      map_strided(
          threadIdx.x, kThreads, (b + 1 < buckets_ ? bases[b + 1] : groups_) - base,
          [&](u32 i) { return fetch(start + i); },
          [&](u32 i, const auto& entry) { put(base + i, entry); });
    }
  }

 private:
  PartitionMemory& memory_;
  u32 buckets_;
  u32 groups_;
};

}  // namespace flaggems_cpp::cuda::inline FGC_SHAPE
