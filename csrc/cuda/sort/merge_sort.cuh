// A merge sort by code and then slice number, within each of many batches. A block sorts a tile,
// which holds several short batches or part of a long one. The sorted runs of long batches are then
// merged in pairs.
#pragma once

#include "cuda/primitives/loops.cuh"

namespace flaggems_cpp::cuda {

// An entry for each slice, batch after batch.
struct BatchEntries {
  static constexpr u32 kAlone = 1U << 31;

  Span<u64> code;
  Span<u32> slice;  // Within its batch, and with kAlone if its key is.

  FGC_DEVICE bool precedes(u32 a, u32 b) const {
    return code[a] != code[b] ? code[a] < code[b] : slice[a] < slice[b];
  }
};

// A block's entries in shared memory.
class MergeTile {
 public:
  static constexpr u32 kEach = 8;
  static constexpr u32 kSize = kEach * kThreads;

  // A thread's entries, which are neighbours in the tile.
  struct Held {
    u64 code[kEach];
    u32 slice[kEach];

    // By exchanging neighbours.
    FGC_DEVICE void sort() {
      FGC_UNROLL
      for (u32 round = 0; round < kEach; ++round) {
        FGC_UNROLL
        for (u32 k = round % 2; k + 1 < kEach; k += 2) {
          if (code[k + 1] < code[k] || (code[k + 1] == code[k] && slice[k + 1] < slice[k])) {
            const u64 larger = code[k];
            const u32 its_slice = slice[k];
            code[k] = code[k + 1];
            slice[k] = slice[k + 1];
            code[k + 1] = larger;
            slice[k + 1] = its_slice;
          }
        }
      }
    }
  };

  FGC_DEVICE u64& code(u32 i) { return code_[padded(i)]; }
  FGC_DEVICE u32& slice(u32 i) { return slice_[padded(i)]; }

  FGC_DEVICE Held take(u32 thread = threadIdx.x) {
    Held held;
    FGC_UNROLL
    for (u32 k = 0; k < kEach; ++k) {
      held.code[k] = code_[padded(kEach * thread) + k];
      held.slice[k] = slice_[padded(kEach * thread) + k];
    }
    return held;
  }

  // It has a barrier on either side.
  FGC_DEVICE void put(const Held& held) {
    __syncthreads();
    FGC_UNROLL
    for (u32 k = 0; k < kEach; ++k) {
      code(kEach * threadIdx.x + k) = held.code[k];
      slice(kEach * threadIdx.x + k) = held.slice[k];
    }
    __syncthreads();
  }

  // Sorts the threads' entries within each stretch of `room` places, or of the next power of two.
  // Only the first `kept` of each stretch are right in the end. From the place `used` on, the tile
  // must hold nothing but the greatest entry.
  FGC_DEVICE void sort(Held held, u32 room, u32 used = kSize, u32 kept = kSize) {
    held.sort();
    put(held);
    FGC_NO_UNROLL
    for (u32 run = kEach; run < room; run *= 2) {
      const u32 begin = kEach * threadIdx.x & ~(2 * run - 1);
      if (kEach * threadIdx.x < used && kEach * threadIdx.x - begin < kept) {
        held = merge(begin, begin + run, begin + 2 * run);
      }
      put(held);
    }
  }

  // The thread's part of the merger of the runs [begin, middle) and [middle, end).
  FGC_DEVICE Held merge(u32 begin, u32 middle, u32 end) {
    const u32 before = min(kEach * threadIdx.x, end) - begin;
    u32 low = before - min(before, end - middle);
    for (u32 high = min(before, middle - begin); low < high;) {
      const u32 split = (low + high) / 2;
      if (!precedes(middle + before - 1 - split, begin + split)) {
        low = split + 1;
      } else {
        high = split;
      }
    }
    u32 left = begin + low;
    u32 right = middle + before - low;
    u64 left_code = code(left);
    u64 right_code = code(right);
    u32 left_slice = slice(left);
    u32 right_slice = slice(right);
    Held held;
    FGC_UNROLL
    for (u32 k = 0; k < kEach; ++k) {
      const bool from_right =
          right < end && (left >= middle || right_code < left_code ||
                          (right_code == left_code && right_slice < left_slice));
      const u32 next = from_right ? ++right : ++left;
      held.code[k] = from_right ? right_code : left_code;
      held.slice[k] = from_right ? right_slice : left_slice;
      const u64 next_code = code(next);
      const u32 next_slice = slice(next);
      left_code = from_right ? left_code : next_code;
      left_slice = from_right ? left_slice : next_slice;
      right_code = from_right ? next_code : right_code;
      right_slice = from_right ? next_slice : right_slice;
    }
    return held;
  }

 private:
  FGC_DEVICE bool precedes(u32 a, u32 b) {
    return code(a) != code(b) ? code(a) < code(b) : slice(a) < slice(b);
  }

  // Keeps the threads' runs in different banks.
  static FGC_DEVICE u32 padded(u32 i) { return i + i / kEach; }

  // A merger reads a little past its end, and ignores that.
  static constexpr u32 kSlots = (kThreads + 2) * (kEach + 1);

  u64 code_[kSlots];
  u32 slice_[kSlots];
};

// How batches lie in tiles.
struct Tiling {
  u32 batches;
  u32 length;
  int room_bits;  // Each batch has a power of two of a tile's places.
  u32 per_batch;

  FGC_INLINE Tiling(u32 batches, u32 length)
      : batches(batches),
        length(length),
        room_bits(bit_length(clamp(length, MergeTile::kEach, MergeTile::kSize) - 1)),
        per_batch(ceil_div(length, MergeTile::kSize)) {}

