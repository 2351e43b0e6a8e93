// Ranks 64-bit keys with the whole grid, by a sample sort: one partition, then a block per bucket.
//
// No index travels with a key unless a tag is wanted. Each key remembers where it went and fetches
// its rank from there, which stays within L2 where scattering by index would not.
#pragma once

#include "cuda/bucket_rank.cuh"

namespace flaggems_cpp::cuda {

// In lanes.bucket: the bucket holds one frequent key, so its members need not move.
inline constexpr u32 kUniform = 1U << 15;

struct PartitionMemory {
  union {
    u64 tree[kMaxBuckets];
    struct {
      u32 start[kMaxBuckets];
      u32 base[kMaxBuckets];
    } offsets;
  };
  u32 counter[kMaxBuckets];
};

FGC_DEVICE bool fits_one_block(u32 keys) {
  const Tuning& limits = work().job.tuning;
  return keys <= lesser(limits.one_block_keys, limits.bucket_capacity);
}

// Scans one value per bucket into shared memory and returns the total.
FGC_DEVICE u32 scan_buckets(const u32* values, u32 buckets, u32* sums) {
  for (u32 b = threadIdx.x; b < buckets; b += kThreads) {
    sums[b] = global(values)[b];
  }
  __syncthreads();
  const u32 run = ceil_div(buckets, kThreads);
  const u32 begin = lesser(threadIdx.x * run, buckets);
  const u32 end = lesser(begin + run, buckets);
  u32 sum = 0;
  for (u32 b = begin; b < end; ++b) {
    sum += sums[b];
  }
  Scan scan = block_scan(sum);
  for (u32 b = begin; b < end; ++b) {
    const u32 value = sums[b];
    sums[b] = scan.before;
    scan.before += value;
  }
  __syncthreads();
  return scan.total;
}

// Stores buckets - 1 splitters as a search tree, and returns its depth.
FGC_DEVICE int plant_tree(const u64* splitters, u32 buckets) {
  auto& memory = stage_memory<PartitionMemory>();
  const int depth = bit_length(buckets - 1);
  for (u32 b = threadIdx.x; b + 1 < 1U << depth; b += kThreads) {
    memory.tree[tree_node(b, depth)] = b + 1 < buckets ? splitters[b] : kMaxKey;
  }
  grid_for(buckets, [&](u32 b) {
    control().splitter[b] = b + 1 < buckets ? splitters[b] : kMaxKey;
    control().uniform_tag[b] = kNone;
  });
  __syncthreads();
  for (u32 b = threadIdx.x; b < buckets; b += kThreads) {
    memory.counter[b] = 0;
  }
  __syncthreads();
  return depth;
}

// Gives each key a bucket and a place in it. Bucket b ends with splitter b; if the next splitter
// is the same, the otherwise empty bucket between them takes that key.
FGC_STAGE void classify(const u64* splitters, u32 buckets) {
  const Lanes& lanes = work().lanes;
  const u64* keys = work().task.keys;
  const u32 count = work().task.count;
  auto& memory = stage_memory<PartitionMemory>();
  const int depth = plant_tree(splitters, buckets);
  u16* const bucket_of = global(lanes.bucket);
  u32* const place_of = global(lanes.place);
  u32* const sizes = global(control().bucket_size);
  const u32 tiles = ceil_div(ceil_div(count, kBlockCapacity), gridDim.x) * gridDim.x;
  const u32 tile = ceil_div(ceil_div(count, tiles), 32U) * 32;
  for (u32 begin = blockIdx.x * tile; begin < count; begin += gridDim.x * tile) {
    const u32 end = lesser(begin + tile, count);
    const auto each = [&](auto f) {
      FGC_UNROLL
      for (u32 k = 0; k < kItems; ++k) {
        if (begin + k * kThreads + threadIdx.x < end) {
          f(k, begin + k * kThreads + threadIdx.x);
        }
      }
    };
    u64 key[kItems] = {};
    u32 state[kItems] = {};
    each([&](u32 k, u32 i) { key[k] = global(keys)[i]; });
    each([&](u32 k, u32 /*i*/) {
      u32 node = 1;
      for (int level = 0; level < depth; ++level) {
        node = 2 * node + (memory.tree[node] < key[k] ? 1 : 0);
      }
      u32 bucket = node - (1U << depth);
      const bool uniform = bucket + 2 < buckets && memory.tree[tree_node(bucket + 1, depth)] == key[k];
      bucket += uniform ? 1 : 0;
      state[k] = atomicAdd(&memory.counter[bucket], 1U) << 16 | bucket | (uniform ? kUniform : 0);
    });
    __syncthreads();

    constexpr u32 kOwned = kMaxBuckets / kThreads;
    u32 before[kOwned];
    FGC_UNROLL
    for (u32 k = 0; k < kOwned; ++k) {
      const u32 b = k * kThreads + threadIdx.x;
      const u32 added = b < buckets ? memory.counter[b] : 0;
      before[k] = added != 0 ? atomicAdd(&sizes[b], added) : 0;
    }
    FGC_UNROLL
    for (u32 k = 0; k < kOwned; ++k) {
      if (k * kThreads + threadIdx.x < buckets) {
        memory.counter[k * kThreads + threadIdx.x] = before[k];
      }
    }
    __syncthreads();
    each([&](u32 k, u32 i) {
      bucket_of[i] = static_cast<u16>(state[k]);
      place_of[i] = memory.counter[state[k] % kMaxBuckets] + (state[k] >> 16);
    });
    __syncthreads();
    for (u32 b = threadIdx.x; b < buckets; b += kThreads) {
      memory.counter[b] = 0;
    }
    __syncthreads();
  }
  grid_barrier(Stage::kClassify);
}

// Moves each key to its place, and its tag to where the input will look for it.
FGC_STAGE void scatter(u32 buckets) {
  const RankTask& task = work().task;
  const RankInput& moved = work().input;
  auto& memory = stage_memory<PartitionMemory>();
  u32* const start = memory.offsets.start;
  for (u32 b = threadIdx.x; b < buckets; b += kThreads) {
    memory.counter[b] = kNone;
  }
  scan_buckets(control().bucket_size, buckets, start);
  grid_for(buckets + 1, [&](u32 b) { control().bucket_start[b] = b < buckets ? start[b] : task.count; });

  struct Item {
    u64 key;
    u32 bucket;
    u32 place;
  };
  const Lanes own = work().lanes;
  const u64* keys = global(task.keys);
  const TagCode code = task.code;
  const int tag_bits = moved.tag_bits;
  const bool separate_tags = moved.tag != nullptr;
  grid_map(
      task.count,
      [&](u32 i) { return Item{keys[i], global(own.bucket)[i], global(own.place)[i]}; },
      [&](u32 i, const Item& item) {
        if ((item.bucket & kUniform) != 0) {
          atomicMin(&memory.counter[item.bucket - kUniform], code.tag(i));
          return;
        }
        const u32 to = start[item.bucket] + item.place;
        global(own.moved_key)[to] = tag_bits != 0 ? item.key << tag_bits | i : item.key;
        if (separate_tags) {
          global(own.result)[to] = code.tag(i);
        }
      });
  __syncthreads();
  for (u32 b = threadIdx.x; b < buckets; b += kThreads) {
    if (memory.counter[b] != kNone) {
      atomicMin(&control().uniform_tag[b], memory.counter[b]);
    }
  }
  grid_barrier(Stage::kScatter);
}

FGC_STAGE void rank_buckets(u32 buckets) {
  const u32 capacity = static_cast<u32>(work().job.tuning.bucket_capacity);
  for (u32 b = blockIdx.x; b < buckets; b += gridDim.x) {
    const u32 begin = control().bucket_start[b];
    const u32 end = control().bucket_start[b + 1];
    const bool uniform = b > 0 && b + 1 < buckets && control().splitter[b - 1] == control().splitter[b];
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

FGC_DEVICE void partition_and_rank(const u64* splitters, u32 buckets) {
  classify(splitters, buckets);
  update([](Work& w) {
    w.input = {w.lanes.moved_key, nullptr, 0, {}};
    const int index_bits = bit_length(w.task.count);
    if (w.task.out.tag != nullptr && w.task.code.salt == 0 && w.task.key_bits + index_bits <= 64) {
      w.input.tag_bits = index_bits;
    } else if (w.task.out.tag != nullptr) {
      w.input.tag = w.lanes.result;
    }
  });
  scatter(buckets);
  rank_buckets(buckets);
}

// Fills the control's chosen_splitter from a sample too large for one block.
FGC_STAGE void choose_many_splitters(u32 buckets, u32 capacity) {
  const u32 count = work().task.count;
  const u32 samples = kSamplesPerBucket * buckets;
  u64* const sample = global(work().job.sample);
  grid_for(samples, [&](u32 k) { sample[k] = work().task.keys[sample_position(k, samples, count)]; });
  grid_barrier(Stage::kSample);
  update([&](Work& w) {
    w.suspended = w.task;
    w.task = {sample, samples, 64, {}, {}};
    w.task.out.splitter = control().chosen_splitter;
    w.task.out.splitter_shift = bit_length(kSamplesPerBucket) - 1;
  });
  const u32 coarse = lesser(bucket_count(work().job.tuning, samples, gridDim.x), capacity / 8);
  choose_local_splitters(sample, 0, samples, coarse, 3);
  partition_and_rank(stage_memory<BlockRankMemory>().splitter, coarse);
  update([](Work& w) { w.task = w.suspended; });
}

// Carries out the work's task. Returns the number of buckets, or 0 if one block did it all. Dense
// ranks count from each bucket's start. Overwrites lanes.moved_key, result, place and bucket, and
// ends with a barrier.
FGC_STAGE u32 rank_keys() {
  const u32 count = work().task.count;
  if (fits_one_block(count)) {
    if (blockIdx.x == 0) {
      update([](Work& w) { w.input = {w.task.keys, nullptr, 0, w.task.code}; });
      const u32 groups = rank_run({count, 0, 0, 0});
      if (threadIdx.x == 0) {
        control().bucket_groups[0] = groups;
      }
    }
    grid_barrier(Stage::kRank);
    return 0;
  }

  // Each block sorts a small sample for itself; a large one is ranked by the grid first.
  const u32 capacity = static_cast<u32>(work().job.tuning.bucket_capacity);
  const u32 buckets = bucket_count(work().job.tuning, count, gridDim.x);
  const bool local = 8 * buckets <= capacity;
  if (local) {
    const bool tight = count / buckets > capacity / 4 && 16 * buckets <= capacity;
    choose_local_splitters(work().task.keys, 0, count, buckets, tight ? 4 : 3);
    record(Stage::kSample);
  } else {
    choose_many_splitters(buckets, capacity);
  }
  partition_and_rank(local ? stage_memory<BlockRankMemory>().splitter : control().chosen_splitter,
                     buckets);
  return buckets;
}

// Reads the ranks that rank_keys() left in lanes.result.
class RankReader {
 public:
  FGC_DEVICE RankReader(u32 buckets, bool dense)
      : memory_(stage_memory<PartitionMemory>()), buckets_(buckets) {
    if (buckets == 0) {
      groups_ = control().bucket_groups[0];
      return;
    }
    for (u32 b = threadIdx.x; b < buckets; b += kThreads) {
      memory_.offsets.start[b] = control().bucket_start[b];
    }
    groups_ = dense ? scan_buckets(control().bucket_groups, buckets, memory_.offsets.base) : 0;
    base_ = dense ? memory_.offsets.base : memory_.offsets.start;
    __syncthreads();
  }

  FGC_DEVICE u32 groups() const { return groups_; }

  // Calls use(key's number, its rank).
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

  // Where the entry of a group lies, given dense ranks and at least one bucket.
  FGC_DEVICE u32 entry_of(u32 group) const {
    u32 bucket = 0;
    for (u32 step = 1U << (bit_length(buckets_ - 1) - 1); step != 0; step /= 2) {
      const u32 next = bucket + step;
      bucket = next < buckets_ && memory_.offsets.base[next] <= group ? next : bucket;
    }
    return memory_.offsets.start[bucket] + group - memory_.offsets.base[bucket];
  }

 private:
  PartitionMemory& memory_;
  u32 buckets_;
  u32 groups_ = 0;
  const u32* base_ = nullptr;
};

}  // namespace flaggems_cpp::cuda
