// The small sort: a sample sort of up to a few hundred thousand slices, in two stages.
//
// Each block of the first sorts the same sample for itself, and orders its own tile of slices by
// bucket. Each block of the second collects one bucket from all tiles, and sorts it. Neither needs
// cleared memory, an answer or a second try.
#pragma once

#include "cuda/sort/small_keys.cuh"

namespace flaggems_cpp::cuda {

using WideGrid = GridOf<kMostThreads>;

// What the sort leaves, in global or in shared memory.
struct SortedSlices {
  // In an entry: its slice is the first of a group.
  static constexpr u32 kStarts = 1U << 31;
  // The entries are summed up in spans of this many.
  static constexpr u32 kSpan = kMostThreads;

  u32 count;
  u32* entries;  // The slices' numbers in sorted order.
  uint2* spans;  // For each, the groups that start in it, and the position of the last that does.
  u32* firsts;   // If wanted, a bit for each slice that is the first of a group.

  FGC_INLINE u32 span_count() const { return ceil_div(count, u32{kSpan}); }
  FGC_INLINE u32 first_words() const { return ceil_div(count, 32U); }

  FGC_DEVICE void clear(WideGrid grid) const {
    grid_for(grid, span_count(), [&](u32 span) { spans[span] = uint2{0, 0}; });
    grid_for(grid, firsts != nullptr ? first_words() : 0, [&](u32 word) { firsts[word] = 0; });
  }

  FGC_DEVICE void put_entry(u32 position, u32 slice, bool starts) const {
    entries[position] = slice | (starts ? kStarts : 0);
    if (starts && firsts != nullptr) {
      atomicOr(&firsts[slice / 32], 1U << slice % 32);
    }
  }

  FGC_DEVICE void add_starts(u32 groups, u32 last_position) const {
    atomicAdd(&spans[last_position / kSpan].x, groups);
    atomicMax(&spans[last_position / kSpan].y, last_position);
  }

  // Puts a block's sorted keys from position `begin` on. The first of them follows `previous`.
  template <class Key>
  FGC_DEVICE void put_sorted(const BlockSort<Key>& sort, u32 begin, u32 keys,
                             const Key& previous) const {
    // A warp's positions lie in one span.
    FGC_NO_UNROLL
    for (u32 at = begin / 32 * 32 + threadIdx.x; at - lane() < begin + keys; at += kMostThreads) {
      bool starts = false;
      if (const u32 k = at - begin; k < keys) {
        const Key key = sort.sorted(k);
        starts = at == 0 || !key.in_group_of(k == 0 ? previous : sort.sorted(k - 1));
        put_entry(at, key.slice(), starts);
      }
      if (const u32 lanes = warp_ballot(starts); lanes != 0 && lane() == 0) {
        add_starts(__popc(lanes), at + bit_length(lanes) - 1);
      }
    }
  }
};

// The keys between the two stages. A bucket ends with its splitter.
struct SmallBuckets {
  // Eight lanes of a block collect a tile's part of a bucket.
  static constexpr u32 kMostTiles = kMostThreads / 8;
  static constexpr u32 kMostBuckets = 128;
  static constexpr u32 kMostTileItems = 2;  // For each thread.

  u32 count;  // A power of two.
  u32 tile_keys;
  u32 tiles;
  Span<u64> key_words;  // Tile after tile, and within each by bucket.
  Span<u64> splitter_words;
  Span<u16> starts;  // Of each bucket, and then the end, in each tile.

  template <class Key>
  FGC_DEVICE Key& key(u32 i) const {
    return key_words.as<Key>()[i];
  }
  template <class Key>
  FGC_DEVICE Key& splitter(u32 bucket) const {
    return splitter_words.as<Key>()[bucket];
  }
  FGC_DEVICE u16& start(u32 bucket, u32 tile) const { return starts[bucket * kMostTiles + tile]; }
};

// A block owns a tile.
template <u32 kWords>
struct PartitionSmall {
  static constexpr Traits kTraits{kMostThreads, 1, Scope::kIndependentGrid};
  using Key = SmallKey<kWords>;

  // The memory of the sample's sort follows.
  struct alignas(16) Shared {
    // The splitters as a search tree, level after level from index 1. In sorted order, those of one
    // level would lie in the same banks.
    Key tree[SmallBuckets::kMostBuckets];
    u32 start[SmallBuckets::kMostBuckets + 1];
  };

  SmallKeys source;
  Sampler sampler;
  u32 samples;  // At most one for each thread.
  SmallBuckets buckets;
  SortedSlices sorted;

  u32 blocks(u32 /*full*/) const { return buckets.tiles; }
  u32 shared_bytes() const { return sizeof(Shared) + BlockSort<Key>::bytes_for(samples); }