  FGC_INLINE u32 per_tile() const { return MergeTile::kSize >> room_bits; }
  FGC_INLINE u32 tiles() const { return ceil_div(batches, per_tile()) * per_batch; }

  // Calls f(place in the tile, whether an entry is there, the entry, its place in its batch).
  template <class F>
  FGC_DEVICE void each_place(u32 tile, F f) const {
    const u32 first_batch = tile / per_batch * per_tile();
    const u32 first = tile % per_batch * MergeTile::kSize;
    FGC_UNROLL
    for (u32 k = 0; k < MergeTile::kEach; ++k) {
      const u32 place = k * kThreads + threadIdx.x;
      const u32 batch = first_batch + (place >> room_bits);
      const u32 i = first + (place & ((1U << room_bits) - 1));
      f(place, batch < batches && i < length, batch * length + i, i);
    }
  }

  FGC_DEVICE void write(u32 tile, MergeTile& from, const BatchEntries& to) const {
    each_place(tile, [&](u32 place, bool used, u32 entry, u32 /*i*/) {
      if (used) {
        to.code[entry] = from.code(place);
        to.slice[entry] = from.slice(place);
      }
    });
    __syncthreads();
  }
};

struct MergeEntry {
  u64 code;
  u32 slice;
};

// A block owns tiles. Keys has entry(its number among all, its number in its batch).
template <class Keys>
struct SortTiles {
  static constexpr Traits kTraits{};
  using Shared = MergeTile;

  Keys keys;
  Tiling tiling;
  BatchEntries sorted;

  u32 blocks(u32 /*full*/) const { return tiling.tiles(); }

  FGC_DEVICE void run(Grid grid, Shared& tile) const {
    for (u32 own = grid.block; own < tiling.tiles(); own += grid.blocks) {
      // Unused places come last in their batch, and stay there.
      tiling.each_place(own, [&](u32 place, bool used, u32 entry, u32 i) {
        const MergeEntry found = used ? keys.entry(entry, i) : MergeEntry{kMaxKey, kNone};
        tile.code(place) = found.code;
        tile.slice(place) = found.slice;
      });
      __syncthreads();
      tile.sort(tile.take(), 1U << tiling.room_bits);
      tiling.write(own, tile, sorted);
    }
  }
};

// Two sorted runs among some entries.
struct RunPair {
  u32 left;
  u32 left_end;
  u32 right;
  u32 right_end;
};

// A block's shared memory for one tile of the merger of two runs.
struct TileMerger {
  MergeTile tile;
  u32 from_left[2];  // Before the tile's first entry, and up to its last.

  // Fills the tile with `size` entries of the merger, which has `before` ahead of them. Ends with a
  // barrier. It stays within runs that are not sorted too.
  FGC_DEVICE void merge(const BatchEntries& runs, const RunPair pair, u32 before, u32 size) {
    if (warp() < 2) {
      const u32 found = taken_from_left(runs, pair, before + warp() * size);
      if (lane() == 0) {
        from_left[warp()] = found;
      }
    }
    __syncthreads();
    const u32 skipped = from_left[0];
    const u32 middle = clamp(from_left[1], skipped, skipped + size) - skipped;
    FGC_UNROLL
    for (u32 k = 0; k < MergeTile::kEach; ++k) {
      const u32 place = min(k * kThreads + threadIdx.x, size - 1);
      const u32 entry =
          place + (place < middle ? pair.left + skipped : pair.right + before - skipped - middle);
      tile.code(k * kThreads + threadIdx.x) = runs.code[entry];
      tile.slice(k * kThreads + threadIdx.x) = runs.slice[entry];
    }
    __syncthreads();
    tile.put(tile.merge(0, middle, size));
  }

 private:
  // How many of a merger's first `count` entries come from its left run. A warp searches together.
  static FGC_DEVICE u32 taken_from_left(const BatchEntries& runs, const RunPair& pair, u32 count) {
    u32 low = count - min(count, pair.right_end - pair.right);
    for (u32 high = min(count, pair.left_end - pair.left); low < high;) {
      const u32 step = ceil_div(high - low, 32U);
      const u32 split = low + lane() * step;
      const u32 below = __popc(warp_ballot(
          split < high && runs.precedes(pair.left + split, pair.right + count - 1 - split)));
      high = min(high, low + below * step);
      low += below == 0 ? 0 : (below - 1) * step + 1;
    }
    return low;
  }
};

// Merges pairs of sorted runs within each batch. A block owns a tile of the result.
struct MergeRuns {
  static constexpr Traits kTraits{};
  using Shared = TileMerger;

  Tiling tiling;
  u32 run_length;
  BatchEntries runs;
  BatchEntries merged;

  u32 blocks(u32 /*full*/) const { return tiling.tiles(); }

  FGC_DEVICE void run(Grid grid, Shared& merger) const {
    for (u32 own = grid.block; own < tiling.tiles(); own += grid.blocks) {
      const u32 first = own % tiling.per_batch * MergeTile::kSize;
      const u32 before = first & (2 * run_length - 1);
      const u32 rest = tiling.length - (first - before);
      const u32 left = own / tiling.per_batch * tiling.length + first - before;
      const u32 right = left + min(run_length, rest);
      merger.merge(runs, {left, right, right, left + min(2 * run_length, rest)}, before,
                   min(MergeTile::kSize, tiling.length - first));
      tiling.write(own, merger.tile, merged);
    }
  }
};

}  // namespace flaggems_cpp::cuda
