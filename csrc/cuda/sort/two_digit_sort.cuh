// A stable sort of items by labels of two digits, which moves only one word for each.
//
// Every tile is ordered by the high digit, in its own place. The items with one high digit are a
// *bin*, which so has a *run* in each tile. A block collects the runs of a bin, orders them by the
// low digit, and writes them out. A bin that is larger than a tile is cut into *parts*, whose low
// digits are counted first.
#pragma once

#include "cuda/primitives/loops.cuh"
#include "cuda/sort/digit_rank.cuh"
#include "cuda/sort/label_sort.cuh"

namespace flaggems_cpp::cuda {

struct TwoDigitSort {
  static constexpr u32 kThreads = 512;
  static constexpr u32 kItems = 16;
  static constexpr int kTileBits = 13;
  static constexpr u32 kTile = kThreads * kItems;
  static constexpr int kMostBits = 10;  // Of a digit.
  // Up to this many parts of a bin add up each other's counts. Those of more are scanned.
  static constexpr u32 kFewParts = 16;
  static_assert(kTile == 1 << kTileBits);
  using Counts = DigitCounts<kThreads>;

  struct alignas(8) Run {
    u32 start;   // In its bin.
    u32 source;  // In the words.
  };

  // Positions count from the start of the bin.
  struct alignas(16) Part {
    u32 bin;
    u32 bin_start;  // In the sorted order.
    u32 index;
    u32 parts;  // Of the bin.
    u32 begin;
    u32 end;
    u32 first_row;  // The bin's, in the counts.
    u32 first_tile;
    u32 last_tile;
  };

  struct Listed {
    u32 parts;
    u32 rows;
    u32 large_bins;
  };

  u32 count;
  u32 tiles;
  u32 largest;
  u32 bins;
  int high_bits;
  int low_bits;
  Span<u32> words;       // An item's low digit, above its place in its tile.
  Span<u16> in_tile;     // For each tile and bin the start of its run, and then the tile's end.
  Span<Run> runs;        // For each bin and tile, and one more for the bin's end.
  Span<Part> parts;      // Those of a bin follow each other. The unused ones are zero.
  Span<u32> large_bins;  // The first part of each that has more than a few.
  Span<u32> counts;      // A row of low digits for each part that is not a whole bin.
  Span<Listed> listed;
  OffsetSink offsets;

  FGC_INLINE u32 low_digits() const { return 1U << low_bits; }
  FGC_INLINE u32 most_parts() const { return min(tiles + bins, count); }
  FGC_INLINE u32 in_tile_stride() const { return (1U << high_bits) + 2; }
  FGC_DEVICE Span<Run> runs_of(u32 bin) const { return runs.from(bin * (tiles + 1)); }

  // A thread's items are 32 apart, from this one on, if it has `rounds` of them.
  static FGC_DEVICE u32 first_item(u32 rounds) { return warp() * 32 * rounds + lane(); }

  // Each word is a digit above `shift` other bits. It gets its rank in the warp above kRankShift.
  static constexpr int kRankShift = 2 * kMostBits;
  static FGC_DEVICE void rank_in_warp(u32 (&word)[kItems], u32 rounds, int shift, int bits,
                                      u16* counts) {
    const auto rank = [&]<int kBits>(std::integral_constant<int, kBits> /*bits*/) {
      FGC_UNROLL
      for (u32 k = 0; k < kItems; ++k) {
        if (k >= rounds) {
          break;
        }
        word[k] |= count_digit<kBits>(word[k] >> shift, counts) << kRankShift;
      }
    };
    if (bits <= 7) {
      rank(std::integral_constant<int, 7>{});
    } else if (bits <= 9) {
      rank(std::integral_constant<int, 9>{});
    } else {
      rank(std::integral_constant<int, kMostBits>{});
    }
  }
};

// A block owns a tile.
struct OrderTiles : TwoDigitSort {
  static constexpr Traits kTraits{kThreads, 3};

  // The DigitCounts follow.
  struct alignas(16) Shared {
    u32 word[kTile];
  };

  Span<u32> labels;

  u32 blocks(u32 /*full*/) const { return tiles; }
  u32 shared_bytes() const { return sizeof(Shared) + Counts::bytes(high_bits); }

