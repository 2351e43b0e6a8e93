// Moves keys to their bins, a tile at a time.
//
// A block counts its tile's keys by bin, reserves a run of slots in each, lists the keys in the
// order of their bins in shared memory, and writes the runs out. The order in a bin is arbitrary.
#pragma once

#include "cuda/keys/key_source.cuh"
#include "cuda/sort/bucket_search.cuh"
#include "cuda/sort/pass.cuh"

namespace flaggems_cpp::cuda {

struct PartitionTask {
  KeySource source;
  KeySlots earlier;  // For a second pass, in place of the source.
  Buckets buckets;
  Pass pass;
};

// A block owns tiles. Its thread t owns the keys t + k * kThreads of each, and likewise the bins.
template <class Policy>
struct Partition : PartitionTask {
  static constexpr Traits kTraits{Policy::kThreads, Policy::kPerMultiprocessor};
  static constexpr u32 kThreads = Policy::kThreads;
  static constexpr u32 kItems = Policy::kItems;
  static constexpr u32 kTile = Policy::kCapacity;
  static constexpr u32 kBatch = KeySource::kBatch;
  static constexpr u32 kThreadBins = 5;
  static_assert(kTile <= Destination::kWide);
  using Search = BucketSearch<kThreads>;

  // The bins' splitters follow, then their Counters, and then their shifts.
  struct alignas(16) Shared {
    PackPlan plan;
    typename Search::Shortcuts shortcuts;
    u32 word[kTile];         // One of each key's, by its number.
    u32 destination[kTile];  // Likewise at first, and then in the tile's order.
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
    return min<u32>((shared_bytes - sizeof(Shared)) / kBytesPerBin, kThreadBins * kThreads);
  }

  u32 shared_bytes() const { return sizeof(Shared) + kBytesPerBin * pass.bins; }
  u32 blocks(u32 full) const { return min(pass.tiles.count(), full); }

  // What a block keeps from tile to tile of a segment.
  struct Block {
    Shared& shared;
    u64* splitters;
    u32* counters;
    u32* shifts;
    bool counts_copies;
    u32 wide_bins;
  };

  // A block takes a stretch of tiles if that spares it a change of splitters. Otherwise
  // neighbouring tiles go at the same time, so that the neighbouring runs that they write meet in
  // L2.
  FGC_DEVICE void run(GridOf<kThreads> grid, Shared& shared) const {
    FGC_ASSERT(pass.bins <= kThreadBins * kThreads && pass.tiles.largest() <= kTile);
    u64* const splitters = reinterpret_cast<u64*>(&shared + 1);
    u32* const counters = reinterpret_cast<u32*>(splitters + pass.bins);
    Block block{shared, splitters, counters, counters + pass.bins, buckets.counts_copies.raised()};
    const u32 tiles = pass.tiles.count();
    const u32 stretch = ceil_div(tiles, grid.blocks);
    const u32 step = earlier.low ? 1 : grid.blocks;
    const u32 end = earlier.low ? min((grid.block + 1) * stretch, tiles) : tiles;
    source.prepare(shared.plan);
    FGC_NO_UNROLL
    for (u32 t = earlier.low ? grid.block * stretch : grid.block; t < end;) {
      const u32 segment = t / pass.tiles.per_segment;
      if (!enter_segment(block, segment)) {
        return;
      }
      const Search search(shared.shortcuts, splitters, pass.bins);
      FGC_NO_UNROLL
      for (; t < min(end, (segment + 1) * pass.tiles.per_segment); t += step) {
        if (!move_tile(block, search, t, t + step < end ? t + step : kNone)) {
          return;
        }
      }
    }
  }

 private:
  // Returns false if the sort has failed.
  FGC_DEVICE bool enter_segment(Block& block, u32 segment) const {
    constexpr u32 kFault = 1 << 16;
    u32 found = threadIdx.x == 0 && buckets.failed.raised() ? kFault : 0;
    map_strided<kThreadBins>(
        threadIdx.x, kThreads, pass.bins,
        [&](u32 bin) { return buckets.range(pass.bucket(segment, bin), pass.step); },
        [&](u32 bin, const KeyRange& range) {
          block.splitters[bin] = range.splitter;
          block.counters[bin] = range.wide() ? Counter::kWide : 0;
          found += range.wide() ? 1 : 0;
        });
    block.wide_bins = block_sum<kThreads>(found);
    return block.wide_bins < kFault;
  }

