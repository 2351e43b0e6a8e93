// Moves the tails of short slices to the slots that their keys went to. A bucket then holds its
// slices whole, so that neither ranking it nor writing its values reads the input at random.
#pragma once

#include "cuda/primitives/cache.cuh"
#include "cuda/sort/pass.cuh"

namespace flaggems_cpp::cuda {

// Follows the record of one pass. A block owns tiles.
struct MoveTails {
  static constexpr Traits kTraits{kMostThreads, 1};
  // The first of the tile's tails, which the bins' shifts follow.
  using Shared = u32;

  SliceView view;     // Slices of one chunk, whose first half is the key.
  TailSlots earlier;  // For a second pass, in place of the view.
  Buckets buckets;
  Pass pass;
  TailSlots to;
  Flag nan;

  u32 blocks(u32 full) const { return min(pass.tiles.count(), full); }
  FGC_INLINE u32 tail_words() const { return (to.low ? 2 : 1) * pass.tiles.largest(); }
  u32 shared_bytes() const { return (tail_words() + pass.bins) * sizeof(u32); }

  FGC_DEVICE void run(GridOf<kMostThreads> grid, Shared& shared) const {
    // Copies have no slots, so the cascade will have to compare the tails.
    const bool counts_copies = buckets.counts_copies.raised();
    buckets.undecodable.raise_if(counts_copies && grid.thread() == 0);
    if (counts_copies || buckets.failed.raised()) {
      return;
    }
    u32* const high = &shared;
    u32* const low = high + pass.tiles.largest();
    u32* const shifts = high + tail_words();
    FGC_NO_UNROLL
    for (u32 t = grid.block; t < pass.tiles.count(); t += grid.blocks) {
      const Tile tile = pass.tiles[t];
      for (u32 p = 32 * threadIdx.x; p < tile.count; p += 32 * kMostThreads) {
        prefetch(pass.destinations.data() + tile.begin + p);
      }
      read_tails(tile, [&](u32 i, u64 tail) {
        high[i] = static_cast<u32>(tail >> 32);
        if (to.low) {
          low[i] = static_cast<u32>(tail);
        }
      });
      map_strided(
          threadIdx.x, kMostThreads, pass.bins, [&](u32 bin) { return pass.shift(t, bin); },
          [&](u32 bin, u32 shift) { shifts[bin] = shift; });
      __syncthreads();
      map_strided<8>(
          threadIdx.x, kMostThreads, tile.count,
          [&](u32 p) { return Destination{pass.destinations[tile.begin + p]}; },
          [&](u32 p, Destination own) {
            const u32 slot = p + shifts[own.bin()];
            to.high[slot] = high[own.key()];
            if (to.low) {
              to.low[slot] = low[own.key()];
            }
          });
      __syncthreads();
    }
  }

 private:
  // Calls use(a slice's number in the tile, its tail).
  template <class Use>
  FGC_DEVICE void read_tails(const Tile& tile, Use use) const {
    if (earlier.high) {
      map_strided<8>(
          threadIdx.x, kMostThreads, tile.count, [&](u32 i) { return earlier[tile.begin + i]; },
          use);
      return;
    }
    const Folder folder(view.codec);
    bool nan_seen = false;
    bool negative_zero = false;
    with_grain(view.grain, [&]<class Unit>(Unit /*unit*/) {
      map_strided(
          threadIdx.x, kMostThreads, tile.count,
          [&](u32 i) {
            return chunk_once<Unit>(view, view.data + (tile.begin + i) * view.slice_stride, 0);
          },
          [&](u32 i, Chunk chunk) {
            if (folder.kind() == Kind::kFloat) {
              nan_seen |= has_nan(folder, chunk);
              negative_zero |=
                  Chunk{folder.fold_zeros(chunk.low), folder.fold_zeros(chunk.high)} != chunk;
            }
            use(i, tail_of(chunk));
          });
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
