// Ranks 64-bit keys with the whole grid, by a sample sort: one partition, then a block per bucket.
//
// No index travels with a key unless a tag is wanted. Each key remembers where it went and fetches
// its rank from there, which stays within L2 where scattering by index would not.
#pragma once

#include "cuda/bucket_rank.cuh"
#include "cuda/few_rank.cuh"
#include "cuda/partition.cuh"

namespace flaggems_cpp::cuda {

// A block owns every gridDim.x-th bucket, and fetches the next one's keys while it ranks.
FGC_STAGE void rank_buckets(u32 buckets) {
  for (u32 b = blockIdx.x; b < buckets; b += gridDim.x) {
    const u32 capacity = static_cast<u32>(work().job.tuning.bucket_capacity);
    const u32 begin = control().bucket_start[b];
    const u32 end = control().bucket_start[b + 1];
    const bool uniform =
        b > 0 && b + 1 < buckets && control().splitter[b - 1] == control().splitter[b];
    if (const u32 next = b + gridDim.x; next < buckets) {
      prefetch(&control().splitter[next]);
      if (const u32 at = control().bucket_start[next] + 8 * threadIdx.x;
          at < control().bucket_start[next + 1]) {
        prefetch(work().input.key + at);
        if (work().input.tag != nullptr) {
          prefetch(work().input.tag + at);
        }
      }
    }
    const Piece whole{end - begin, begin, 0, 0};
    u32 groups = 0;
    if (whole.count > 0 && uniform) {
      write_uniform_piece(work().task.out, whole, control().splitter[b], control().uniform_tag[b]);
      groups = 1;
    } else if (whole.count > capacity) {
      groups = rank_in_pieces(begin, end, capacity);
    } else if (whole.count > 0) {
      groups = rank_run(whole);
    }
    if (threadIdx.x == 0) {
      control().bucket_groups[b] = groups;
      control().bucket_size[b] = 0;
    }
  }
  grid_barrier(Stage::kRank);
}

FGC_STAGE void partition_and_rank(const u64* splitters, u32 buckets) {
  const int depth = plant_tree(splitters, buckets);
  if (work().task.count <= 2 * grid_threads()) {
    classify<1>(buckets, depth);
  } else {
    classify<kItems>(buckets, depth);
  }
  update([](Work& w) {
    w.input = {w.lanes.moved_key, nullptr, 0};
    const int index_bits = bit_length(w.task.count);
    if (w.task.out.tag != nullptr && w.task.code.salt == 0 && w.task.key_bits + index_bits <= 64) {
      w.input.tag_bits = index_bits;
    } else if (w.task.out.tag != nullptr) {
      w.input.tag = w.lanes.result;
    }
  });
  grid_barrier(Stage::kClassify);
  scatter(buckets);
  rank_buckets(buckets);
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
    return control().chosen_splitter;
  }
  if (buckets << shift <= capacity && buckets <= kLocalSplitters) {
    choose_local_splitters(task.keys, 0, task.count, buckets, shift);
    record(Stage::kSample);
    return stage_memory<BlockRankMemory>().splitter;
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
    w.task = {sample, samples, 64, {}, {}};
    w.task.out.splitter = control().chosen_splitter;
    w.task.out.splitter_shift = bit_length(kSamplesPerBucket) - 1;
  });
  grid_barrier(Stage::kSample);
  const Tuning& limits = work().job.tuning;
  const u32 coarse = lesser(bucket_count(limits, samples, gridDim.x),
                            static_cast<u32>(limits.bucket_capacity / 16));
  partition_and_rank(choose_splitters(coarse), coarse);
  update([](Work& w) { w.task = w.suspended; });
  return control().chosen_splitter;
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
    for (u32 b = threadIdx.x; b < buckets; b += kThreads) {
      memory_.offsets.start[b] = control().bucket_start[b];
    }
    groups_ = dense ? scan_buckets(control().bucket_groups, buckets, memory_.offsets.base) : 0;
    base_ = dense ? memory_.offsets.base : memory_.offsets.start;
    __syncthreads();
  }

  // Given dense ranks.
  FGC_DEVICE u32 groups() const { return groups_; }

  // Calls use(key's number, its rank), where the rank may have kAlone set.
  template <class Use>
  FGC_DEVICE void for_each_key(u32 count, Use use) const {
    const Lanes& lanes = work().lanes;
    const u32* result = global(lanes.result);
    if (buckets_ == 0) {
      grid_for(count, [&](u32 i) { use(i, result[i]); });
      return;
    }
    const u16* bucket_of = global(lanes.bucket);
    const u32* place_of = global(lanes.place);
    grid_map(
        count,
        [&](u32 i) {
          const u32 flagged = bucket_of[i];
          const u32 bucket = flagged % kMaxBuckets;
          const u32 at = memory_.offsets.start[bucket] + place_of[i];
          return base_[bucket] + ((flagged & kUniform) != 0 ? 0 : result[at]);
        },
        use);
  }

  // Given dense ranks, calls put(group, fetch(where its entry lies)). A block owns buckets.
  template <class Fetch, class Put>
  FGC_DEVICE void for_each_entry(Fetch fetch, Put put) const {
    for (u32 b = blockIdx.x; b < buckets_; b += gridDim.x) {
      const u32 base = base_[b];
      const u32 start = memory_.offsets.start[b];
      map_strided(
          threadIdx.x, kThreads, (b + 1 < buckets_ ? base_[b + 1] : groups_) - base,
          [&](u32 i) { return fetch(start + i); },
          [&](u32 i, const auto& entry) { put(base + i, entry); });
    }
  }

 private:
  PartitionMemory& memory_;
  u32 buckets_;
  u32 groups_;
  const u32* base_ = nullptr;
};

}  // namespace flaggems_cpp::cuda
