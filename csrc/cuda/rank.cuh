// Ranks 64-bit keys with the whole grid, by a sample sort: one partition, then a block per bucket.
//
// No index travels with a key unless a tag is wanted. Each key remembers where in its tile it went,
// and fetches its rank from there.
#pragma once

#include "cuda/bucket_rank.cuh"
#include "cuda/few_rank.cuh"
#include "cuda/partition.cuh"

namespace flaggems_cpp::cuda {

// Buckets vary in size, so a block takes the next one whenever it is free.
FGC_STAGE void partition_and_rank(const u64* splitters, u32 buckets) {
  partition(splitters, buckets);
  for (u32 bucket = blockIdx.x; bucket < buckets; bucket = block_state().counter) {
    rank_bucket(bucket);
    if (buckets <= gridDim.x) {
      break;
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      block_state().counter = atomicAdd(&control().next_bucket, 1U);
    }
    __syncthreads();
  }
  grid_barrier(Stage::kRank);
}

// Chooses splitters from a sample that the grid or each block can rank at once. Returns null if
// that would be too small.
FGC_STAGE const u64* choose_splitters(u32 buckets) {
  const RankTask& task = work().task;
  const u32 capacity = static_cast<u32>(work().job.tuning.bucket_capacity);
  // Buckets far below the capacity can afford to vary more.
  const int shift = task.count / buckets > capacity / 3 ? 4 : 3;
  if (2 * (buckets << shift) <= work().job.few_keys + work().job.few_keys / 8) {
    choose_few_splitters(buckets, shift);
    return control().splitter;
  }
  if (buckets << shift <= capacity) {
    // All blocks store the same values.
    sample_quantiles(
        task.keys, task.count, [](u32 i) { return i; }, {0, low_mask(task.key_bits)},
        control().splitter, buckets, shift);
    record(Stage::kSample);
    return control().splitter;
  }
  return nullptr;
}

// Chooses splitters from a sample that needs a partition of its own.
FGC_STAGE const u64* choose_many_splitters(u32 buckets) {
  const u32 count = work().task.count;
  const u32 samples = kSamplesPerBucket * buckets;
  u64* const sample = global(work().job.sample);
  grid_for(samples,
           [&](u32 k) { sample[k] = work().task.keys[sample_position(k, samples, count)]; });
  update([&](Work& w) {
    w.suspended = w.task;
    w.task = {sample, samples, w.task.key_bits, w.task.spare};
    w.task.out.splitter = control().fine_splitter;
    w.task.out.splitter_shift = bit_length(kSamplesPerBucket) - 1;
  });
  grid_barrier(Stage::kSample);
  const Tuning& limits = work().job.tuning;
  const u32 coarse = lesser(bucket_count(limits, samples, gridDim.x),
                            static_cast<u32>(limits.bucket_capacity / 16));
  partition_and_rank(choose_splitters(coarse), coarse);
  update([](Work& w) { w.task = w.suspended; });
  return control().fine_splitter;
}

// Carries out the work's task and returns the number of buckets, from whose starts dense ranks
// count. Overwrites lanes.moved_key, result, place and bucket. Ends with a barrier, unless the
// keys were few enough to need no buckets; a RankReader needs none then.
FGC_DEVICE u32 rank_keys() {
  if (work().task.count <= work().job.few_keys) {
    rank_few();
    return 0;
  }
  const u32 buckets = bucket_count(work().job.tuning, work().task.count, gridDim.x);
  const u64* splitters = choose_splitters(buckets);
  partition_and_rank(splitters != nullptr ? splitters : choose_many_splitters(buckets), buckets);
  return buckets;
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
    groups_ = dense ? scan_in_place(base, buckets, [](u32 before, u32 /*own*/) { return before; }) : 0;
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
      Trie::Words place = {};
      Trie::Words rank = {};
      owned.each([&](u32 k) {
        place[k] = places[begin + Owned::item(k)];
        rank[k] = result[begin + Owned::item(k)];
      });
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

}  // namespace flaggems_cpp::cuda
