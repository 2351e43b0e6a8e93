// A block's sort of a few thousand keys of several words, in shared memory.
//
// It is a sample sort in up to three levels. The first ranks a sample of up to 128 keys by
// comparing all pairs. Each further one takes a denser sample, and in the end all keys. It deals
// those into the cells between the keys of the level before, and compares all pairs within a cell.
// Keys never move; only their numbers do.
#pragma once

#include "cuda/primitives/block.cuh"
#include "cuda/primitives/loops.cuh"

namespace flaggems_cpp::cuda {

// The first word is the most significant.
template <u32 kWords>
struct alignas(kWords % 2 == 0 ? 16 : 8) WideKey {
  u64 word[kWords];

  FGC_DEVICE bool operator<(const WideKey& other) const {
    bool less = word[kWords - 1] < other.word[kWords - 1];
    FGC_UNROLL
    for (u32 w = kWords - 1; w-- > 0;) {
      // NOLINTNEXTLINE(*-bitwise-instead-of-logical): a branch would diverge.
      less = (word[w] < other.word[w]) | ((word[w] == other.word[w]) & less);
    }
    return less;
  }
};

// For blocks of kMostThreads threads, all of which call sort(). The keys must all differ.
template <class Key>
class BlockSort {
 public:
  static constexpr u32 kMostKeys = 8192;
  static constexpr u32 kMostCells = kMostKeys / 8 + 4;
  static constexpr u32 kFixedBytes = kMostCells * sizeof(u32);
  static constexpr u32 kBytesPerKey = sizeof(Key) + sizeof(u32) + 2 * sizeof(u16);

  static FGC_INLINE u32 bytes_for(u32 capacity) { return kFixedBytes + capacity * kBytesPerKey; }

  FGC_DEVICE BlockSort(void* memory, u32 capacity)
      : cell_start_(static_cast<u32*>(memory)),
        key_(reinterpret_cast<Key*>(cell_start_ + kMostCells)),
        place_(reinterpret_cast<u32*>(key_ + capacity)),
        order_(reinterpret_cast<u16*>(place_ + capacity)),
        by_cell_(order_ + capacity) {}

  FGC_DEVICE Key& key(u32 k) const { return key_[k]; }
  // After sort().
  FGC_DEVICE const Key& sorted(u32 position) const { return key_[order_[position]]; }
  // A word for each key, which is free outside sort().
  FGC_DEVICE u32* spare_words() const { return place_; }

  // Starts and ends with a barrier.
  FGC_DEVICE void sort(u32 count) const {
    int shift = max(bit_length(max(count, 1U) - 1) - 7, 0);
    __syncthreads();
    rank_all_pairs(count >> shift, shift);
    FGC_NO_UNROLL
    while (shift > 0) {
      const u32 sorted_before = count >> shift;
      shift = shift > 4 ? shift / 2 : 0;
      rank_in_cells(count >> shift, shift, sorted_before);
    }
  }

  // How many of `count` ascending keys are below `key`.
  template <class At>
  static FGC_DEVICE u32 count_below(const Key& key, u32 count, At at) {
    u32 below = 0;
    FGC_NO_UNROLL
    for (u32 step = 1U << bit_length(count) >> 1; step != 0; step /= 2) {
      below += below + step <= count && at(below + step - 1) < key ? step : 0;
    }
    return below;
  }

 private:
  // A level has one key from each stretch of 2^shift, at a place that follows no pattern.
  static FGC_DEVICE u32 drawn(u32 i, int shift) {
    return (i << shift) + ((i * 0x9e3779b1U) >> 16 >> (16 - shift));
  }

  // Eight lanes share a key.
  FGC_DEVICE void rank_all_pairs(u32 count, int shift) const {
    constexpr u32 kLanes = 8;
    if (32 / kLanes * warp() < count) {
      const u32 own = drawn(min(threadIdx.x / kLanes, count - 1), shift);
      const Key key = key_[own];
      u32 smaller = 0;
      FGC_UNROLL_BY_4
      for (u32 i = lane() % kLanes; i < count; i += kLanes) {
        smaller += key_[drawn(i, shift)] < key ? 1 : 0;
      }
      FGC_UNROLL
      for (int step = 1; step < static_cast<int>(kLanes); step *= 2) {
        smaller += __shfl_xor_sync(kAllLanes, smaller, step);
      }
      if (lane() % kLanes == 0 && threadIdx.x / kLanes < count) {
        order_[smaller] = static_cast<u16>(own);
      }
    }
    block_for<kMostThreads>(count + 2, [&](u32 cell) { cell_start_[cell] = 0; });
    __syncthreads();
  }

  // The cells' counters must be zero, and are left so for the next level.
  FGC_DEVICE void rank_in_cells(u32 count, int shift, u32 sorted_before) const {
    block_for<kMostThreads>(count, [&](u32 i) {
      const u32 own = drawn(i, shift);
      const u32 cell = count_below(key_[own], sorted_before, [&](u32 at) { return sorted(at); });
      place_[own] = cell << 16 | atomicAdd(&cell_start_[cell], 1U);
    });
    __syncthreads();
    scan_array<kMostThreads>(
        sorted_before + 2, [&](u32 cell) { return cell_start_[cell]; },
        [&](u32 cell, u32 before) { cell_start_[cell] = before; });
    block_for<kMostThreads>(count, [&](u32 i) {
      const u32 own = drawn(i, shift);
      by_cell_[cell_start_[place_[own] >> 16] + (place_[own] & 0xffff)] = static_cast<u16>(own);
    });
    __syncthreads();
    block_for<kMostThreads>(count, [&](u32 at) {
      const u32 own = by_cell_[at];
      const Key key = key_[own];
      const u32 begin = cell_start_[place_[own] >> 16];
      const u32 end = cell_start_[(place_[own] >> 16) + 1];
      u32 position = begin;
      FGC_UNROLL_BY_4
      for (u32 other = begin; other < end; ++other) {
        position += key_[by_cell_[other]] < key ? 1 : 0;
      }
      order_[position] = static_cast<u16>(own);
    });
    __syncthreads();
    if (shift > 0) {
      block_for<kMostThreads>(count + 2, [&](u32 cell) { cell_start_[cell] = 0; });
      __syncthreads();
    }
  }

  u32* cell_start_;
  Key* key_;
  u32* place_;    // Per key: its cell above its place in that.
  u16* order_;    // The level's keys in sorted order.
  u16* by_cell_;  // The same, cell after cell.
};

}  // namespace flaggems_cpp::cuda
