// A stable radix sort of items by their labels, from the lowest digit up. Each pass counts the
// digits in every tile of the items, scans those counts, and moves the items.
#pragma once

#include "cuda/policy.h"
#include "cuda/primitives/cache.cuh"
#include "cuda/primitives/scan.cuh"
#include "cuda/sort/digit_rank.cuh"
#include "cuda/sort/label_sort.cuh"

namespace flaggems_cpp::cuda {

struct RadixPass {
  static constexpr int kMostBits = 9;
  static constexpr u32 kMostDigits = 1 << kMostBits;

  RadixItems from;
  u32 count;
  u32 tile;  // Its items.
  u32 tiles;
  int shift;
  int bits;
  // For each digit and tile: its items, and after the scan those in earlier tiles.
  Span<u32> starts;
  Span<u32> totals;  // For each digit.

  FGC_INLINE u32 digits() const { return 1U << bits; }
  FGC_DEVICE u32 digit_of(u32 label) const { return label >> shift & (digits() - 1); }
};

// A block owns eight tiles, so that it writes whole sectors of counts.
struct CountDigits : RadixPass {
  static constexpr Traits kTraits{kMostThreads, 2};
  static constexpr u32 kTiles = 8;
  static constexpr u32 kTeam = kMostThreads / kTiles;
  static constexpr u32 kInFlight = 16;

  struct Shared {
    u32 count[kTiles][kMostDigits + 4];
  };

  u32 blocks(u32 /*full*/) const { return ceil_div(tiles, u32{kTiles}); }

  FGC_DEVICE void run(GridOf<kMostThreads> grid, Shared& shared) const {
    u32* const own = shared.count[threadIdx.x / kTeam];
    for (u32 digit = threadIdx.x % kTeam; digit < digits(); digit += kTeam) {
      own[digit] = 0;
    }
    __syncthreads();
    const u32 begin = (grid.block * kTiles + threadIdx.x / kTeam) * tile;
    const u32 end = min(begin + tile, count);
    FGC_NO_UNROLL
    for (u32 first = begin + threadIdx.x % kTeam; first < end; first += kInFlight * kTeam) {
      u32 label[kInFlight];
      load_strided<kTeam>(from.label, first, end - first, label, kNone);
      FGC_UNROLL
      for (const u32 found : label) {
        if (found != kNone) {
          atomicAdd(&own[digit_of(found)], 1U);
        }
      }
    }
    __syncthreads();
    const u32 t = grid.block * kTiles + threadIdx.x % kTiles;
    for (u32 digit = threadIdx.x / kTiles; digit < digits() && t < tiles; digit += kTeam) {
      starts[digit * tiles + t] = shared.count[threadIdx.x % kTiles][digit];
    }
  }
};

// A block owns a digit.
struct ScanDigits : RadixPass {
  static constexpr Traits kTraits{kThreads, 8};
  static constexpr u32 kEach = 8;

  u32 blocks(u32 /*full*/) const { return digits(); }

  FGC_DEVICE void run(Grid grid) const {
    const Span<u32> row = starts.from(grid.block * tiles);
    u32 total = 0;
    for (u32 done = 0; done < tiles; done += kEach * kThreads) {
      const u32 first = done + kEach * threadIdx.x;
      u32 counts[kEach];
      load_strided<1>(row, first, tiles - min(first, tiles), counts);
      u32 sum = 0;
      FGC_UNROLL
      for (const u32 own : counts) {
        sum += own;
      }
      const Scan scan = block_scan(sum);
      sum = total + scan.before;
      total += scan.total;
      FGC_UNROLL
      for (u32 k = 0; k < kEach && first + k < tiles; ++k) {
        row[first + k] = sum;
        sum += counts[k];
      }
    }
    if (threadIdx.x == 0) {
      totals[grid.block] = total;
    }
  }
};

// A block owns a tile, and each warp a stretch of that. Neighbouring tiles go at the same time, so
// that the runs which they write meet in L2.
template <class Policy>
struct MoveByDigit : RadixPass {
  static constexpr Traits kTraits{Policy::kThreads, Policy::kPerMultiprocessor};
  static constexpr u32 kThreads = Policy::kThreads;
  static constexpr u32 kWarps = kThreads / 32;
  static constexpr u32 kItems = Policy::kItems;
  static constexpr u32 kTile = Policy::kCapacity;
  static constexpr u32 kThreadDigits = kMostDigits / kThreads;

  struct Shared {
    // First a warp's items with each digit, and then where those start in the tile's order.
    u16 of_warp[kWarps][kMostDigits];
    u32 shift[kMostDigits];  // From the tile's order to the positions.
    u32 label[kTile];
    u32 item[kTile];
  };

  RadixItems to;
  Span<i64> order;  // For the last pass, in the place of its items.

  u32 blocks(u32 /*full*/) const { return tiles; }

