// Reads short slices whole, and moves their tails to the slots that their keys went to. A bucket
// then holds its slices whole, so that neither ranking it nor writing its values reads the input at
// random.
#pragma once

#include "core/key_plan.h"
#include "cuda/sort/pass.cuh"

namespace flaggems_cpp::cuda {

// Gives a slice as its codes, the first one highest: the key, and below it the tail.
struct WholeReader {
  SliceView view;  // Slices of one chunk and a few columns, which are longer than a key.
  Flag nan;
  Flag undecodable;

  // Gets slice `first` and every kStep-th after it, from byte kFrom on. Those from `end` on repeat
  // the last.
  template <u32 kStep, int kFrom, u32 kBatch>
  FGC_DEVICE void read(u32 first, u32 end, Chunk (&slice)[kBatch]) const {
    const char* at[kBatch];
    FGC_UNROLL
    for (u32 k = 0; k < kBatch; ++k) {
      at[k] = view.data + min(first + k * kStep, end - 1) * view.slice_stride;
      slice[k] = {0, 0};
    }
    with_width(view.codec.width, [&]<class Raw>(Raw /*zero*/) {
      if constexpr (kFewColumns * sizeof(Raw) > sizeof(u64)) {
        add_columns<Raw, kFrom / sizeof(Raw)>(at, slice);
      }
    });
  }

 private:
  template <class Raw, int kFirst, u32 kBatch>
  FGC_DEVICE void add_columns(const char* const (&at)[kBatch], Chunk (&slice)[kBatch]) const {
    constexpr int kBits = 8 * sizeof(Raw);
    constexpr int kColumns = kChunkBytes / sizeof(Raw);
    Word<Raw> raw[kColumns][kBatch] = {};
    FGC_UNROLL
    for (int c = kFirst; c < kColumns; ++c) {
      if (c <= kColumns / 2 || c < view.length) {
        FGC_UNROLL
        for (u32 k = 0; k < kBatch; ++k) {
          raw[c][k] = load<Raw>(at[k] + c * view.element_stride);
        }
      }
    }
    bool nan_seen = false;
    bool negative_zero = false;
    FGC_UNROLL
    for (int c = kFirst; c < kColumns; ++c) {
      if (c <= kColumns / 2 || c < view.length) {
        FGC_UNROLL
        for (u32 k = 0; k < kBatch; ++k) {
          const u64 code = view.codec.encode<Raw>(raw[c][k]);
          nan_seen |= code == static_cast<Raw>(kMaxKey);
          negative_zero |= raw[c][k] == Word<Raw>{1} << (kBits - 1);
          (c < kColumns / 2 ? slice[k].high : slice[k].low) |= code
                                                               << (64 - kBits - c * kBits % 64);
        }
      }
    }
    if ((nan_seen || negative_zero) && view.codec.kind == Kind::kFloat) {
      nan.raise_if(nan_seen);
      undecodable.raise_if(true);
    }
  }
};

// Follows the record of one pass. A block owns a tile.
struct MoveTails {
  static constexpr Traits kTraits{kMostThreads, 1};
  static constexpr u32 kItems = 16;
  // The first of the tile's words, which the bins' shifts follow.
  using Shared = u32;

  SliceView view;     // Slices of one chunk, whose first half is the key.
  TailSlots earlier;  // For a second pass, in place of the view. Without either, tags are moved.
  Buckets buckets;
  Pass pass;
  TailSlots to;
  Flag nan;

  FGC_INLINE u32 words() const { return (to.low ? 2 : 1) * pass.tiles.largest(); }
  u32 blocks(u32 /*full*/) const { return pass.tiles.count(); }
  u32 shared_bytes() const { return (words() + pass.bins) * sizeof(u32); }

  FGC_DEVICE void run(GridOf<kMostThreads> grid, Shared& shared) const {
    FGC_ASSERT(pass.tiles.largest() <= kItems * kMostThreads);
    // Copies have no slots, so the cascade will have to compare the tails.
    const bool counts_copies = buckets.counts_copies.raised();
    buckets.undecodable.raise_if(counts_copies && grid.thread() == 0);
    const Tile tile = pass.tiles[grid.block];
    if (counts_copies || tile.count == 0 || buckets.failed.raised()) {
      return;
    }
    u32* const high = &shared;
    u32* const low = high + pass.tiles.largest();
    u32* const shifts = high + words();
    pass.prefetch_record(tile);
    map_strided(
        threadIdx.x, kMostThreads, pass.bins, [&](u32 bin) { return pass.shift(grid.block, bin); },
        [&](u32 bin, u32 shift) { shifts[bin] = shift; });
    if (view.data != nullptr) {
      read_tails(tile, high, low);
    } else {
      read_words(tile, earlier.high, high);
      if (to.low) {
        read_words(tile, earlier.low, low);
      }
    }
    u32 record[kItems];
    load_strided<kMostThreads>(pass.destinations, tile.begin + threadIdx.x, left_in(tile), record);
    __syncthreads();
    const auto write = [&](const u32* words, Span<u32> array) {
      FGC_UNROLL
      for (u32 k = 0, p = threadIdx.x; k < kItems; ++k, p += kMostThreads) {
        const Destination own{record[k]};
        const uint2 move{p + shifts[own.bin()], words[own.key()]};
        if (p < tile.count) {
          array[move.x] = move.y;
        }
      }
    };
    write(high, to.high);
    if (to.low) {
      write(low, to.low);
    }
  }

 private:
  static FGC_DEVICE u32 left_in(const Tile& tile) {
    return tile.count - min(threadIdx.x, tile.count);
  }

  FGC_DEVICE void read_tails(const Tile& tile, u32* high, u32* low) const {
    constexpr u32 kBatch = 8;
    const WholeReader reader{view, nan, buckets.undecodable};
    FGC_NO_UNROLL
    for (u32 first = threadIdx.x; first < tile.count; first += kBatch * kMostThreads) {
      Chunk slice[kBatch];
      reader.read<kMostThreads, sizeof(u64)>(tile.begin + first, tile.begin + tile.count, slice);
      FGC_UNROLL
      for (u32 k = 0, i = first; k < kBatch && i < tile.count; ++k, i += kMostThreads) {
        high[i] = static_cast<u32>(slice[k].low >> 32);
        if (to.low) {
          low[i] = static_cast<u32>(slice[k].low);
        }
      }
    }
  }

  static FGC_DEVICE void read_words(const Tile& tile, Span<u32> from, u32* words) {
    u32 own[kItems];
    load_strided<kMostThreads>(from, tile.begin + threadIdx.x, from ? left_in(tile) : 0, own);
    FGC_UNROLL
    for (u32 k = 0, i = threadIdx.x; k < kItems; ++k, i += kMostThreads) {
      if (i < tile.count) {
        words[i] = from ? own[k] : tile.begin + i;
      }
    }
  }
};

}  // namespace flaggems_cpp::cuda
