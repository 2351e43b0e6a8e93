// A set of so many single elements that their hash table outgrows L2. Its users take one bin of
// hashes after the other, so that the part of the table which they work on is in L2 all the same.
//
// The hash is a bijection of the code, so it stands for the element. That of an empty slot belongs
// to a code for which no table is needed: NaN's, or for integers that of the set's first. Each tile
// of hashes is ordered by bin in its own place, which gives a bin a *run* in every tile.
#pragma once

#include "core/backend.h"
#include "core/row_hash.h"
#include "cuda/primitives/block.cuh"
#include "cuda/primitives/cache.cuh"
#include "cuda/primitives/loops.cuh"

namespace flaggems_cpp::cuda {

struct BinnedHashes {
  static constexpr u32 kThreads = 512;
  static constexpr u32 kItems = 8;
  static constexpr u32 kTile = kThreads * kItems;
  static constexpr u32 kMostBins = 256;

  u32 count;
  u32 bins;
  Span<u64> hashes;
  Span<u16> starts;  // For each tile those of its runs, and then its end.
  Span<u16> places;  // If wanted: each element's, in its tile's order.

  FGC_INLINE u32 tiles() const { return ceil_div(count, kTile); }
  FGC_INLINE u32 runs() const { return tiles() * bins; }
  FGC_INLINE u64 start_count() const { return u64{tiles()} * (bins + 1); }
};

// A block owns tiles.
template <class Raw>
struct OrderHashes : BinnedHashes {
  static constexpr Traits kTraits{kThreads, 2};

  struct Shared {
    u64 hash[kTile];
    u32 of_bin[kMostBins];  // First its hashes, and then where they start.
  };

  SliceView view;
  const char* first_test;
  u64 seed;

  u32 blocks(u32 full) const { return min(tiles(), full); }

  FGC_DEVICE void run(GridOf<kThreads> grid, Shared& shared) const {
    const Word<Raw> known =
        view.codec.kind == Kind::kFloat ? static_cast<Raw>(kMaxKey) : view.code<Raw>(first_test, 0);
    FGC_NO_UNROLL
    for (u32 tile = grid.block; tile < tiles(); tile += grid.blocks) {
      order(shared, tile, ~finish_hash(known ^ seed));
    }
  }

 private:
  FGC_DEVICE u32 bin_of(u64 hash) const { return scale_to(static_cast<u32>(hash >> 32), bins); }

  FGC_DEVICE void order(Shared& shared, u32 tile, u64 flipped) const {
    const u32 begin = tile * kTile;
    const u32 size = min(count - begin, u32{kTile});
    u64 hash[kItems];
    FGC_UNROLL
    for (u32 k = 0, i = threadIdx.x; k < kItems; ++k, i += kThreads) {
      hash[k] = load<Raw>(view.data + (begin + min(i, size - 1)) * view.slice_stride);
    }
    block_for<kThreads>(bins, [&](u32 bin) { shared.of_bin[bin] = 0; });
    __syncthreads();
    u32 place[kItems];
    FGC_UNROLL
    for (u32 k = 0, i = threadIdx.x; k < kItems; ++k, i += kThreads) {
      hash[k] = finish_hash(view.codec.encode<Raw>(static_cast<Raw>(hash[k])) ^ seed) ^ flipped;
      place[k] = atomicAdd(&shared.of_bin[bin_of(hash[k])], i < size ? 1U : 0U);
    }
    __syncthreads();
    const u32 start =
        block_scan<kThreads>(threadIdx.x < bins ? shared.of_bin[threadIdx.x] : 0).before;
    if (threadIdx.x < bins) {
      shared.of_bin[threadIdx.x] = start;
    }
    if (threadIdx.x <= bins) {
      starts[tile * (bins + 1) + threadIdx.x] = static_cast<u16>(start);
    }
    __syncthreads();
    FGC_UNROLL
    for (u32 k = 0, i = threadIdx.x; k < kItems && i < size; ++k, i += kThreads) {
      place[k] += shared.of_bin[bin_of(hash[k])];
      shared.hash[place[k]] = hash[k];
      if (places) {
        places[begin + i] = static_cast<u16>(place[k]);
      }
    }
    __syncthreads();
    FGC_UNROLL_BY_4
    for (u32 i = threadIdx.x; i < size; i += kThreads) {
      hashes[begin + i] = shared.hash[i];
    }
  }
};

// Open addressing by sectors of four slots. It starts out with all bits set.
struct BinnedSet {
  static constexpr u64 kEmpty = kMaxKey;

  Span<u64> slots;
  u32 sectors;
  bool has_empty;  // The code with that hash.

  static u32 sectors_for(u32 count) { return count / 2 + 1; }
  FGC_INLINE u64 slot_count() const { return 4 * u64{sectors}; }

