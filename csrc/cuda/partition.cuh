// Partitions keys into buckets between splitters, with the whole grid.
//
// Each tile of keys is put in bucket order where it is, so all reads and writes coalesce and no
// block needs another's counts. A bucket is then a run of keys in every tile.
#pragma once

#include "cuda/trie.cuh"
#include "cuda/work.cuh"

namespace flaggems_cpp::cuda::inline FGC_SHAPE {

// lanes.place holds each key's position in its tile, above its bucket and this flag: the bucket
// holds one frequent key, so its members need no ranking.
inline constexpr u32 kUniform = 1U << 15;

inline constexpr u32 kShortcuts = kShortcutsPerThread * kThreads;

union PartitionMemory {
  struct {
    alignas(16) u64 splitter[kMaxBuckets];
    // For each of some equal parts of the splitters' range, the first and last bucket it touches.
    alignas(16) u32 shortcut[kShortcuts];
    uint4 counter[kThreads];  // 16 bits for each bucket.
  } search;
  u64 key[kBlockCapacity];
  struct {
    u32 value[kBlockCapacity];
    u32 per_bucket[kMaxBuckets];
  } words;
};

// Bucket b ends with splitter b. If the next splitter is the same, the otherwise empty bucket
// between them takes that key.
class BucketSearch {
 public:
  FGC_DEVICE BucketSearch() : memory_(stage_memory<PartitionMemory>()) {}

  // Each block does this for itself, and keeps a copy for restore() if it has several tiles.
  FGC_DEVICE void prepare() const {
    const u32 last = work().partition.buckets() - 1;
    const u64* splitter = memory_.search.splitter;
    __syncthreads();
    load_splitters();
    __syncthreads();
    bool repeats = false;
    FGC_NO_UNROLL
    for (u32 b = threadIdx.x; b + 1 < last; b += kThreads) {
      repeats = repeats || splitter[b] == splitter[b + 1];
    }
    repeats = __syncthreads_or(repeats ? 1 : 0) != 0;
    if (threadIdx.x == 0) {
      Work& w = writable_work();
      const u32 parts = lesser(2U << bit_length(last), u32{kShortcuts});
      w.partition.any_uniform = repeats;
      w.partition.lowest = splitter[0];
      w.partition.shift =
          greater(bit_length(splitter[last - 1] - splitter[0]) - bit_length(parts - 1), 0);
      w.partition.parts = parts;
      w.task.tails = w.task.tails && !repeats;
    }
    __syncthreads();
    const Partition shape = work().partition;
    u16* const halves = reinterpret_cast<u16*>(memory_.search.shortcut);
    FGC_NO_UNROLL
    for (u32 part = threadIdx.x; part < shape.parts; part += kThreads) {
      const u32 bucket = search(0, last, [&](u64 key) { return shape.part_of(key) < part; });
      halves[2 * part] = static_cast<u16>(bucket);
      halves[(2 * part - 1) & (2 * shape.parts - 1)] = static_cast<u16>(part > 0 ? bucket : last);
    }
    if (shape.tiles > gridDim.x) {
      __syncthreads();
      // All blocks store the same values.
      copy_shortcuts(memory_.search.shortcut, control().shortcut);
    }
  }

  FGC_DEVICE void restore() const {
    copy_shortcuts(control().shortcut, memory_.search.shortcut);
    load_splitters();
  }

  // The key's bucket, perhaps with kUniform.
  FGC_DEVICE u32 find(const Partition& shape, u64 key) const {
    const u32 ends = memory_.search.shortcut[shape.part_of(key)];
    const u32 bucket = search(ends & 0xffff, ends >> 16, [&](u64 other) { return other < key; });
    const bool uniform = shape.any_uniform && bucket + 2 < shape.buckets() &&
                         memory_.search.splitter[bucket + 1] == key;
    return uniform ? (bucket + 1) | kUniform : bucket;
  }

 private:
  // The first splitter in [begin, end) that is not below(), or `end`.
  template <class Below>
  FGC_DEVICE u32 search(u32 begin, u32 end, Below below) const {
    FGC_NO_UNROLL
    while (begin < end) {
      const u32 middle = (begin + end) / 2;
      if (below(memory_.search.splitter[middle])) {
        begin = middle + 1;
      } else {
        end = middle;
      }
    }
    return begin;
  }

  FGC_DEVICE void load_splitters() const {
    const u64* splitters = control().splitter;
    map_strided(
        threadIdx.x, kThreads, work().partition.buckets() - 1, [&](u32 b) { return splitters[b]; },
        [&](u32 b, u64 key) { memory_.search.splitter[b] = key; });
  }

  static FGC_DEVICE void copy_shortcuts(const u32* from, u32* to) {
    static_assert(kShortcutsPerThread == 4);
    if (4 * threadIdx.x < work().partition.parts) {
      reinterpret_cast<uint4*>(to)[threadIdx.x] = reinterpret_cast<const uint4*>(from)[threadIdx.x];
    }
  }

