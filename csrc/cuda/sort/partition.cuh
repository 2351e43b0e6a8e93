// Moves keys to their buckets, a tile at a time.
//
// A block counts its tile's keys by bucket, reserves a run of slots in each, puts the keys in
// bucket order in shared memory, and writes the runs out. The order within a bucket is arbitrary.
#pragma once

#include "cuda/keys/key_source.cuh"
#include "cuda/sort/bucket_search.cuh"
#include "cuda/sort/buckets.cuh"
#include "cuda/sort/trie.cuh"

namespace flaggems_cpp::cuda {

// What either kind of partition is given.
struct PartitionTask {
  KeySource source;
  Buckets buckets;
  Span<u32> places;  // Gets each key's place, if wanted.
  bool tags;         // Whether the slots get tags.
};

// A block owns tiles, and a thread Policy::kItems keys of each.
template <class Policy>
struct Partition : PartitionTask {
  static constexpr Traits kTraits{Policy::kThreads, Policy::kPerMultiprocessor};
  static constexpr u32 kThreads = Policy::kThreads;
  static constexpr u32 kItems = Policy::kItems;
  static constexpr u32 kTile = Policy::kCapacity;
  using Search = BucketSearch<kThreads>;
  using Items = ThreadItems<Policy>;

  // A splitter for each bucket follows, and then a Counter for each.
  struct Shared {
    PackPlan plan;
    typename Search::Shortcuts shortcuts;
    // At first the keys' words, by their numbers in the tile. Then, in bucket order, `low` has a
    // word of each offset and `high` the key's bucket above its number.
    u32 low[kTile];
    u32 high[kTile];
  };

  // A bucket's word has two fields and a flag. The fields first count the tile's keys and its
  // copies. Then they say where the bucket's run starts in the tile, and in the bucket.
  struct Counter {
    static constexpr u32 kBits = 15;
    static constexpr u32 kMask = (1U << kBits) - 1;
    static constexpr u32 kWide = 1U << 31;
    static_assert(kTile < kMask);

    static FGC_DEVICE u32 lower(u32 word) { return word & kMask; }
    static FGC_DEVICE u32 upper(u32 word) { return word >> kBits & kMask; }
  };
  static constexpr u32 kCopy = Counter::kMask;  // In place of a key's position.
  static constexpr u32 kBytesPerBucket = sizeof(u64) + sizeof(u32);

  static FGC_INLINE u32 most_buckets(u32 shared_bytes) {
    return min<u32>((shared_bytes - sizeof(Shared)) / kBytesPerBucket, kTile);
  }

  FGC_INLINE u32 shared_bytes() const { return sizeof(Shared) + kBytesPerBucket * buckets.count; }
  u32 blocks(u32 full) const { return blocks_for(source.count, 2 * kThreads, full); }

  // What a block keeps from tile to tile.
  struct Block {
    Shared& shared;
    const u64* splitters;
    u32* counters;
    bool counts_copies;
    bool stages_high;  // High words are frequent enough to go through shared memory too.
  };

  FGC_DEVICE void run(GridOf<kThreads> grid, Shared& shared) const {
    FGC_ASSERT(buckets.count <= kTile);
    // All blocks get as many tiles, of one size.
    const u32 waves = ceil_div(source.count, kTile * grid.blocks);
    const u32 tile = ceil_div(source.count, 32 * waves * grid.blocks) * 32;
    if (grid.block * tile >= source.count) {
      return;
    }
    u64* const splitters = reinterpret_cast<u64*>(&shared + 1);
    u32* const counters = reinterpret_cast<u32*>(splitters + buckets.count);
    const bool counts_copies = buckets.counts_copies.raised();
    source.prepare(shared.plan);
    // The wide buckets, and above them whether the sort has already failed.
    constexpr u32 kFault = 1 << 16;
    u32 found_so_far = threadIdx.x == 0 && buckets.failed.raised() ? kFault : 0;
    map_strided(
        threadIdx.x, kThreads, buckets.count,
        [&](u32 b) { return Chunk{buckets.table.splitter(b), buckets.reach(b)}; },
        [&](u32 b, const Chunk& found) {
          splitters[b] = found.low;
          counters[b] = found.high > kMaxU32 ? Counter::kWide : 0;
          found_so_far += found.high > kMaxU32 ? 1 : 0;
        });
    found_so_far = block_sum<kThreads>(found_so_far);
    if (found_so_far >= kFault) {
      return;
    }
    const Block block{shared, splitters, counters, counts_copies, found_so_far > buckets.count / 8};
    const Search search(shared.shortcuts, splitters, buckets.count);
    FGC_NO_UNROLL
    for (u32 begin = grid.block * tile; begin < source.count; begin += grid.blocks * tile) {
      const u32 count = min(tile, source.count - begin);
      source.template for_each<kThreads>(shared.plan, begin, begin + count,
                                         [&](u32 i, u64 key, bool /*valid*/) {
                                           shared.low[i - begin] = static_cast<u32>(key);
                                           shared.high[i - begin] = static_cast<u32>(key >> 32);
                                         });
      if (!move_tile(block, search, begin, count)) {
        break;
      }
    }
  }

