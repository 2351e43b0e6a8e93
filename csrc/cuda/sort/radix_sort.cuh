// A stable radix sort of items by their labels, from the lowest digit up. Each pass counts the
// digits in every block's share of the items, scans those counts, and moves the items.
#pragma once

#include "cuda/primitives/cache.cuh"
#include "cuda/primitives/scan.cuh"

namespace flaggems_cpp::cuda {

struct RadixItems {
  Span<u32> label;
  Span<u32> item;  // If this is not there, an item is its position.
};

struct RadixPass {
  static constexpr int kMostBits = 9;
  static constexpr u32 kMostDigits = 1 << kMostBits;
  static constexpr u32 kMostBlocks = 640;

  RadixItems from;
  u32 count;
  int shift;
  int bits;
  u32 parts;  // Blocks.
  Span<u32>
      starts;  // For each digit and block: its items, and after the scan their first position.

  FGC_INLINE u32 digits() const { return 1U << bits; }
  FGC_DEVICE u32 digit_of(u32 label) const { return label >> shift & (digits() - 1); }
  u32 blocks(u32 /*full*/) const { return parts; }
};

// A block owns a share of the items.
struct CountDigits : RadixPass {
  static constexpr Traits kTraits{2 * kThreads, 4};

  struct Shared {
    u32 count[kMostDigits];
  };

  FGC_DEVICE void run(GridOf<2 * kThreads> grid, Shared& shared) const {
    const Share share = Share::of(grid, count);
    shared.count[threadIdx.x] = 0;
    __syncthreads();
    map_strided<8>(
        share.begin + threadIdx.x, 2 * kThreads, share.end, [&](u32 i) { return from.label[i]; },
        [&](u32 /*i*/, u32 label) { atomicAdd(&shared.count[digit_of(label)], 1U); });
    __syncthreads();
    if (threadIdx.x < digits()) {
      starts[threadIdx.x * parts + grid.block] = shared.count[threadIdx.x];
    }
  }
};

// A block goes through the same share in tiles, of which each warp owns a stretch.
struct MoveByDigit : RadixPass {
  static constexpr Traits kTraits{};
  static constexpr u32 kItems = 16;
  static constexpr u32 kTile = kItems * kThreads;

  struct Shared {
    // First a warp's items with each digit, and then where those start in the tile's order.
    u16 of_warp[Grid::kWarps][kMostDigits];
    u32 next[kMostDigits];   // The position for the block's next item with a digit.
    u32 shift[kMostDigits];  // From the tile's order to the positions.
    u32 label[kTile];
    u32 item[kTile];
  };

  RadixItems to;
  Span<i64> order;  // For the last pass, in the place of its items.

  FGC_DEVICE void run(Grid grid, Shared& shared) const {
    const Share share = Share::of(grid, count);
    block_for(digits(),
              [&](u32 digit) { shared.next[digit] = starts[digit * parts + grid.block]; });
    FGC_NO_UNROLL
    for (u32 begin = share.begin; begin < share.end; begin += kTile) {
      const u32 size = min(share.end - begin, u32{kTile});
      if (const u32 ahead = begin + kTile + 32 * threadIdx.x;
          threadIdx.x < kTile / 32 && ahead < share.end) {
        prefetch(&from.label[ahead]);
      }
      order_tile(shared, begin, size);
      write_tile(shared, size);
    }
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
  FGC_DEVICE void rank_in_warp(const u32 (&label)[kItems], u32 (&rank)[kItems], u16* counts) const {
    const u32 earlier = (1U << lane()) - 1;
    FGC_UNROLL
    for (u32 k = 0; k < kItems; ++k) {
      const u32 digit = digit_of(label[k]);
      const u32 peers = peers_of<kBits>(digit);
      __syncwarp();
      rank[k] = counts[digit] + __popc(peers & earlier);
      __syncwarp();
      if (peers >> lane() == 1) {
        counts[digit] = static_cast<u16>(rank[k] + 1);
      }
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
    if (from.item && 32 * threadIdx.x < size) {
      prefetch(from.item.data() + begin + 32 * threadIdx.x);
    }
    for (u32 digit = lane(); digit < digits(); digit += 32) {
      own[digit] = 0;
    }
    u32 rank[kItems];
    if (bits <= 7) {
      rank_in_warp<7>(label, rank, own);
    } else {
      rank_in_warp<kMostBits>(label, rank, own);
    }
    __syncthreads();
    find_starts(shared);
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

  // A thread owns two digits, whose counts are the halves of a word. Ends with a barrier.
  FGC_DEVICE void find_starts(Shared& shared) const {
    static_assert(kMostDigits == 2 * kThreads);
    const u32 digit = 2 * threadIdx.x;
    const auto pair_of = [&](u32 w) { return reinterpret_cast<u32*>(&shared.of_warp[w][digit]); };
    u32 both = 0;
    FGC_UNROLL
    for (u32 w = 0; w < Grid::kWarps; ++w) {
      both += digit < digits() ? *pair_of(w) : 0;
    }
    const u32 sizes[2] = {both & 0xffff, both >> 16};
    const u32 start = block_scan(sizes[0] + sizes[1]).before;
    if (digit < digits()) {
      both = start | (start + sizes[0]) << 16;
      FGC_UNROLL
      for (u32 w = 0; w < Grid::kWarps; ++w) {
        const u32 own = *pair_of(w);
        *pair_of(w) = both;
        both += own;
      }
      FGC_UNROLL
      for (u32 k = 0; k < 2; ++k) {
        shared.shift[digit + k] = shared.next[digit + k] - start - k * sizes[0];
        shared.next[digit + k] += sizes[k];
      }
    }
    __syncthreads();
  }

  FGC_DEVICE void write_tile(const Shared& shared, u32 size) const {
    FGC_UNROLL_BY_4
    for (u32 i = threadIdx.x; i < size; i += kThreads) {
      const uint2 own{shared.label[i], shared.item[i]};
      const u32 position = i + shared.shift[digit_of(own.x)];
      to.label[position] = own.x;
      if (order) {
        store_output(&order[position], own.y);
      } else {
        to.item[position] = own.y;
      }
    }
  }
};

// Finds where each label starts among sorted ones, in which all occur. A thread owns four at a
// time.
struct FindOffsets {
  static constexpr Traits kTraits{kThreads, 8};

  Span<u32> sorted;  // With room for a multiple of four.
  u32 count;
  Span<u32> offsets;  // The last is the count.

  u32 blocks(u32 full) const { return blocks_for(count, 8 * kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    struct Labels {
      uint4 own;
      u32 before;
    };
    map_strided<2>(
        grid.thread(), grid.threads(), ceil_div(count, 4U),
        [&](u32 q) { return Labels{sorted.as<uint4>()[q], sorted[max(4 * q, 1U) - 1]}; },
        [&](u32 q, const Labels& found) {
          const u32 label[] = {q == 0 ? kNone : found.before, found.own.x, found.own.y, found.own.z,
                               found.own.w};
          FGC_UNROLL
          for (u32 k = 0, i = 4 * q; k < 4; ++k, ++i) {
            if (i < count && label[k + 1] != label[k]) {
              offsets[label[k + 1]] = i;
            }
            if (i + 1 == count) {
              offsets[label[k + 1] + 1] = count;
            }
          }
        });
  }
};

struct RadixScratch {
  static constexpr u32 kStarts = RadixPass::kMostDigits * RadixPass::kMostBlocks;

  RadixItems items[2];
  Span<u32> starts;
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

}  // namespace flaggems_cpp::cuda
