// Partitions keys into buckets between splitters, with the whole grid.
#pragma once

#include "cuda/bin_rank.cuh"
#include "cuda/work.cuh"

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

}  // namespace flaggems_cpp::cuda
