// A stable radix sort of items by their labels, from the lowest digit up. Each pass counts the
// digits in every tile of the items, scans those counts, and moves the items.
#pragma once

#include "cuda/primitives/cache.cuh"
#include "cuda/primitives/scan.cuh"

namespace flaggems_cpp::cuda {

struct RadixItems {
  Span<u32> label;
  Span<u32> item;  // If this is not there, an item is its position.
};

struct RadixPass {
  static constexpr int kMostBits = 8;
  static constexpr u32 kMostDigits = 1 << kMostBits;
  static constexpr u32 kItems = 16;
  static constexpr u32 kTile = kItems * kThreads;

  RadixItems from;
  u32 count;
  int shift;
  int bits;
  Span<u32> starts;  // For each digit and tile: its items, and after the scan their first position.

  FGC_INLINE u32 tiles() const { return ceil_div(count, u32{kTile}); }
  FGC_INLINE u32 digits() const { return 1U << bits; }
  FGC_DEVICE u32 digit_of(u32 label) const { return label >> shift & (digits() - 1); }
};

// A warp owns a tile, so that a block writes whole sectors of counts.
struct CountDigits : RadixPass {
  static constexpr Traits kTraits{};

  struct Shared {
    u32 count[Grid::kWarps][kMostDigits + 4];
  };

  u32 blocks(u32 /*full*/) const { return ceil_div(tiles(), u32{Grid::kWarps}); }

  FGC_DEVICE void run(Grid grid, Shared& shared) const {
    u32* const own = shared.count[warp()];
    for (u32 digit = lane(); digit < digits(); digit += 32) {
      own[digit] = 0;
    }
    __syncwarp();
    const u32 begin = (grid.block * Grid::kWarps + warp()) * kTile;
    const u32 end = min(begin + kTile, count);
    FGC_NO_UNROLL
    for (u32 first = begin + lane(); first < end; first += kTile / 4) {
      u32 label[kTile / 4 / 32];
      load_strided<32>(from.label, first, end - first, label, kNone);
      FGC_UNROLL
      for (const u32 found : label) {
        if (found != kNone) {
          atomicAdd(&own[digit_of(found)], 1U);
        }
      }
    }
    __syncthreads();
    const u32 tile = grid.block * Grid::kWarps + threadIdx.x % Grid::kWarps;
    for (u32 digit = threadIdx.x / Grid::kWarps; digit < digits() && tile < tiles(); digit += 32) {
      starts[digit * tiles() + tile] = shared.count[threadIdx.x % Grid::kWarps][digit];
    }
  }
};

// A block owns a tile, and each warp a stretch of that. Neighbouring tiles go at the same time, so
// that the runs which they write meet in L2.
struct MoveByDigit : RadixPass {
  static constexpr Traits kTraits{};

  struct Shared {
    // First a warp's items with each digit, and then where those start in the tile's order.
    u32 of_warp[Grid::kWarps][kMostDigits];
    u32 shift[kMostDigits];  // From the tile's order to the positions.
    u32 label[kTile];
    u32 item[kTile];
  };

  RadixItems to;
  Span<i64> order;  // For the last pass, in the place of its items.

  u32 blocks(u32 /*full*/) const { return tiles(); }

  FGC_DEVICE void run(Grid grid, Shared& shared) const {
    const u32 begin = grid.block * kTile;
    const u32 size = min(count - begin, u32{kTile});
    order_tile(shared, begin, size);
    write_tile(shared, size);
  }

 private:
  // The lanes whose digit is the same.
  template <int kBits>
  static FGC_DEVICE u32 peers_of(u32 digit) {
    u32 others = 0;
    FGC_UNROLL
    for (int bit = 0; bit < kBits; ++bit) {
      const u32 own = static_cast<u32>(static_cast<int>(digit << (31 - bit)) >> 31);
      others |= warp_ballot(own != 0) ^ own;
    }
    return ~others;
  }

  // Ranks each of a warp's items among its earlier ones with the same digit, and counts them.
  template <int kBits>
  FGC_DEVICE void rank_in_warp(const u32 (&label)[kItems], u32 (&rank)[kItems], u32* counts) const {
    const u32 earlier = (1U << lane()) - 1;
    FGC_UNROLL
    for (u32 k = 0; k < kItems; ++k) {
      const u32 digit = digit_of(label[k]);
      const u32 peers = peers_of<kBits>(digit);
      __syncwarp();
      rank[k] = counts[digit] + __popc(peers & earlier);
      __syncwarp();
      if (peers >> lane() == 1) {
        counts[digit] = rank[k] + 1;
      }
    }
  }

