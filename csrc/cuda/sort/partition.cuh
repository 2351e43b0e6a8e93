// Moves keys to their bins, a tile at a time.
//
// A block counts its tile's keys by bin, reserves a run of slots in each, lists the keys in the
// order of their bins in shared memory, and writes the runs out. The order in a bin is arbitrary.
#pragma once

#include "cuda/keys/key_source.cuh"
#include "cuda/sort/bucket_search.cuh"
#include "cuda/sort/tails.cuh"

namespace flaggems_cpp::cuda {

struct PartitionTask {
  KeySource source;
  KeySlots earlier;  // For a second pass, in place of the source.
  Buckets buckets;
  Pass pass;
  Tags tagging;
};

// A block owns tiles. Its thread t owns the keys t + k * kThreads of each, and likewise the bins.
// With kWhole it is a sort's only pass, and moves whole slices. Their runs fill sectors even where
// those of single words would not.
template <class Policy, bool kWhole = false>
struct Partition : PartitionTask {
  static constexpr Traits kTraits{Policy::kThreads, Policy::kPerMultiprocessor};
  static constexpr u32 kThreads = Policy::kThreads;
  static constexpr u32 kItems = Policy::kItems;
  static constexpr u32 kTile = Policy::kCapacity;
  static constexpr u32 kBatch = KeySource::kBatch;
  static constexpr u32 kThreadBins = 5;
  static_assert(kTile <= Destination::kWide);
  using Search = BucketSearch<kThreads>;
  using Moved = std::conditional_t<kWhole, Chunk, u32>;

  // The bins' splitters follow, then their Counters, their shifts, and any high words. What a block
  // keeps from tile to tile is here too: packing takes all the registers, and spilling them is slow
  // with so little L1 left.
  struct alignas(16) Shared {
    PackPlan plan;
    Search search;
    Moved word[kTile];       // One of each key's, or its slice, by its number.
    u32 destination[kTile];  // Likewise at first, and then in the tile's order.
    KeyRange segment_range;
    Tile tile;
    u32 tile_number;
    u32 wide_bins;
    bool counts_copies;
  };

  // A bin's word has two fields and a flag. The fields first count the tile's keys and its copies.
  // Then they say where the bin starts and ends in the tile's order; the copies come last.
  struct Counter {
    static constexpr u32 kBits = 15;
    static constexpr u32 kMask = (1U << kBits) - 1;
    static constexpr u32 kWide = 1U << 31;

    static FGC_DEVICE u32 lower(u32 word) { return word & kMask; }
    static FGC_DEVICE u32 upper(u32 word) { return word >> kBits & kMask; }
  };

  static constexpr u32 kBytesPerBin = sizeof(u64) + 2 * sizeof(u32);

  static u32 most_bins(u32 shared_bytes) {
    return min<u32>((shared_bytes - sizeof(Shared)) / kBytesPerBin,
                    min(kThreadBins * kThreads, kTile / 3));
  }

  bool roomy = false;  // Shared memory has the keys' high words too.

  // For keys that are likely to have wide bins. Few bins leave room for that.
  Partition keeping_high_words(u32 most_bytes) const {
    Partition own = *this;
    own.roomy =
        Policy::kPerMultiprocessor == 1 && shared_bytes() + kTile * sizeof(u32) <= most_bytes;
    return own;
  }

  u32 shared_bytes() const {
    return sizeof(Shared) + kBytesPerBin * pass.bins + (roomy ? kTile * sizeof(u32) : 0);
  }
  u32 blocks(u32 full) const { return blocks_for(pass.tiles.count(), stretch(), full); }

  FGC_DEVICE void run(GridOf<kThreads> grid, Shared& shared) const {
    FGC_ASSERT(pass.bins <= kThreadBins * kThreads && pass.tiles.largest() <= kTile);
    if (threadIdx.x == 0) {
      take_tile(shared, grid.block * stretch());
      shared.counts_copies = buckets.counts_copies.raised();
    }
    source.prepare(shared.plan);
    __syncthreads();
    FGC_NO_UNROLL
    for (bool fresh = true; shared.tile_number != kNone;) {
      if (fresh && !enter_segment(shared)) {
        return;
      }
      Kept kept;
      count_keys(shared, kept);
      const u32 segment = shared.tile.segment;
      if (!move_tile(shared, kept)) {
        return;
      }
      fresh = shared.tile.segment != segment;
    }
  }