  FGC_DEVICE void run(WideGrid grid, Shared& shared) const {
    const BlockSort<Key> sample(&shared + 1, samples);
    const u32 begin = grid.block * buckets.tile_keys;
    const u32 count = min(buckets.tile_keys, sorted.count - begin);
    if (threadIdx.x < samples) {
      sample.key(threadIdx.x) = source.of<kWords>(sampler.position(threadIdx.x));
    }
    Key key[SmallBuckets::kMostTileItems];
    each_item(count, [&](u32 k, u32 i) { key[k] = source.of<kWords>(begin + i); });
    sorted.clear(grid);
    sample.sort(samples);
    block_for<kMostThreads>(buckets.count + 1, [&](u32 b) {
      shared.start[b] = 0;
      if (b + 1 < buckets.count) {
        const Key splitter = sample.sorted((b + 1) * samples / buckets.count - 1);
        shared.tree[(buckets.count + b + 1) >> __ffs(static_cast<int>(b + 1))] = splitter;
        if (grid.block == 0) {
          buckets.splitter<Key>(b) = splitter;
        }
      }
    });
    __syncthreads();
    u32 place[SmallBuckets::kMostTileItems];  // The bucket, above the place in the tile's part of
                                              // it.
    each_item(count, [&](u32 k, u32 /*i*/) {
      u32 node = 1;
      FGC_NO_UNROLL
      while (node < buckets.count) {
        node = 2 * node + (shared.tree[node] < key[k] ? 1 : 0);
      }
      const u32 b = node - buckets.count;
      place[k] = b << 16 | atomicAdd(&shared.start[b], 1U);
    });
    __syncthreads();
    scan_array<kMostThreads>(
        buckets.count + 1, [&](u32 b) { return shared.start[b]; },
        [&](u32 b, u32 before) {
          shared.start[b] = before;
          buckets.start(b, grid.block) = static_cast<u16>(before);
        });
    each_item(count, [&](u32 k, u32 /*i*/) {
      buckets.key<Key>(begin + shared.start[place[k] >> 16] + (place[k] & 0xffff)) = key[k];
    });
  }

  // Calls f(k, the place in the tile) for the thread's keys.
  template <class F>
  static FGC_DEVICE void each_item(u32 count, F f) {
    FGC_UNROLL
    for (u32 k = 0; k < SmallBuckets::kMostTileItems; ++k) {
      if (const u32 i = k * kMostThreads + threadIdx.x; i < count) {
        f(k, i);
      }
    }
  }
};

// A block owns a bucket, and eight of its lanes a tile's part of that.
template <u32 kWords>
struct SortBuckets {
  static constexpr Traits kTraits{kMostThreads, 1};
  static constexpr u32 kLanes = 8;
  using Key = SmallKey<kWords>;

  // The memory of the sort follows.
  struct alignas(16) Shared {
    u32 keys;
    u32 keys_before;
  };

  SmallBuckets buckets;
  u32 capacity;
  SortedSlices sorted;

  u32 blocks(u32 /*full*/) const { return buckets.count; }
  u32 shared_bytes() const { return sizeof(Shared) + BlockSort<Key>::bytes_for(capacity); }

  // A tile's part of a bucket.
  struct Part {
    u32 before;  // The tile's keys in earlier buckets.
    u32 first;
    u32 size;
  };

  FGC_DEVICE Part part_of(u32 bucket, u32 tile) const {
    if (tile >= buckets.tiles) {
      return {};
    }
    const u32 before = buckets.start(bucket, tile);
    return {before, tile * buckets.tile_keys + before, buckets.start(bucket + 1, tile) - before};
  }

  FGC_DEVICE void run(WideGrid grid, Shared& shared) const {
    const Part part = part_of(grid.block, threadIdx.x / kLanes);
    const Key previous = grid.block != 0 ? buckets.splitter<Key>(grid.block - 1) : Key{};
    if (threadIdx.x == 0) {
      shared = {0, 0};
    }
    __syncthreads();
    u32 place = 0;
    if (lane() % kLanes == 0) {
      place = atomicAdd(&shared.keys, part.size);
      atomicAdd(&shared.keys_before, part.before);
    }
    place = __shfl_sync(kAllLanes, place, static_cast<int>(lane() / kLanes * kLanes));
    __syncthreads();
    if (shared.keys > capacity) {
      rank_in_global_memory(grid.block, part, shared.keys_before, previous);
      return;
    }
    const BlockSort<Key> sort(&shared + 1, capacity);
    collect(sort, part, place);
    sort.sort(shared.keys);
    sorted.put_sorted(sort, shared.keys_before, shared.keys, previous);
  }

  // Sorted input has a bucket in one or two tiles. The whole block copies so long a part.
  FGC_DEVICE void collect(const BlockSort<Key>& sort, const Part& part, u32 place) const {
    constexpr u32 kLongPart = 8 * kLanes;
    const bool is_long = part.size > kLongPart;
    if (!is_long) {
      map_strided(
          lane() % kLanes, kLanes, part.size,
          [&](u32 k) { return buckets.key<Key>(part.first + k); },
          [&](u32 k, const Key& key) { sort.key(place + k) = key; });
    }
    if (!block_any(is_long)) {
      return;
    }
    u32* const source = sort.spare_words();
    for (u32 k = lane() % kLanes; k < part.size; k += kLanes) {
      source[place + k] = is_long ? part.first + k : kNone;
    }
    const u32 keys = block_sum<kMostThreads>(lane() % kLanes == 0 ? part.size : 0);
    block_for<kMostThreads>(keys, [&](u32 k) {
      if (source[k] != kNone) {
        sort.key(k) = buckets.key<Key>(source[k]);
      }
    });
  }

  // For a bucket that overflows, which the sample makes very rare: compares all its pairs.
  FGC_OUTLINED void rank_in_global_memory(u32 bucket, Part own, u32 keys_before,
                                          Key previous) const {
    for (u32 k = lane() % kLanes; k < own.size; k += kLanes) {
      const Key key = buckets.key<Key>(own.first + k);
      u32 position = keys_before;
      bool follows_equal = position != 0 && key.in_group_of(previous);
      for (u32 tile = 0; tile < buckets.tiles; ++tile) {
        const Part part = part_of(bucket, tile);
        for (u32 i = part.first; i < part.first + part.size; ++i) {
          if (const Key other = buckets.key<Key>(i); other < key) {
            ++position;
            follows_equal = follows_equal || key.in_group_of(other);
          }
        }
      }
      sorted.put_entry(position, key.slice(), !follows_equal);
      if (!follows_equal) {
        sorted.add_starts(1, position);
      }
    }
  }
};

}  // namespace flaggems_cpp::cuda