  // Ends with a barrier.
  FGC_DEVICE void order_tile(Shared& shared, u32 begin, u32 size) const {
    const u32 first = warp() * 32 * kItems + lane();
    u32* const own = shared.of_warp[warp()];
    u32 label[kItems];
    // Items past the end have the last digit, so they stay there.
    const u32 left = size - min(first, size);
    load_strided<32>(from.label, begin + first, left, label, kNone);
    if (from.item && 16 * threadIdx.x < size) {
      prefetch(from.item.data() + begin + 16 * threadIdx.x);
    }
    const u32 position = threadIdx.x < digits() ? starts[threadIdx.x * tiles() + begin / kTile] : 0;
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
    find_starts(shared, position);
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

  // A thread owns a digit, whose first item goes to `position`. Ends with a barrier.
  FGC_DEVICE void find_starts(Shared& shared, u32 position) const {
    static_assert(kMostDigits == kThreads);
    u32 count[Grid::kWarps];
    u32 sum = 0;
    FGC_UNROLL
    for (u32 w = 0; w < Grid::kWarps; ++w) {
      count[w] = threadIdx.x < digits() ? shared.of_warp[w][threadIdx.x] : 0;
      sum += count[w];
    }
    u32 start = block_scan(sum).before;
    shared.shift[threadIdx.x] = position - start;
    FGC_UNROLL
    for (u32 w = 0; w < Grid::kWarps; ++w) {
      shared.of_warp[w][threadIdx.x] = start;
      start += count[w];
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

// Finds where each label starts among sorted ones, in which all occur. A thread owns four at a
// time.
struct FindOffsets {
  static constexpr Traits kTraits{kThreads, 8};

  Span<u32> sorted;
  u32 count;
  Span<u32> offsets;  // The last is the count.

  u32 blocks(u32 full) const { return blocks_for(count, 8 * kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    struct Labels {
      uint4 own;
      u32 before;
    };
    map_strided<2>(
        grid.thread(), grid.threads(), count / 4,
        [&](u32 q) { return Labels{sorted.as<uint4>()[q], sorted[max(4 * q, 1U) - 1]}; },
        [&](u32 q, const Labels& found) {
          const u32 label[] = {found.before, found.own.x, found.own.y, found.own.z, found.own.w};
          FGC_UNROLL
          for (u32 k = 0; k < 4; ++k) {
            note(4 * q + k, label[k], label[k + 1]);
          }
        });
    if (const u32 i = count / 4 * 4 + grid.thread(); i < count) {
      note(i, sorted[max(i, 1U) - 1], sorted[i]);
    }
  }

 private:
  FGC_DEVICE void note(u32 i, u32 before, u32 own) const {
    if (i == 0 || own != before) {
      offsets[own] = i;
    }
    if (i + 1 == count) {
      offsets[own + 1] = count;
    }
  }
};

struct RadixScratch {
  RadixItems items[2];
  Span<u32> starts;

  template <class Arena>
  void place(Arena& arena, u32 count, Phases lifetime) {
    for (RadixItems& own : items) {
      arena.place(own.label, "radix.label", count, lifetime);
      arena.place(own.item, "radix.item", count, lifetime);
    }
    arena.place(starts, "radix.starts",
                ceil_div(count, u32{RadixPass::kTile}) * RadixPass::kMostDigits, lifetime);
  }
};

// The scan over the counts.
struct DigitStarts {
  Span<u32> starts;
  u32 count;

  FGC_DEVICE u32 value(u32 i) const { return starts[i]; }
  FGC_DEVICE void put(u32 i, u32 before, u32 /*value*/) const {
    if (i < count) {
      starts[i] = before;
    }
  }
};

// Writes the positions of `count` labels in sorted order, and returns the sorted labels. The labels
// may be those of the scratch's second items.
inline Span<u32> sort_by_label(Launcher& run, Span<u32> labels, u32 count, u32 largest,
                               const RadixScratch& scratch, Span<u32> sums, Span<i64> order) {
  const int label_bits = max(bit_length(largest), 1);
  const int passes = ceil_div(label_bits, int{RadixPass::kMostBits});
  const int bits = ceil_div(label_bits, passes);
  RadixPass pass{{labels}, count, 0, bits, scratch.starts};
  for (int done = 0; done < passes; ++done, pass.shift += bits) {
    const RadixItems& to = scratch.items[done % 2];
    run(CountDigits{pass});
    scan(run, DigitStarts{pass.starts, pass.digits() * pass.tiles()}, sums);
    run(MoveByDigit{pass, to, order.only_if(done + 1 == passes)});
    pass.from = to;
  }
  return pass.from.label;
}

}  // namespace flaggems_cpp::cuda