 private:
  // More words of a thread's keys. Their index is not constant, so they take no registers.
  struct Kept {
    u32 high[kItems];  // For keys in wide bins.
  };

  static FGC_DEVICE u32 key_of(u32 k) { return threadIdx.x + k * kThreads; }
  static FGC_DEVICE u64* splitters(Shared& shared) { return reinterpret_cast<u64*>(&shared + 1); }
  FGC_DEVICE u32* counters(Shared& shared) const {
    return reinterpret_cast<u32*>(splitters(shared) + pass.bins);
  }
  FGC_DEVICE u32* shifts(Shared& shared) const { return counters(shared) + pass.bins; }
  FGC_DEVICE u32* high_words(Shared& shared) const { return shifts(shared) + pass.bins; }

  // In a first pass neighbouring tiles go at the same time, so that the runs which they write meet
  // in L2. In a second a block takes a few in a row, which spares it most changes of splitters.
  FGC_INLINE u32 stretch() const { return earlier.low ? 4 : 1; }

  FGC_DEVICE u32 tile_after(u32 t) const {
    return t + 1 + ((t + 1) % stretch() == 0 ? (gridDim.x - 1) * stretch() : 0);
  }

  // Or the block's first after it that is not empty.
  FGC_DEVICE void take_tile(Shared& shared, u32 t) const {
    while (t < pass.tiles.count() && pass.tiles[t].count == 0) {
      t = tile_after(t);
    }
    shared.tile_number = t < pass.tiles.count() ? t : kNone;
    shared.tile = t < pass.tiles.count() ? pass.tiles[t] : Tile{};
  }

  // Returns false if the sort has failed. Ends with a barrier.
  FGC_DEVICE bool enter_segment(Shared& shared) const {
    constexpr u32 kFault = 1 << 16;
    const u32 segment = shared.tile.segment;
    if (earlier.low && threadIdx.x == 0) {
      shared.segment_range = buckets.range(pass.bucket(segment, 0), pass.bins);
    }
    u32 found = threadIdx.x == 0 && buckets.failed.raised() ? kFault : 0;
    Chunk ends[kThreadBins];
    FGC_UNROLL
    for (u32 k = 0; k < kThreadBins; ++k) {
      ends[k] = buckets.ends(pass.bucket(segment, min(key_of(k), pass.bins - 1)), pass.step);
    }
    FGC_UNROLL
    for (u32 k = 0; k < kThreadBins; ++k) {
      if (const u32 bin = key_of(k); bin < pass.bins) {
        const KeyRange range = buckets.range(pass.bucket(segment, bin), pass.step, ends[k]);
        splitters(shared)[bin] = range.splitter;
        counters(shared)[bin] = !kWhole && range.wide() ? Counter::kWide : 0;
        found += !kWhole && range.wide() ? 1 : 0;
      }
    }
    found = block_sum<kThreads>(found);
    if (threadIdx.x == 0) {
      shared.wide_bins = found;
    }
    shared.search.build(splitters(shared), pass.bins);
    return found < kFault;
  }

  // Leaves the keys' low words and destinations in shared memory. Those have, in the place of the
  // key's number, its position among the bin's keys or copies. Some warps search while others wait
  // for their keys.
  FGC_DEVICE void count_keys(Shared& shared, Kept& kept) const {
    FGC_NO_UNROLL
    for (u32 first = threadIdx.x; first < shared.tile.count; first += kBatch * kThreads) {
      u64 key[kBatch] = {};
      load_keys(shared, first, key);
      u32 bin[kBatch];
      shared.search.find(splitters(shared), key, bin, shared.counts_copies);
      if (shared.counts_copies) {
        count_batch<true>(shared, first, key, bin, kept.high + first / kThreads);
      } else {
        count_batch<false>(shared, first, key, bin, kept.high + first / kThreads);
      }
    }
  }

  FGC_DEVICE void load_keys(Shared& shared, u32 first, u64 (&key)[kBatch]) const {
    const Tile tile = shared.tile;
    if constexpr (kWhole) {
      Chunk slice[kBatch];
      WholeReader{source.view, source.nan, buckets.undecodable}.template read<kThreads, 0>(
          tile.begin + first, tile.begin + tile.count, slice);
      FGC_UNROLL
      for (u32 k = 0; k < kBatch; ++k) {
        shared.word[first + k * kThreads] = slice[k];
        key[k] = slice[k].high;
      }
      return;
    }
    if (!earlier.low) {
      source.template load_keys<kThreads>(shared.plan, tile.begin + first, tile.begin + tile.count,
                                          key);
      return;
    }
    earlier.template load<kThreads>(tile.begin + first, tile.count - first, shared.segment_range,
                                    key);
  }

