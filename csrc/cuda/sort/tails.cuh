// Moves the tails of short slices to the slots that their keys went to. A bucket then holds its
// slices whole, so that neither ranking it nor writing its values reads the input at random.
#pragma once

#include "cuda/primitives/cache.cuh"
#include "cuda/sort/pass.cuh"

namespace flaggems_cpp::cuda {

// Follows the record of one pass. A block owns one word of the slices of a tile.
struct MoveTails {
  static constexpr Traits kTraits{kMostThreads, 2};
  static constexpr u32 kBatch = 8;
  // The first of the tile's words, which the bins' shifts follow.
  using Shared = u32;

  SliceView view;     // Slices of one chunk, whose first half is the key.
  TailSlots earlier;  // For a second pass, in place of the view. Without either, tags are moved.
  Buckets buckets;
  Pass pass;
  TailSlots to;
  Flag nan;

  FGC_INLINE u32 words() const { return to.low ? 2 : 1; }
  u32 blocks(u32 /*full*/) const { return words() * pass.tiles.count(); }
  u32 shared_bytes() const { return (pass.tiles.largest() + pass.bins) * sizeof(u32); }

  FGC_DEVICE void run(GridOf<kMostThreads> grid, Shared& shared) const {
    // Copies have no slots, so the cascade will have to compare the tails.
    const bool counts_copies = buckets.counts_copies.raised();
    buckets.undecodable.raise_if(counts_copies && grid.thread() == 0);
    if (counts_copies || buckets.failed.raised()) {
      return;
    }
    const u32 t = grid.block / words();
    const bool low = grid.block % words() != 0;
    const Tile tile = pass.tiles[t];
    u32* const word = &shared;
    u32* const shifts = word + pass.tiles.largest();
    pass.prefetch_record(t, tile);
    if (view.data != nullptr) {
      with_grain(view.grain, [&]<class Unit>(Unit /*unit*/) { read_tails<Unit>(tile, low, word); });
    } else {
      const Span<u32> from = low ? earlier.low : earlier.high;
      map_strided<kBatch>(
          threadIdx.x, kMostThreads, tile.count,
          [&](u32 i) { return from ? from[tile.begin + i] : tile.begin + i; },
          [&](u32 i, u32 own) { word[i] = own; });
    }
    map_strided(
        threadIdx.x, kMostThreads, pass.bins, [&](u32 bin) { return pass.shift(t, bin); },
        [&](u32 bin, u32 shift) { shifts[bin] = shift; });
    __syncthreads();
    const Span<u32> array = low ? to.low : to.high;
    FGC_NO_UNROLL
    for (u32 first = threadIdx.x; first < tile.count; first += kBatch * kMostThreads) {
      u32 record[kBatch];
      load_strided<kMostThreads>(pass.destinations, tile.begin + first, tile.count - first, record);
      FGC_UNROLL
      for (u32 k = 0, p = first; k < kBatch; ++k, p += kMostThreads) {
        const Destination own{record[k]};
        const uint2 move{p + shifts[own.bin()], word[own.key()]};
        if (p < tile.count) {
          array[move.x] = move.y;
        }
      }
    }
  }

 private:
  template <class Unit>
  FGC_DEVICE void read_tails(const Tile& tile, bool low, u32* word) const {
    const Folder folder(view.codec);
    const bool inspects = !low && folder.kind() == Kind::kFloat;
    bool nan_seen = false;
    bool negative_zero = false;
    const char* const slices = view.data + tile.begin * view.slice_stride;
    for (u32 byte = 128 * threadIdx.x;
         view.dense() && view.slice_stride <= kChunkBytes && byte < tile.count * view.slice_stride;
         byte += 128 * kMostThreads) {
      prefetch(slices + byte);
    }
    map_strided<2>(
        threadIdx.x, kMostThreads, tile.count,
        [&](u32 i) { return view.chunk<Unit>(slices + i * view.slice_stride, 0); },
        [&](u32 i, Chunk chunk) {
          if (inspects) {
            nan_seen |= has_nan(folder, chunk);
            negative_zero |=
                Chunk{folder.fold_zeros(chunk.low), folder.fold_zeros(chunk.high)} != chunk;
          }
          word[i] = static_cast<u32>(tail_of(chunk) >> (low ? 0 : 32));
        });
    nan.raise_if(nan_seen);
    buckets.undecodable.raise_if(nan_seen || negative_zero);
  }

  // The codes of the chunk's second half, the first one highest.
  FGC_DEVICE u64 tail_of(const Chunk& chunk) const {
    return with_width(view.codec.width, [&]<class Raw>(Raw /*zero*/) {
      constexpr int kElements = sizeof(u64) / sizeof(Raw);
      u64 codes = 0;
      FGC_UNROLL
      for (int e = kElements; e < 2 * kElements; ++e) {
        codes = codes << (8 * sizeof(Raw) % 64) | view.codec.encode<Raw>(chunk.element<Raw>(e));
      }
      return codes;
    });
  }
};

}  // namespace flaggems_cpp::cuda
