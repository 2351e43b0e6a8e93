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

  // The borrow of a subtraction takes half the instructions of comparing word by word.
  FGC_DEVICE bool operator<(const WideKey& other) const {
#ifdef __CUDA_ARCH__
    if constexpr (kWords > 1) {
      [[maybe_unused]] u64 unused;
      u32 borrow;
      asm volatile("sub.cc.u64 %0, %1, %2;"
                   : "=l"(unused)
                   : "l"(word[kWords - 1]), "l"(other.word[kWords - 1]));
      FGC_UNROLL
      for (u32 w = kWords - 1; w-- > 0;) {
        asm volatile("subc.cc.u64 %0, %1, %2;" : "=l"(unused) : "l"(word[w]), "l"(other.word[w]));
      }
      asm volatile("subc.u32 %0, 0, 0;" : "=r"(borrow));
      return borrow != 0;
    }
#endif
    u32 w = 0;
    while (w + 1 < kWords && word[w] == other.word[w]) {
      ++w;
    }
    return word[w] < other.word[w];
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
    shift += shift > kMostStep ? 1 : 0;
    block_for<kMostThreads>(kMostCells, [&](u32 cell) { cell_start_[cell] = 0; });
    __syncthreads();
    rank_all_pairs(count >> shift, shift);
    FGC_NO_UNROLL
    while (shift > 0) {
      const u32 sorted_before = count >> shift;
      shift = shift > kMostStep ? shift / 2 : 0;
      rank_in_cells(count >> shift, shift, sorted_before);
    }
  }

 private:
  // A level has up to 2^kMostStep times the keys of the one before, or twice that if it is not the
  // last.
  static constexpr int kMostStep = 3;

  // A level has one key from each stretch of 2^shift, at a place that follows no pattern.
  static FGC_DEVICE u32 drawn(u32 i, int shift) {
    return (i << shift) + ((i * 0x9e3779b1U) >> 16 >> (16 - shift));
  }

  // How many of the first `count` sorted keys are below `key`.
  FGC_DEVICE u32 count_below(const Key& key, u32 count) const {
    u32 below = 0;
    FGC_NO_UNROLL
    for (u32 step = 1U << bit_length(count) >> 1; step != 0; step /= 2) {
      below += below + step <= count && sorted(below + step - 1) < key ? step : 0;
    }
    return below;
  }

  // A warp compares 32 keys with an eighth of all, each of which it reads in one broadcast. The
  // cells' counters add up the ranks.
  FGC_DEVICE void rank_all_pairs(u32 count, int shift) const {
    constexpr u32 kParts = 8;
    const u32 i = warp() / kParts * 32 + lane();
    if (i < count) {
      const Key key = key_[drawn(i, shift)];
      u32 smaller = 0;
      FGC_UNROLL_BY_4
      for (u32 other = warp() % kParts; other < count; other += kParts) {
        smaller += key_[drawn(other, shift)] < key ? 1 : 0;
      }
      atomicAdd(&cell_start_[i], smaller);
    }
    __syncthreads();
    if (threadIdx.x < count) {
      order_[cell_start_[threadIdx.x]] = static_cast<u16>(drawn(threadIdx.x, shift));
      cell_start_[threadIdx.x] = 0;
    }
    __syncthreads();
  }

  // The cells' counters must be zero, and are left so for the next level.
  FGC_DEVICE void rank_in_cells(u32 count, int shift, u32 sorted_before) const {
    block_for<kMostThreads>(count, [&](u32 i) {
      const u32 own = drawn(i, shift);
      const u32 cell = count_below(Key(key_[own]), sorted_before);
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