  FGC_DEVICE void run(GridOf<kThreads> grid, Shared& shared) const {
    const u32 begin = grid.block * kTile;
    const u32 size = min(count - begin, u32{kTile});
    const u32 first = first_item(kItems);
    u32 label[kItems];
    // Items past the end have the last digit, so they stay there.
    load_strided<32>(labels, begin + first, size - min(first, size), label,
                     (1U << (high_bits + low_bits)) - 1);
    if (grid.thread() == 0) {
      listed[0] = {};
    }
    grid_for(grid, most_parts(), [&](u32 part) { parts[part] = {}; });
    const Counts counted(&shared + 1, high_bits);
    rank_in_warp(label, kItems, low_bits, high_bits, counted.of_warp());
    const auto starts = counted.find_starts();
    const Span<u32> row = in_tile.from(grid.block * in_tile_stride()).as<u32>();
    if (counted.owns_digits()) {
      row[threadIdx.x] = min(starts.odd, size) << 16 | min(starts.even, size);
    }
    if (threadIdx.x == 0) {
      row[in_tile_stride() / 2 - 1] = size;
    }
    __syncthreads();
    FGC_UNROLL
    for (u32 k = 0; k < kItems; ++k) {
      const u32 start = counted.of_warp()[label[k] % (1U << kRankShift) >> low_bits];
      shared.word[start + (label[k] >> kRankShift)] =
          (label[k] & (low_digits() - 1)) << kTileBits | (first + 32 * k);
    }
    __syncthreads();
    FGC_UNROLL
    for (u32 quad = threadIdx.x; quad < kTile / 4; quad += kThreads) {
      words.as<uint4>()[begin / 4 + quad] = reinterpret_cast<const uint4*>(shared.word)[quad];
    }
  }
};

// Lists the runs and the parts. A block owns a bin.
struct ListRuns : TwoDigitSort {
  static constexpr Traits kTraits{kThreads, 4};
  static constexpr u32 kEach = 4;
  using Shared = Listed;

  u32 blocks(u32 /*full*/) const { return bins; }

  FGC_DEVICE void run(GridOf<kThreads> grid, Shared& before) const {
    const u32 bin = grid.block;
    const Scan own = list_runs(bin);
    if (grid.thread() == 0) {
      offsets.put(largest + 1, count);
    }
    if (own.total == 0) {
      block_for<kThreads>(min(low_digits(), largest + 1 - (bin << low_bits)),
                          [&](u32 digit) { offsets.put(bin << low_bits | digit, own.before); });
      return;
    }
    const u32 cuts = ceil_div(own.total, kTile);
    const u32 size = ceil_div(own.total, cuts);
    if (threadIdx.x == 0) {
      before = {atomicAdd(&listed[0].parts, cuts), atomicAdd(&listed[0].rows, cuts > 1 ? cuts : 0)};
      if (cuts > kFewParts) {
        large_bins[atomicAdd(&listed[0].large_bins, 1U)] = before.parts;
      }
    }
    __syncthreads();
    // The runs that hold a part's first and last items describe it.
    block_for<kThreads>(tiles, [&](u32 tile) {
      const u32 begin = runs_of(bin)[tile].start;
      const u32 end = runs_of(bin)[tile + 1].start;
      for (u32 index = begin / size; begin != end && index * size < end; ++index) {
        Part& part = parts[before.parts + index];
        const u32 part_end = min((index + 1) * size, own.total);
        if (index * size >= begin) {
          part.bin = bin;
          part.bin_start = own.before;
          part.index = index;
          part.parts = cuts;
          part.begin = index * size;
          part.end = part_end;
          part.first_row = before.rows;
          part.first_tile = tile;
        }
        if (part_end <= end) {
          part.last_tile = tile;
        }
      }
    });
  }

 private:
  // Returns the items in earlier bins, and in this one.
  FGC_DEVICE Scan list_runs(u32 bin) const {
    u32 earlier = 0;
    u32 total = 0;
    FGC_NO_UNROLL
    for (u32 done = 0; done <= tiles; done += kEach * kThreads) {
      u32 begin[kEach] = {};
      u32 end[kEach] = {};
      FGC_UNROLL
      for (u32 k = 0, tile = done + threadIdx.x; k < kEach; ++k, tile += kThreads) {
        if (tile < tiles) {
          begin[k] = in_tile[tile * in_tile_stride() + bin];
          end[k] = in_tile[tile * in_tile_stride() + bin + 1];
        }
      }
      FGC_UNROLL
      for (u32 k = 0, tile = done + threadIdx.x; k < kEach; ++k, tile += kThreads) {
        if (done + k * kThreads > tiles) {
          break;
        }
        const Scan scan = block_scan<kThreads>(end[k] - begin[k]);
        if (tile <= tiles) {
          runs_of(bin)[tile] = {total + scan.before, tile * kTile + begin[k]};
        }
        total += scan.total;
        earlier += begin[k];
      }
    }
    return {block_sum<kThreads>(earlier), total};
  }
};

// What the stages have in common in which a block owns a part.
struct PartStage : TwoDigitSort {
  static constexpr Traits kTraits{kThreads, 2};