  template <bool kCopies>
  FGC_DEVICE void count_batch(Shared& shared, u32 first, const u64 (&key)[kBatch],
                              const u32 (&bin)[kBatch], u32* high) const {
    const u32 count = shared.tile.count;
    bool is_copy[kBatch];
    u32 word[kBatch];
    FGC_UNROLL
    for (u32 k = 0; k < kBatch; ++k) {
      is_copy[k] = kCopies && key[k] == splitters(shared)[bin[k]];
    }
    FGC_UNROLL
    for (u32 k = 0; k < kBatch; ++k) {
      const u32 one = is_copy[k] ? 1U << Counter::kBits : 1U;
      word[k] = atomicAdd(&counters(shared)[bin[k]], first + k * kThreads < count ? one : 0);
    }
    FGC_UNROLL
    for (u32 k = 0, i = first; k < kBatch; ++k, i += kThreads) {
      if constexpr (!kWhole) {
        shared.word[i] = static_cast<u32>(key[k]);
      }
      u32 at = bin[k] << 16 | (is_copy[k] ? Destination::kCopy | Counter::upper(word[k])
                                          : Counter::lower(word[k]));
      if (!kWhole && (word[k] & Counter::kWide) != 0) {
        at |= Destination::kWide;
        if (roomy) {
          high_words(shared)[i] = static_cast<u32>(key[k] >> 32);
        } else {
          high[k] = static_cast<u32>(key[k] >> 32);
        }
      }
      shared.destination[i] = at;
    }
  }

  // Returns false if the sort has failed. Otherwise it takes the next tile, and ends with a
  // barrier.
  FGC_DEVICE bool move_tile(Shared& shared, const Kept& kept) const {
    const Tile tile = shared.tile;
    const u32 t = shared.tile_number;
    const bool many_wide = shared.wide_bins > pass.bins / 8;
    const bool tags =
        tagging == Tags::kAlways ||
        tagging == (shared.counts_copies ? Tags::kIfUndecodable : Tags::kWithoutCopies);
    u32 at[kItems];
    FGC_UNROLL
    for (u32 k = 0; k < kItems; ++k) {
      at[k] = key_of(k) < tile.count ? shared.destination[key_of(k)] : 0;
    }
    __syncthreads();
    if (!list_destinations(shared, tile, at)) {
      return false;
    }
    if (threadIdx.x == 0) {
      take_tile(shared, tile_after(t));
    }
    if (!kWhole && !roomy && shared.wide_bins != 0 && !many_wide) {
      write_few_high_words(shared, at, kept.high);
    }
    FGC_UNROLL
    for (u32 k = 0; k < kThreadBins; ++k) {
      if (const u32 bin = key_of(k); bin < pass.bins) {
        counters(shared)[bin] &= Counter::kWide;
        if (pass.shifts) {
          pass.shift(t, bin) = shifts(shared)[bin];
        }
      }
    }
    write_low_words(shared, tile, tags && !earlier.low);
    if constexpr (kWhole) {
      // Copies have no slots, so the cascade will have to compare the tails.
      buckets.undecodable.raise_if(shared.counts_copies && threadIdx.x == 0);
    } else {
      if (many_wide && !roomy) {
        stage(shared, tile, [&](u32 k) { return kept.high[k]; });
        write_words(shared, tile, pass.slots.high, Destination::kWide);
      }
      if (tags && earlier.low) {
        stage(shared, tile, [&](u32 k) { return earlier.tag[u64{tile.begin} + key_of(k)]; });
        write_words(shared, tile, pass.slots.tag, 0);
      }
    }
    if (tags && shared.counts_copies) {
      note_first_copies(shared, tile);
    }
    __syncthreads();
    return true;
  }