  FGC_DEVICE void insert(u64 hash) const {
    // A stale look at a slot shows it empty, which the exchange corrects.
    for (u32 at = home(hash); hash != kEmpty; at = next(at)) {
      const Sector sector = slots.as<Sector>()[at];
      FGC_UNROLL
      for (u32 k = 0; k < 4; ++k) {
        if (sector.slot[k] == hash) {
          return;
        }
        if (sector.slot[k] == kEmpty) {
          const u64 held = atomicCAS(&slots[4 * u64{at} + k], kEmpty, hash);
          if (held == kEmpty || held == hash) {
            return;
          }
        }
      }
    }
  }

  FGC_DEVICE bool has(u64 hash) const {
    if (hash == kEmpty) {
      return has_empty;
    }
    for (u32 at = home(hash);; at = next(at)) {
      const Sector sector = slots.as<Sector>()[at];
      const bool found = sector.slot[0] == hash || sector.slot[1] == hash ||
                         sector.slot[2] == hash || sector.slot[3] == hash;
      if (found || sector.slot[3] == kEmpty) {
        return found;
      }
    }
  }

  // Calls f(a hash's position, the hash) for all, bin by bin. A warp owns one run, since warps
  // that loop drift apart, and has L2 fetch its share of the next bin's sectors.
  template <class F>
  FGC_DEVICE void for_each(Grid grid, const BinnedHashes& from, F f) const {
    const u32 tiles = from.tiles();
    const u32 run = grid.block * Grid::kWarps + warp();
    if (run >= from.runs()) {
      return;
    }
    const u64 ahead = (u64{run} + tiles) * sectors / from.runs();
    const u64 end = min<u64>(ahead + ceil_div(sectors, from.runs()), sectors);
    for (u64 at = ahead + 2 * lane(); at < end; at += 64) {
      prefetch(&slots[4 * at]);
    }
    const u32 tile = run % tiles;
    const Span<u16> ends = from.starts.from(tile * (from.bins + 1) + run / tiles);
    const u32 first = tile * BinnedHashes::kTile;
    map_strided<2>(
        first + ends[0] + lane(), 32, first + ends[1],
        [&](u32 i) { return load_last(from.hashes[i]); }, f);
  }

 private:
  struct alignas(16) Sector {
    u64 slot[4];
  };

  FGC_DEVICE u32 home(u64 hash) const { return scale_to(static_cast<u32>(hash >> 32), sectors); }
  FGC_DEVICE u32 next(u32 sector) const { return sector + 1 == sectors ? 0 : sector + 1; }
};

struct EnterHashes {
  static constexpr Traits kTraits{kThreads, 8};

  BinnedSet set;
  BinnedHashes tests;

  u32 blocks(u32 /*full*/) const { return ceil_div(tests.runs(), Grid::kWarps); }

  FGC_DEVICE void run(Grid grid) const {
    set.for_each(grid, tests, [&](u32 /*i*/, u64 hash) { set.insert(hash); });
  }
};

struct FindHashes {
  static constexpr Traits kTraits{kThreads, 8};

  BinnedSet set;
  BinnedHashes elements;
  Span<bool> found;  // In the order of the hashes.

  u32 blocks(u32 /*full*/) const { return ceil_div(elements.runs(), Grid::kWarps); }

  FGC_DEVICE void run(Grid grid) const {
    set.for_each(grid, elements, [&](u32 i, u64 hash) { found[i] = set.has(hash); });
  }
};

// Puts each tile's findings back in the order of its elements. A block owns tiles.
struct RestoreOrder {
  static constexpr u32 kTile = BinnedHashes::kTile;
  static constexpr Traits kTraits{kThreads, 8};

  struct Shared {
    bool found[kTile];
  };

  BinnedHashes elements;
  Span<bool> found;
  bool invert;

  u32 blocks(u32 full) const { return min(elements.tiles(), full); }

  FGC_DEVICE void run(Grid grid, Shared& shared) const {
    FGC_NO_UNROLL
    for (u32 begin = grid.block * kTile; begin < elements.count; begin += grid.blocks * kTile) {
      const u32 size = min(elements.count - begin, u32{kTile});
      __syncthreads();
      map_strided<16>(
          threadIdx.x, kThreads, size, [&](u32 i) { return found[begin + i]; },
          [&](u32 i, bool own) { shared.found[i] = own; });
      __syncthreads();
      map_strided<16>(
          threadIdx.x, kThreads, size, [&](u32 i) { return elements.places[begin + i]; },
          [&](u32 i, u32 place) { found[begin + i] = shared.found[place] != invert; });
    }
  }
};

}  // namespace flaggems_cpp::cuda