  // A *head* is the first item of a run, or of a warp's stretch.
  struct alignas(16) Heads {
    u32 shift[kTile];  // For a head, from its position in the part to its word.
    u32 bits[kTile / 32];
  };

  u32 blocks(u32 /*full*/) const { return most_parts(); }

  static FGC_DEVICE u32 rounds_of(const Part& part) {
    return ceil_div(part.end - part.begin, kThreads);
  }

  // Gets the thread's items and their low digits. Those past the end have the last digit.
  FGC_DEVICE void collect(const Part& part, Heads& heads, u32 (&item)[kItems],
                          u32 (&digit)[kItems]) const {
    const u32 rounds = rounds_of(part);
    mark_heads(part, heads, 32 * rounds);
    const u32 first = first_item(rounds);
    const u32 left = part.end - part.begin - min(first, part.end - part.begin);
    u32 carried = 0;
    FGC_UNROLL
    for (u32 k = 0; k < kItems; ++k) {
      const u32 base = first - lane() + 32 * k;
      const u32 bits = k < rounds ? heads.bits[base / 32] : 0;
      const u32 passed = bits & kAllLanes >> (31 - lane());
      const u32 head = passed != 0 ? base + bit_length(passed) - 1 : carried;
      carried = bits != 0 ? base + bit_length(bits) - 1 : carried;
      item[k] = first + 32 * k + heads.shift[head];
      digit[k] = k < rounds && 32 * k < left ? words[item[k]] : (low_digits() << kTileBits) - 1;
    }
    FGC_UNROLL
    for (u32 k = 0; k < kItems; ++k) {
      item[k] = item[k] / kTile * kTile | digit[k] % kTile;
      digit[k] >>= kTileBits;
    }
  }

 private:
  // Ends with a barrier.
  FGC_DEVICE void mark_heads(const Part& part, Heads& heads, u32 stretch) const {
    struct Extent {
      Run run;
      u32 end;
    };
    block_for<kThreads>(kTile / 32, [&](u32 word) { heads.bits[word] = 0; });
    __syncthreads();
    const auto own = runs_of(part.bin);
    map_strided<2>(
        part.first_tile + threadIdx.x, kThreads, part.last_tile + 1,
        [&](u32 tile) { return Extent{own[tile], own[tile + 1].start}; },
        [&](u32 /*tile*/, const Extent& found) {
          const u32 end = min(found.end, part.end) - part.begin;
          for (u32 head = max(found.run.start, part.begin) - part.begin; head < end;
               head += stretch - head % stretch) {
            heads.shift[head] = found.run.source - found.run.start + part.begin;
            atomicOr(&heads.bits[head / 32], 1U << head % 32);
          }
        });
    __syncthreads();
  }
};

struct CountParts : PartStage {
  static constexpr Traits kTraits{kThreads, 3};

  struct Shared {
    Heads heads;
    u32 count[1 << kMostBits];
  };

  FGC_DEVICE void run(GridOf<kThreads> grid, Shared& shared) const {
    const Part part = parts[grid.block];
    if (part.parts <= 1) {
      return;
    }
    block_for<kThreads>(low_digits(), [&](u32 digit) { shared.count[digit] = 0; });
    u32 item[kItems];
    u32 digit[kItems];
    collect(part, shared.heads, item, digit);
    const u32 rounds = rounds_of(part);
    FGC_UNROLL
    for (u32 k = 0; k < kItems; ++k) {
      if (k < rounds && first_item(rounds) + 32 * k < part.end - part.begin) {
        atomicAdd(&shared.count[digit[k]], 1U);
      }
    }
    __syncthreads();
    block_for<kThreads>(low_digits(), [&](u32 own) {
      counts[(part.first_row + part.index) << low_bits | own] = shared.count[own];
    });
  }
};

// Adds to the counts of each part of a large bin those of the earlier ones. A block owns eight
// digits of a bin at a time, and a team of eight threads a stretch of its parts.
struct ScanParts : TwoDigitSort {
  static constexpr Traits kTraits{kThreads, 4};
  static constexpr u32 kDigits = 8;
  static constexpr u32 kTeams = kThreads / kDigits;

  struct Shared {
    u32 sum[kTeams][kDigits];
  };

  FGC_INLINE u32 tasks_per_bin() const { return ceil_div(low_digits(), kDigits); }
  u32 blocks(u32 full) const { return blocks_for(tiles / kFewParts * tasks_per_bin(), 1, full); }