  FGC_DEVICE void run(GridOf<kThreads> grid, Shared& shared) const {
    const u32 begin = grid.block * kTile;
    const u32 size = min(count - begin, u32{kTile});
    order_tile(shared, begin, size);
    write_tile(shared, size);
  }

 private:
  // A digit's items in earlier tiles, and in all.
  struct Counts {
    u32 earlier;
    u32 all;
  };

  // Ranks each of a warp's items among its earlier ones with the same digit, and counts them.
  template <int kBits>
  FGC_DEVICE void rank_in_warp(const u32 (&label)[kItems], u32 (&rank)[kItems], u16* counts) const {
    FGC_UNROLL
    for (u32 k = 0; k < kItems; ++k) {
      rank[k] = count_digit<kBits>(digit_of(label[k]), counts);
    }
  }

  // Ends with a barrier.
  FGC_DEVICE void order_tile(Shared& shared, u32 begin, u32 size) const {
    const u32 first = warp() * 32 * kItems + lane();
    u16* const own = shared.of_warp[warp()];
    u32 label[kItems];
    // Items past the end have the last digit, so they stay there.
    const u32 left = size - min(first, size);
    load_strided<32>(from.label, begin + first, left, label, kNone);
    if (from.item && 16 * threadIdx.x < size) {
      prefetch(from.item.data() + begin + 16 * threadIdx.x);
    }
    Counts counts[kThreadDigits];
    FGC_UNROLL
    for (u32 k = 0, digit = kThreadDigits * threadIdx.x; k < kThreadDigits; ++k, ++digit) {
      counts[k] = digit < digits() ? Counts{starts[digit * tiles + begin / kTile], totals[digit]}
                                   : Counts{0, 0};
    }
    for (u32 digit = lane(); digit < digits(); digit += 32) {
      own[digit] = 0;
    }
    u32 rank[kItems];
    if (bits <= 6) {
      rank_in_warp<6>(label, rank, own);
    } else {
      rank_in_warp<kMostBits>(label, rank, own);
    }
    __syncthreads();
    find_starts(shared, counts);
    FGC_UNROLL
    for (u32 k = 0; k < kItems; ++k) {
      rank[k] += own[digit_of(label[k])];
    }
    FGC_UNROLL
    for (u32 k = 0; k < kItems; ++k) {
      shared.label[rank[k]] = label[k];
      label[k] = begin + first + 32 * k;
    }
    if (from.item) {
      load_strided<32>(from.item, begin + first, left, label);
    }
    FGC_UNROLL
    for (u32 k = 0; k < kItems; ++k) {
      shared.item[rank[k]] = label[k];
    }
    __syncthreads();
  }

  // A thread owns neighbouring digits. Ends with a barrier.
  FGC_DEVICE void find_starts(Shared& shared, const Counts (&counts)[kThreadDigits]) const {
    const u32 first = kThreadDigits * threadIdx.x;
    u32 in_tile = 0;
    u32 in_all = 0;
    FGC_UNROLL
    for (u32 k = 0; k < kThreadDigits && first + k < digits(); ++k) {
      in_all += counts[k].all;
      FGC_UNROLL
      for (u32 w = 0; w < kWarps; ++w) {
        in_tile += shared.of_warp[w][first + k];
      }
    }
    u32 start = block_scan<kThreads>(in_tile).before;
    u32 position = block_scan<kThreads>(in_all).before;
    FGC_UNROLL
    for (u32 k = 0; k < kThreadDigits && first + k < digits(); ++k) {
      shared.shift[first + k] = position + counts[k].earlier - start;
      position += counts[k].all;
      FGC_UNROLL
      for (u32 w = 0; w < kWarps; ++w) {
        const u32 own = shared.of_warp[w][first + k];
        shared.of_warp[w][first + k] = static_cast<u16>(start);
        start += own;
      }
    }
    __syncthreads();
  }

  FGC_DEVICE void write_tile(const Shared& shared, u32 size) const {
    u32 label[kItems];
    u32 position[kItems];
    FGC_UNROLL
    for (u32 k = 0, i = threadIdx.x; k < kItems; ++k, i += kThreads) {
      label[k] = shared.label[i];
      position[k] = i + shared.shift[digit_of(label[k])];
    }
    FGC_UNROLL
    for (u32 k = 0, i = threadIdx.x; k < kItems; ++k, i += kThreads) {
      if (i < size) {
        to.label[position[k]] = label[k];
      }
      label[k] = shared.item[i];
    }
    FGC_UNROLL
    for (u32 k = 0, i = threadIdx.x; k < kItems; ++k, i += kThreads) {
      if (i < size && order) {
        order[position[k]] = label[k];
      } else if (i < size) {
        to.item[position[k]] = label[k];
      }
    }
  }
};

}  // namespace flaggems_cpp::cuda