  // Also reserves the runs, and works out their shifts. Returns false if the sort has failed. Ends
  // with a barrier.
  FGC_DEVICE bool list_destinations(Shared& shared, const Tile& tile, u32 (&at)[kItems]) const {
    u32* const counter = counters(shared);
    const u32 first_bin = tile.segment * pass.bins;
    u32 keys[kThreadBins];
    u32 before[kThreadBins] = {};
    FGC_UNROLL
    for (u32 k = 0; k < kThreadBins; ++k) {
      keys[k] = key_of(k) < pass.bins ? Counter::lower(counter[key_of(k)]) : 0;
    }
    FGC_UNROLL
    for (u32 k = 0; k < kThreadBins; ++k) {
      if (keys[k] != 0) {
        before[k] = atomicAdd(&pass.fill[u64{first_bin} + key_of(k)], keys[k]);
      }
    }
    block_for<kThreads>(shared.counts_copies ? pass.bins : 0, [&](u32 bin) {
      if (const u32 copies = Counter::upper(counter[bin]); copies != 0) {
        atomicAdd(&buckets.table.copies(pass.bucket(tile.segment, bin)), copies);
      }
    });
    find_starts(counter);
    if (shared.counts_copies) {
      place_keys<true>(shared, tile.count, at);
    } else {
      place_keys<false>(shared, tile.count, at);
    }
    bool failed = false;
    FGC_UNROLL
    for (u32 k = 0; k < kThreadBins; ++k) {
      if (const u32 bin = key_of(k); bin < pass.bins) {
        failed |= before[k] + keys[k] >= pass.capacity;
        shifts(shared)[bin] =
            (first_bin + bin) * pass.capacity + before[k] - Counter::lower(counter[bin]);
      }
    }
    buckets.failed.raise_if(failed);
    return !block_any(failed);
  }

  // A thread owns a run of bins, whose odd length avoids bank conflicts. Ends with a barrier.
  FGC_DEVICE void find_starts(u32* counter) const {
    const u32 first = kThreadBins * threadIdx.x;
    u32 word[kThreadBins];
    u32 sum = 0;
    FGC_UNROLL
    for (u32 k = 0; k < kThreadBins; ++k) {
      word[k] = first + k < pass.bins ? counter[first + k] : 0;
      sum += word[k] & ~Counter::kWide;
    }
    u32 start = block_scan<kThreads>(Counter::lower(sum) + Counter::upper(sum)).before;
    FGC_UNROLL
    for (u32 k = 0; k < kThreadBins; ++k) {
      if (first + k >= pass.bins) {
        break;
      }
      const u32 end = start + Counter::lower(word[k]) + Counter::upper(word[k]);
      counter[first + k] = (word[k] & Counter::kWide) | end << Counter::kBits | start;
      start = end;
    }
    __syncthreads();
  }

  // The positions in `at` become those in the tile's order.
  template <bool kCopies>
  FGC_DEVICE void place_keys(Shared& shared, u32 count, u32 (&at)[kItems]) const {
    FGC_UNROLL
    for (u32 base = 0; base < kItems; base += kBatch) {
      if (base * kThreads >= count) {
        break;
      }
      u32 word[kBatch];
      FGC_UNROLL
      for (u32 k = 0; k < kBatch; ++k) {
        word[k] = counters(shared)[at[base + k] >> 16];
      }
      FGC_UNROLL
      for (u32 k = 0; k < kBatch; ++k) {
        const Destination own{at[base + k]};
        const Destination placed =
            own.with(kCopies && own.is_copy() ? Counter::upper(word[k]) - 1 - own.key()
                                              : own.word + word[k]);
        if (key_of(base + k) < count) {
          shared.destination[placed.key()] = own.with(key_of(base + k)).word;
        }
        at[base + k] = placed.word;
      }
    }
  }

  struct Move {
    Destination to;
    u32 slot;
    Moved word;
  };

  // Calls f(first, moves) for batches of positions in the tile's order, from `first` in steps of
  // kThreads. Those past the end count as copies.
  template <class F>
  FGC_DEVICE void for_each_batch(Shared& shared, const Tile& tile, F f) const {
    FGC_NO_UNROLL
    for (u32 first = threadIdx.x; first < tile.count; first += kBatch * kThreads) {
      Move moves[kBatch];
      FGC_UNROLL
      for (u32 k = 0, p = first; k < kBatch; ++k, p += kThreads) {
        const Destination to{p < tile.count ? shared.destination[p] : Destination::kCopy};
        moves[k] = {to, p + shifts(shared)[to.bin()], shared.word[to.key()]};
      }
      f(first, moves);
    }
  }