  FGC_DEVICE void run(GridOf<kThreads> grid, Shared& shared) const {
    const u32 team = threadIdx.x / kDigits;
    FGC_NO_UNROLL
    for (u32 task = grid.block; task < listed[0].large_bins * tasks_per_bin();
         task += grid.blocks) {
      const Part& part = parts[large_bins[task / tasks_per_bin()]];
      const u32 digit = task % tasks_per_bin() * kDigits + threadIdx.x % kDigits;
      const u32 stretch = ceil_div(part.parts, kTeams);
      const u32 end = digit < low_digits() ? min((team + 1) * stretch, part.parts) : 0;
      const Span<u32> column = counts.from(part.first_row << low_bits);
      const auto fetch = [&](u32 row) { return column[row << low_bits | digit]; };
      u32 sum = 0;
      map_strided<8>(team * stretch, 1, end, fetch, [&](u32 /*row*/, u32 own) { sum += own; });
      __syncthreads();
      shared.sum[team][threadIdx.x % kDigits] = sum;
      __syncthreads();
      sum = 0;
      for (u32 earlier = 0; earlier < team && team * stretch < end; ++earlier) {
        sum += shared.sum[earlier][threadIdx.x % kDigits];
      }
      map_strided<8>(team * stretch, 1, end, fetch,
                     [&](u32 row, u32 own) { column[row << low_bits | digit] = sum += own; });
    }
  }
};

struct MoveParts : PartStage {
  // The DigitCounts follow, and then each digit's shift from the part's order to the positions.
  struct Shared {
    union {
      Heads heads;
      u32 item[kTile];
    };
    u16 digit[kTile];
  };

  Span<i64> order;
  Span<u32> sorted;  // The labels, if wanted.

  u32 shared_bytes() const {
    return sizeof(Shared) + Counts::bytes(low_bits) + low_digits() * sizeof(u32);
  }

  FGC_DEVICE void run(GridOf<kThreads> grid, Shared& shared) const {
    const Part part = parts[grid.block];
    if (part.parts == 0) {
      return;
    }
    u32* const shifts =
        reinterpret_cast<u32*>(reinterpret_cast<char*>(&shared + 1) + Counts::bytes(low_bits));
    const Counts counted(&shared + 1, low_bits);
    const Counts::Pair positions = positions_of(part, counted.owns_digits());
    const u32 rounds = rounds_of(part);
    u32 item[kItems];
    u32 digit[kItems];
    collect(part, shared.heads, item, digit);
    rank_in_warp(digit, rounds, 0, low_bits, counted.of_warp());
    const Counts::Pair starts = counted.find_starts();
    if (counted.owns_digits()) {
      const bool whole = part.parts == 1;
      place(part, shifts, 2 * threadIdx.x, starts.even, whole ? starts.even : positions.even);
      place(part, shifts, 2 * threadIdx.x + 1, starts.odd, whole ? starts.odd : positions.odd);
    }
    __syncthreads();
    FGC_UNROLL
    for (u32 k = 0; k < kItems; ++k) {
      if (k >= rounds) {
        break;
      }
      const u32 own = digit[k] % (1U << kRankShift);
      const u32 position = counted.of_warp()[own] + (digit[k] >> kRankShift);
      shared.item[position] = item[k];
      shared.digit[position] = static_cast<u16>(own);
    }
    __syncthreads();
    FGC_UNROLL_BY_4
    for (u32 i = threadIdx.x; i < part.end - part.begin; i += kThreads) {
      const u32 position = i + shifts[shared.digit[i]];
      order[position] = shared.item[i];
      if (sorted) {
        sorted[position] = part.bin << low_bits | shared.digit[i];
      }
    }
  }

 private:
  // Where in the bin the part's items with the thread's digits go, unless it is the whole bin.
  FGC_DEVICE Counts::Pair positions_of(const Part& part, bool owns_digits) const {
    if (part.parts == 1) {
      return {};
    }
    const auto row = [&](u32 index) {
      return counts.as<uint2>()[((part.first_row + index) << low_bits) / 2 + threadIdx.x];
    };
    uint2 earlier{0, 0};
    uint2 all{0, 0};
    if (owns_digits && part.parts > kFewParts) {
      earlier = part.index != 0 ? row(part.index - 1) : earlier;
      all = row(part.parts - 1);
    } else if (owns_digits) {
      map_strided<8>(0, 1, part.parts, row, [&](u32 index, uint2 own) {
        earlier = index == part.index ? all : earlier;
        all = {all.x + own.x, all.y + own.y};
      });
    }
    const u32 before = block_scan<kThreads>(all.x + all.y).before;
    return {before + earlier.x, before + all.x + earlier.y};
  }

  FGC_DEVICE void place(const Part& part, u32* shifts, u32 digit, u32 start, u32 position) const {
    shifts[digit] = part.bin_start + position - start;
    if (const u32 label = part.bin << low_bits | digit; part.index == 0 && label <= largest) {
      offsets.put(label, part.bin_start + position);
    }
  }
};

}  // namespace flaggems_cpp::cuda