  // Returns false if the sort has failed. Registers have room for only one word of each key.
  FGC_DEVICE bool move_tile(const Block& block, const Search& search, u32 begin, u32 count) const {
    Shared& shared = block.shared;
    const Items items(count);
    u32 word[kItems] = {};
    u32 at[kItems] = {};  // The key's bucket above its position in the bucket's run, or kCopy.
    items.each([&](u32 k) {
      const u64 key = u64{shared.high[Items::item(k)]} << 32 | shared.low[Items::item(k)];
      const u32 b = search.find(key);
      const u64 offset = key - block.splitters[b];
      const bool is_copy = block.counts_copies && offset == 0;
      const u32 counter = atomicAdd(&block.counters[b], is_copy ? 1U << Counter::kBits : 1U);
      word[k] = static_cast<u32>(offset);
      shared.high[Items::item(k)] = static_cast<u32>(offset >> 32);
      at[k] = b << 16 | (is_copy ? kCopy : Counter::lower(counter));
    });
    __syncthreads();
    if (block.counts_copies && tags) {
      note_first_copies(shared, items, begin, at);
    }
    const bool failed_before = threadIdx.x == 0 && buckets.failed.raised();
    if (block_any(reserve_runs(block.counters) || failed_before)) {
      return false;
    }
    const u32 moved = scan_array<kThreads>(
        buckets.count, [&](u32 b) { return Counter::lower(block.counters[b]); },
        [&](u32 b, u32 start) {
          block.counters[b] = (block.counters[b] & ~Counter::kMask) | start;
        });

    // From here on the position is that in the tile.
    items.each([&](u32 k) {
      const u32 b = at[k] >> 16;
      const u32 counter = block.counters[b];
      u32 offset = buckets.copies_offset();
      if ((at[k] & kCopy) != kCopy) {
        offset = Counter::upper(counter) + (at[k] & kCopy);
        at[k] += Counter::lower(counter);
        shared.low[at[k] & kCopy] = word[k];
        if ((counter & Counter::kWide) != 0) {
          word[k] = shared.high[Items::item(k)];
          if (!block.stages_high) {
            buckets.slots.high[buckets.first_slot(b) + offset] = word[k];
          }
        }
      }
      if (places) {
        places[begin + Items::item(k)] = buckets.place(b, offset);
      }
    });
    __syncthreads();
    items.each([&](u32 k) {
      if ((at[k] & kCopy) != kCopy) {
        shared.high[at[k] & kCopy] = (at[k] & ~kCopy) | Items::item(k);
      }
    });
    write_runs(block, moved, buckets.slots.low, tags, begin);
    if (block.stages_high) {
      items.each([&](u32 k) {
        if ((at[k] & kCopy) != kCopy) {
          shared.low[at[k] & kCopy] = word[k];
        }
      });
      write_runs(block, moved, buckets.slots.high, false, begin);
    }
    block_for<kThreads>(buckets.count, [&](u32 b) { block.counters[b] &= Counter::kWide; });
    __syncthreads();
    return true;
  }

  // Writes the staged words to their slots, between two barriers.
  FGC_DEVICE void write_runs(const Block& block, u32 moved, Span<u32> to, bool with_tags,
                             u32 begin) const {
    __syncthreads();
#ifdef __CUDA_ARCH__
#pragma unroll 2
#endif
    for (u32 i = threadIdx.x; i < moved; i += kThreads) {
      const u32 owner = block.shared.high[i];
      const u32 counter = block.counters[owner >> 16];
      const u32 slot =
          buckets.first_slot(owner >> 16) + Counter::upper(counter) + i - Counter::lower(counter);
      to[slot] = block.shared.low[i];
      if (with_tags) {
        buckets.slots.tag[slot] = begin + (owner & kCopy);
      }
    }
    __syncthreads();
  }

  FGC_DEVICE void note_first_copies(Shared& shared, const Items& items, u32 begin,
                                    const u32 (&at)[kItems]) const {
    u32* const first_copy = shared.low;  // Its words are in registers.
    block_for<kThreads>(buckets.count, [&](u32 b) { first_copy[b] = kNone; });
    __syncthreads();
    items.each([&](u32 k) {
      if ((at[k] & kCopy) == kCopy) {
        atomicMin(&first_copy[at[k] >> 16], begin + Items::item(k));
      }
    });
    __syncthreads();
    block_for<kThreads>(buckets.count, [&](u32 b) {
      if (first_copy[b] != kNone) {
        atomicMin(&buckets.table.first_copy(b), first_copy[b]);
      }
    });
  }

  // Adds the tile's counts to the buckets'. Returns whether this thread found one that overflows.
  FGC_DEVICE bool reserve_runs(u32* counters) const {
    bool overflows = false;
    map_strided(
        threadIdx.x, kThreads, buckets.count,
        [&](u32 b) {
          const u32 keys = Counter::lower(counters[b]);
          return keys != 0 ? atomicAdd(&buckets.table.fill(b), keys) : 0;
        },
        [&](u32 b, u32 before) {
          const u32 word = counters[b];
          if (Counter::upper(word) != 0) {
            atomicAdd(&buckets.table.copies(b), Counter::upper(word));
          }
          overflows |= before + Counter::lower(word) > buckets.copies_offset();
          counters[b] = (word & (Counter::kWide | Counter::kMask)) | before << Counter::kBits;
        });
    buckets.failed.raise_if(overflows);
    return overflows;
  }
};

}  // namespace flaggems_cpp::cuda