  // Likewise. A thread's `at` are Destinations, with a position in the place of the key's number:
  // first that among the bin's keys or copies, and then that in the tile's order.
  FGC_DEVICE bool move_tile(const Block& block, const Search& search, u32 t, u32 next) const {
    Shared& shared = block.shared;
    const Tile tile = pass.tiles[t];
    // The high words of keys in wide bins. Packing leaves no registers for them, and an index that
    // is not constant puts them in local memory.
    u32 high[kItems];
    count_keys(block, search, tile, high);
    u32 at[kItems];
    FGC_UNROLL
    for (u32 k = 0; k < kItems; ++k) {
      at[k] = key_of(k) < tile.count ? shared.destination[key_of(k)] : kNone;
    }
    if (next != kNone && !earlier.low) {
      const Tile ahead = pass.tiles[next];
      source.template prefetch_keys<kThreads>(ahead.begin, ahead.count);
    }
    __syncthreads();
    if (!list_destinations(block, tile, at)) {
      return false;
    }
    block_for<kThreads>(pass.bins, [&](u32 bin) {
      block.counters[bin] &= Counter::kWide;
      if (pass.shifts) {
        pass.shift(t, bin) = block.shifts[bin];
      }
    });
    const bool many_wide = block.wide_bins > pass.bins / 8;
    if (block.wide_bins != 0 && !many_wide) {
      write_few_high_words(block, at, high);
    }
    write_low_words(block, tile);
    if (many_wide) {
      stage(shared, tile, [&](u32 k) { return high[k]; });
      write_words(block, tile, pass.slots.high, Destination::kWide);
    }
    if (pass.slots.tag && earlier.low) {
      stage(shared, tile, [&](u32 k) { return earlier.tag[tile.begin + key_of(k)]; });
      write_words(block, tile, pass.slots.tag, 0);
    }
    if (pass.slots.tag && block.counts_copies) {
      note_first_copies(block, tile);
    }
    __syncthreads();
    return true;
  }

  static FGC_DEVICE u32 key_of(u32 k) { return threadIdx.x + k * kThreads; }

  // Leaves the keys' low words and destinations in shared memory. Some warps search while others
  // wait for their keys.
  FGC_DEVICE void count_keys(const Block& block, const Search& search, const Tile& tile,
                             u32* high) const {
    const KeyRange segment =
        earlier.low ? buckets.range(pass.bucket(tile.segment, 0), pass.bins) : KeyRange{};
    FGC_NO_UNROLL
    for (u32 first = threadIdx.x; first < tile.count; first += kBatch * kThreads, high += kBatch) {
      u64 key[kBatch];
      if (earlier.low) {
        FGC_UNROLL
        for (u32 k = 0; k < kBatch; ++k) {
          key[k] = earlier.key(tile.begin + min(first + k * kThreads, tile.count - 1), segment);
        }
      } else {
        source.template load_keys<kThreads>(block.shared.plan, tile.begin + first,
                                            tile.begin + tile.count, key);
      }
      u32 bin[kBatch];
      search.find(key, bin);
      if (block.counts_copies) {
        count_batch<true>(block, tile.count, first, key, bin, high);
      } else {
        count_batch<false>(block, tile.count, first, key, bin, high);
      }
    }
  }

  template <bool kCopies>
  static FGC_DEVICE void count_batch(const Block& block, u32 count, u32 first,
                                     const u64 (&key)[kBatch], const u32 (&bin)[kBatch],
                                     u32* high) {
    bool is_copy[kBatch];
    u32 word[kBatch];
    FGC_UNROLL
    for (u32 k = 0; k < kBatch; ++k) {
      is_copy[k] = kCopies && key[k] == block.splitters[bin[k]];
      const u32 one = is_copy[k] ? 1U << Counter::kBits : 1U;
      word[k] = atomicAdd(&block.counters[bin[k]], first + k * kThreads < count ? one : 0);
    }
    FGC_UNROLL
    for (u32 k = 0, i = first; k < kBatch; ++k, i += kThreads) {
      block.shared.word[i] = static_cast<u32>(key[k]);
      u32 at = bin[k] << 16 | (is_copy[k] ? Destination::kCopy | Counter::upper(word[k])
                                          : Counter::lower(word[k]));
      if ((word[k] & Counter::kWide) != 0) {
        at |= Destination::kWide;
        high[k] = static_cast<u32>(key[k] >> 32);
      }
      block.shared.destination[i] = at;
    }
  }