  PartitionMemory& memory_;
};

// Turns the counters into the starts of the tile's runs, and stores those. A thread owns eight.
FGC_DEVICE void start_runs(u32 tile) {
  const Partition& shape = work().partition;
  static_assert(kBucketsPerThread == 8);
  uint4& own = stage_memory<PartitionMemory>().search.counter[threadIdx.x];
  const uint4 sizes = own;
  const u32 both = sizes.x + sizes.y + sizes.z + sizes.w;
  u32 start = block_scan((both >> 16) + (both & 0xffff)).before;
  if (8 * threadIdx.x >= shape.buckets()) {
    return;
  }
  const auto starts = [&start](u32 pair) {
    const u32 result = start | (start + (pair & 0xffff)) << 16;
    start = (result >> 16) + (pair >> 16);
    return result;
  };
  const uint4 found{starts(sizes.x), starts(sizes.y), starts(sizes.z), starts(sizes.w)};
  own = found;
  reinterpret_cast<uint4*>(global(work().lanes.bucket) + tile * shape.pitch())[threadIdx.x] = found;
}

// Moves a tile's tags to lanes.result, and notes the smallest in each uniform bucket.
FGC_DEVICE void move_tags(u32 begin, const Owned& owned, const Trie::Words& place) {
  auto& memory = stage_memory<PartitionMemory>().words;
  const u32 uniform_buckets = work().partition.any_uniform ? work().partition.buckets() : 0;
  const TagCode code = work().task.code;
  __syncthreads();
  for (u32 b = threadIdx.x; b < uniform_buckets; b += kThreads) {
    memory.per_bucket[b] = kNone;
  }
  __syncthreads();
  owned.each([&](u32 k) {
    const u32 tag = code.tag(begin + Owned::item(k));
    memory.value[place[k] >> 16] = tag;
    if ((place[k] & kUniform) != 0) {
      atomicMin(&memory.per_bucket[place[k] % kMaxBuckets], tag);
    }
  });
  __syncthreads();
  u32* const tags = global(work().lanes.result) + begin;
  owned.each([&](u32 k) { tags[Owned::item(k)] = memory.value[Owned::item(k)]; });
  for (u32 b = threadIdx.x; b < uniform_buckets; b += kThreads) {
    if (memory.per_bucket[b] != kNone) {
      atomicMin(&control().uniform_tag[b], memory.per_bucket[b]);
    }
  }
}

// Moves a tile's keys to lanes.moved_key in bucket order. The search must be in shared memory, or
// with `restore` have been there.
FGC_STAGE void partition_tile(u32 tile, bool restore) {
  auto& memory = stage_memory<PartitionMemory>();
  const Partition shape = work().partition;
  const u32 count = work().task.count;
  const u32 begin = tile * shape.tile_keys;
  const Owned owned(lesser(shape.tile_keys, count - begin));
  const u64* keys = global(work().task.keys) + begin;
  u64 key[kItems];
  owned.fill(key, [&](u32 k) { return keys[Owned::item(k)]; });
  const BucketSearch search;
  if (restore) {
    __syncthreads();
    search.restore();
  }
  if (const u32 ahead = gridDim.x * shape.tile_keys + 16 * threadIdx.x;
      16 * threadIdx.x < shape.tile_keys && ahead < count - begin) {
    prefetch(keys + ahead);
    prefetch(keys + lesser(ahead + 8, count - begin - 1));
  }
  memory.search.counter[threadIdx.x] = uint4{0, 0, 0, 0};
  __syncthreads();

  Trie::Words place = {};
  u32* const pairs = reinterpret_cast<u32*>(memory.search.counter);
  owned.each([&](u32 k) {
    const u32 bucket = search.find(shape, key[k]);
    const u32 half = 16 * (bucket % 2);
    place[k] = atomicAdd(&pairs[bucket % kMaxBuckets / 2], 1U << half) >> half << 16 | bucket;
  });
  __syncthreads();
  start_runs(tile);
  __syncthreads();
  u32* const places = global(work().lanes.place) + begin;
  owned.each([&](u32 k) {
    place[k] += u32{reinterpret_cast<const u16*>(pairs)[place[k] % kMaxBuckets]} << 16;
    places[Owned::item(k)] = place[k];
  });
  __syncthreads();
  owned.each([&](u32 k) { memory.key[place[k] >> 16] = key[k]; });
  __syncthreads();
  u64* const moved = global(work().lanes.moved_key) + begin;
  owned.each([&](u32 k) { moved[Owned::item(k)] = memory.key[Owned::item(k)]; });
  if (work().task.out.tag != nullptr) {
    move_tags(begin, owned, place);
  }
}

// Partitions the task's keys by the control's splitters. A block owns every
// gridDim.x-th tile. lanes.bucket gets a row for each, with the starts of its runs.
FGC_STAGE void partition() {
  update([&](Work& w) {
    Partition& shape = w.partition;
    const u32 count = w.task.count;
    const u32 waves = ceil_div(count, w.job.capacity() * gridDim.x);
    w.bucket = {blockIdx.x};
    // A row is no longer than its tile, so that the rows fit the lane.
    shape.tile_keys =
        ceil_div(greater(ceil_div(count, waves * gridDim.x), shape.buckets()), 32U) * 32;
    shape.tiles = ceil_div(count, shape.tile_keys);
  });
  if (grid_thread() == 0) {
    control().next_bucket = gridDim.x;
  }
  BucketSearch().prepare();
  for (u32 tile = blockIdx.x; tile < work().partition.tiles; tile += gridDim.x) {
    partition_tile(tile, tile != blockIdx.x);
  }
  grid_barrier(Stage::kPartition);
}

}  // namespace flaggems_cpp::cuda::inline FGC_SHAPE