  // Or the whole slices. Also the record, and the keys' numbers as `tags`.
  FGC_DEVICE void write_low_words(Shared& shared, const Tile& tile, bool tags) const {
    for_each_batch(shared, tile, [&](u32 first, const Move(&moves)[kBatch]) {
      FGC_UNROLL
      for (const Move& move : moves) {
        if constexpr (kWhole) {
          store_if(!move.to.is_copy(), buckets.slots.whole, move.slot, move.word);
        } else {
          store_if(!move.to.is_copy(), pass.slots.low, move.slot, move.word);
        }
      }
      if (!kWhole && roomy) {
        FGC_UNROLL
        for (const Move& move : moves) {
          store_if((move.to.word & (Destination::kCopy | Destination::kWide)) == Destination::kWide,
                   pass.slots.high, move.slot, high_words(shared)[move.to.key()]);
        }
      }
      if (tags) {
        FGC_UNROLL
        for (const Move& move : moves) {
          store_if(!move.to.is_copy(), pass.slots.tag, move.slot, tile.begin + move.to.key());
        }
      }
      if (pass.destinations) {
        FGC_UNROLL
        for (u32 k = 0; k < kBatch; ++k) {
          store_if(first + k * kThreads < tile.count, pass.destinations,
                   u64{tile.begin + first} + k * kThreads, moves[k].to.word);
        }
      }
    });
  }

  template <class T>
  static FGC_DEVICE void store_if(bool wanted, Span<T> array, u64 index, T word) {
    if (wanted) {
      array[index] = word;
    }
  }

  // Replaces the keys' words, between two barriers.
  template <class WordOf>
  static FGC_DEVICE void stage(Shared& shared, const Tile& tile, WordOf word_of) {
    u32 word[kItems];
    FGC_UNROLL
    for (u32 k = 0; k < kItems; ++k) {
      word[k] = key_of(k) < tile.count ? word_of(k) : 0;
    }
    __syncthreads();
    FGC_UNROLL
    for (u32 k = 0; k < kItems; ++k) {
      shared.word[key_of(k)] = word[k];
    }
    __syncthreads();
  }

  // For the keys whose destinations have these flags.
  FGC_DEVICE void write_words(Shared& shared, const Tile& tile, Span<u32> array, u32 flags) const {
    for_each_batch(shared, tile, [&](u32 /*first*/, const Move(&moves)[kBatch]) {
      FGC_UNROLL
      for (const Move& move : moves) {
        store_if((move.to.word & (Destination::kCopy | flags)) == flags, array, move.slot,
                 move.word);
      }
    });
  }

  FGC_DEVICE void write_few_high_words(Shared& shared, const u32 (&at)[kItems],
                                       const u32* high) const {
    u32 flags = 0;
    FGC_UNROLL
    for (const u32 word : at) {
      flags |= word;
    }
    if ((flags & Destination::kWide) == 0) {
      return;
    }
    u32 word[kItems];
    FGC_UNROLL
    for (u32 k = 0; k < kItems; ++k) {
      word[k] = high[k];
    }
    FGC_UNROLL
    for (u32 k = 0; k < kItems; ++k) {
      if ((at[k] & (Destination::kCopy | Destination::kWide)) == Destination::kWide) {
        const Destination own{at[k]};
        pass.slots.high[own.key() + shifts(shared)[own.bin()]] = word[k];
      }
    }
  }

  // In a second pass, the keys' words must be their tags.
  FGC_DEVICE void note_first_copies(Shared& shared, const Tile& tile) const {
    u32* const first_copy = shifts(shared);
    __syncthreads();
    block_for<kThreads>(pass.bins, [&](u32 bin) { first_copy[bin] = kNone; });
    __syncthreads();
    block_for<kThreads>(tile.count, [&](u32 position) {
      if (const Destination to{shared.destination[position]}; to.is_copy()) {
        u32 tag = tile.begin + to.key();
        if constexpr (!kWhole) {
          tag = earlier.low ? shared.word[to.key()] : tag;
        }
        atomicMin(&first_copy[to.bin()], tag);
      }
    });
    __syncthreads();
    block_for<kThreads>(pass.bins, [&](u32 bin) {
      if (first_copy[bin] != kNone) {
        atomicMin(&buckets.table.first_copy(pass.bucket(tile.segment, bin)), first_copy[bin]);
      }
    });
  }
};

}  // namespace flaggems_cpp::cuda