  // Also reserves the runs, and works out their shifts. Returns false if the sort has failed. Ends
  // with a barrier.
  FGC_DEVICE bool list_destinations(const Block& block, const Tile& tile, u32 (&at)[kItems]) const {
    u32* const counters = block.counters;
    const u32 first_bin = tile.segment * pass.bins;
    bool failed = threadIdx.x == 0 && buckets.failed.raised();
    u32 before[kThreadBins];
    FGC_UNROLL
    for (u32 k = 0, bin = threadIdx.x; k < kThreadBins; ++k, bin += kThreads) {
      const u32 word = bin < pass.bins ? counters[bin] : 0;
      before[k] = Counter::lower(word) != 0
                      ? atomicAdd(&pass.fill[first_bin + bin], Counter::lower(word))
                      : 0;
      if (Counter::upper(word) != 0) {
        atomicAdd(&buckets.table.copies(pass.bucket(tile.segment, bin)), Counter::upper(word));
      }
      if (bin < pass.bins) {
        block.shifts[bin] = Counter::lower(word);
      }
    }
    const auto size_of = [&](u32 bin) {
      return Counter::lower(counters[bin]) + Counter::upper(counters[bin]);
    };
    scan_array<kThreads>(pass.bins, size_of, [&](u32 bin, u32 start) {
      counters[bin] =
          (counters[bin] & Counter::kWide) | (start + size_of(bin)) << Counter::kBits | start;
    });
    place_keys(block, tile.count, at);
    FGC_UNROLL
    for (u32 k = 0, bin = threadIdx.x; k < kThreadBins; ++k, bin += kThreads) {
      if (bin < pass.bins) {
        failed |= before[k] + block.shifts[bin] >= pass.capacity;
        block.shifts[bin] =
            (first_bin + bin) * pass.capacity + before[k] - Counter::lower(counters[bin]);
      }
    }
    buckets.failed.raise_if(failed);
    return !block_any(failed);
  }

  static FGC_DEVICE void place_keys(const Block& block, u32 count, u32 (&at)[kItems]) {
    FGC_UNROLL
    for (u32 base = 0; base < kItems; base += kBatch) {
      if (base * kThreads >= count) {
        break;
      }
      u32 word[kBatch];
      FGC_UNROLL
      for (u32 k = 0; k < kBatch; ++k) {
        word[k] = at[base + k] != kNone ? block.counters[at[base + k] >> 16] : 0;
      }
      FGC_UNROLL
      for (u32 k = 0; k < kBatch; ++k) {
        const Destination own{at[base + k]};
        const u32 position = own.is_copy() ? Counter::upper(word[k]) - 1 - own.key()
                                           : Counter::lower(word[k]) + own.key();
        const u32 head = own.word - own.key();
        if (own.word != kNone) {
          block.shared.destination[position] = head | key_of(base + k);
          at[base + k] = head | position;
        }
      }
    }
  }

  // Calls f(position, destination, slot, word) in the tile's order.
  template <class F>
  static FGC_DEVICE void for_each_move(const Block& block, const Tile& tile, F f) {
    FGC_NO_UNROLL
    for (u32 first = threadIdx.x; first < tile.count; first += kBatch * kThreads) {
      Destination to[kBatch];
      u32 slot[kBatch];
      u32 word[kBatch];
      FGC_UNROLL
      for (u32 k = 0, p = first; k < kBatch; ++k, p += kThreads) {
        to[k] = {p < tile.count ? block.shared.destination[p] : Destination::kCopy};
        slot[k] = p + block.shifts[to[k].bin()];
        word[k] = block.shared.word[to[k].key()];
      }
      FGC_UNROLL
      for (u32 k = 0; k < kBatch; ++k) {
        f(first + k * kThreads, to[k], slot[k], word[k]);
      }
    }
  }

  // Also the record, and in a first pass the tags.
  FGC_DEVICE void write_low_words(const Block& block, const Tile& tile) const {
    const bool tags = pass.slots.tag && !earlier.low;
    for_each_move(block, tile, [&](u32 position, Destination to, u32 slot, u32 word) {
      if (!to.is_copy()) {
        pass.slots.low[slot] = word;
      }
      if (tags && !to.is_copy()) {
        pass.slots.tag[slot] = tile.begin + to.key();
      }
      if (pass.destinations && position < tile.count) {
        pass.destinations[tile.begin + position] = to.word;
      }
    });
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
  static FGC_DEVICE void write_words(const Block& block, const Tile& tile, Span<u32> array,
                                     u32 flags) {
    for_each_move(block, tile, [&](u32 /*position*/, Destination to, u32 slot, u32 word) {
      if ((to.word & (Destination::kCopy | flags)) == flags) {
        array[slot] = word;
      }
    });
  }

  FGC_DEVICE void write_few_high_words(const Block& block, const u32 (&at)[kItems],
                                       const u32 (&high)[kItems]) const {
    FGC_UNROLL
    for (u32 k = 0; k < kItems; ++k) {
      if ((at[k] & (Destination::kCopy | Destination::kWide)) == Destination::kWide) {
        const Destination own{at[k]};
        pass.slots.high[own.key() + block.shifts[own.bin()]] = high[k];
      }
    }
  }

  // In a second pass, the keys' words must be their tags.
  FGC_DEVICE void note_first_copies(const Block& block, const Tile& tile) const {
    u32* const first_copy = block.shifts;
    __syncthreads();
    block_for<kThreads>(pass.bins, [&](u32 bin) { first_copy[bin] = kNone; });
    __syncthreads();
    block_for<kThreads>(tile.count, [&](u32 position) {
      if (const Destination to{block.shared.destination[position]}; to.is_copy()) {
        atomicMin(&first_copy[to.bin()],
                  earlier.low ? block.shared.word[to.key()] : tile.begin + to.key());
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
