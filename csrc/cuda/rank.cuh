// Ranks 64-bit keys with the whole grid, by a sample sort: one partition, then a block per bucket.
//
// No index travels with a key unless a tag is wanted. Each key remembers where it went and fetches
// its rank from there, which stays within L2 where scattering by index would not.
#pragma once

#include "cuda/bucket_rank.cuh"
#include "cuda/few_rank.cuh"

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
// is the same, the otherwise empty bucket between them takes that key. A block owns tiles of up to
// kKeys keys per thread.
template <u32 kKeys>
FGC_STAGE void classify(u32 buckets, int depth) {
  auto& memory = stage_memory<PartitionMemory>();
  const u32 count = work().task.count;
  const u32 tiles = ceil_div(ceil_div(count, kKeys * kThreads), gridDim.x) * gridDim.x;
  const u32 tile = ceil_div(ceil_div(count, tiles), 32U) * 32;
  for (u32 begin = blockIdx.x * tile; begin < count; begin += gridDim.x * tile) {
    const u32 end = lesser(begin + tile, count);
    const auto each = [&](auto f) {
      FGC_UNROLL
      for (u32 k = 0; k < kKeys; ++k) {
        f(k, begin + k * kThreads + threadIdx.x);
      }
    };
    const u64* keys = global(work().task.keys);
    u64 key[kKeys];
    u32 state[kKeys];
    each([&](u32 k, u32 i) {
      key[k] = keys[lesser(i, end - 1)];
      state[k] = 1;
    });
    if (const u32 ahead = begin + gridDim.x * tile + 8 * threadIdx.x;
        8 * threadIdx.x < tile && ahead < count) {
      prefetch(keys + ahead);
    }
    FGC_NO_UNROLL
    for (int level = 0; level < depth; ++level) {
      each([&](u32 k, u32 /*i*/) {
        state[k] = 2 * state[k] + (memory.tree[state[k]] < key[k] ? 1 : 0);
      });
    }
    each([&](u32 k, u32 i) {
      u32 bucket = state[k] - (1U << depth);
      const bool uniform =
          bucket + 2 < buckets && memory.tree[tree_node(bucket + 1, depth)] == key[k];
      bucket += uniform ? 1 : 0;
      if (i < end) {
        state[k] = atomicAdd(&memory.counter[bucket], 1U) << 16 | bucket | (uniform ? kUniform : 0);
      }
    });
    __syncthreads();

    // A thread owns buckets here, so that the atomics coalesce.
    constexpr u32 kBatch = kKeys == 1 ? 1 : 4;
    u32* const sizes = control().bucket_size;
    for (u32 base = threadIdx.x; base < buckets; base += kBatch * kThreads) {
      u32 before[kBatch];
      FGC_UNROLL
      for (u32 k = 0, b = base; k < kBatch; ++k, b += kThreads) {
        const u32 added = b < buckets ? memory.counter[b] : 0;
        before[k] = added != 0 ? atomicAdd(&sizes[b], added) : 0;
      }
      FGC_UNROLL
      for (u32 k = 0; k < kBatch; ++k) {
        memory.counter[base + k * kThreads] = before[k];
      }
    }
    __syncthreads();
    u16* const bucket_of = global(work().lanes.bucket);
    u32* const place_of = global(work().lanes.place);
    each([&](u32 k, u32 i) {
      if (i < end) {
        bucket_of[i] = static_cast<u16>(state[k]);
        place_of[i] = memory.counter[state[k] % kMaxBuckets] + (state[k] >> 16);
      }
    });
    __syncthreads();
    for (u32 b = threadIdx.x; b < buckets; b += kThreads) {
      memory.counter[b] = 0;
    }
    __syncthreads();
  }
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
  grid_for(buckets + 1,
           [&](u32 b) { control().bucket_start[b] = b < buckets ? start[b] : task.count; });

  struct Item {
    u64 key;
    u32 bucket;
    u32 place;
  };
  const Lanes own = work().lanes;
  const u64* keys = global(task.keys);
  const TagCode code = task.code;
  constexpr u32 kAhead = 24;
  const u32 total = task.count;
  const int tag_bits = moved.tag_bits;
  const bool separate_tags = moved.tag != nullptr;
  grid_map(
      task.count, [&](u32 i) { return Item{keys[i], global(own.bucket)[i], global(own.place)[i]}; },
      [&](u32 i, const Item& item) {
        if ((item.bucket & kUniform) != 0) {
          atomicMin(&memory.counter[item.bucket - kUniform], code.tag(i));
          return;
        }
        const u32 to = start[item.bucket] + item.place;
        // A store that misses L2 and covers only part of a sector is slow, so fetch ahead.
        if (to % 4 == 0 && to + kAhead < total) {
          prefetch(own.moved_key + to + kAhead);
          if (separate_tags && to % 8 == 0) {
            prefetch(own.result + to + kAhead);
          }
        }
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
