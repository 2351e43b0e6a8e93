// Finds the rank of each of a block's keys in shared memory.
//
// A sample of 127 keys cuts the range into gaps and each gap is cut evenly into bins, so bins hold
// a few keys whatever the distribution. A key's rank is its bin's start plus the smaller keys
// there.
#pragma once

#include "cuda/grid.cuh"

namespace flaggems_cpp::cuda {

inline constexpr u32 kGaps = 128;
inline constexpr u32 kGapBins = 64;
inline constexpr u32 kLocalSplitters = 512;

struct BlockRankMemory {
  u64 key[kBlockCapacity];
  union {
    struct {
      alignas(16) u16 start[kGaps * kGapBins + 8];
      u16 at[kBlockCapacity];  // For each binned key its bin, and then its rank.
    } bins;
    u32 tag[kBlockCapacity];
    u32 listed[kBlockCapacity];  // A caller's positions, which are read before anything is written.
  };
  u64 sample[kGaps];
  u64 tree[kGaps];
  u64 bound[kGaps + 1];
  u32 heads[kBlockCapacity / 32 + 1];  // A bit at each group's rank, and one at the end.
  u32 heads_before[kBlockCapacity / 32 + 1];
  u64 splitter[kLocalSplitters];  // Left alone, for callers.
};

// Where the i-th smallest of 2^depth - 1 keys lies in a search tree stored level by level.
FGC_DEVICE u32 tree_node(u32 i, int depth) {
  return ((1U << depth) + i + 1) >> __ffs(static_cast<int>(i + 1));
}

// Calls f(k) for k < owned, unrolled so that k can index registers.
template <class F>
FGC_DEVICE void for_owned(u32 owned, F f) {
  FGC_UNROLL
  for (u32 k = 0; k < kItems; ++k) {
    if (k >= owned) {
      break;
    }
    f(k);
  }
}

// Finds the number of smaller keys for each of a block's keys, which are offsets from the smallest.
// Thread t owns keys t + k * kThreads, `owned` of them.
template <class Key>
class BinRanker {
 public:
  FGC_DEVICE BinRanker(u32 count, u32 owned)
      : memory_(stage_memory<BlockRankMemory>()), count_(count), owned_(owned) {}

  FGC_DEVICE void run(const Key (&keys)[kItems], Key sample, Key largest, u32 (&ranks)[kItems]) {
    choose_gaps(sample, largest);
    for_owned(owned_, [&](u32 k) { ranks[k] = take_place(keys[k]); });
    __syncthreads();
    sum_bins();
    for_owned(owned_, [&](u32 k) {
      const u32 bin = ranks[k] >> 16;
      ranks[k] = memory_.bins.start[bin & ~kOneKey] + (ranks[k] & 0xffff);
      as_keys(memory_.key)[ranks[k]] = keys[k];
      memory_.bins.at[ranks[k]] = static_cast<u16>(bin);
    });
    __syncthreads();
    count_smaller();
    for_owned(owned_, [&](u32 k) { ranks[k] = memory_.bins.at[ranks[k]]; });
  }

 private:
  static constexpr u32 kOneKey = 1U << 15;  // All keys in the bin are equal.
  static constexpr int kDepth = 7;

  static FGC_DEVICE Key* as_keys(u64* array) { return reinterpret_cast<Key*>(array); }

  // Sorts the sample into a search tree: eight threads count the samples below one.
  FGC_DEVICE void choose_gaps(Key sample, Key largest) {
    Key* samples = as_keys(memory_.sample);
    reinterpret_cast<uint4*>(memory_.bins.start)[threadIdx.x] = uint4{0, 0, 0, 0};
    if (threadIdx.x < kGaps) {
      samples[threadIdx.x] = threadIdx.x == 0 ? largest : sample;
    }
    __syncthreads();
    const u32 own = threadIdx.x / 8;
    const Key key = samples[own];
    u32 rank = 0;
    FGC_UNROLL
    for (u32 base = 0; base < kGaps; base += 8) {
      const u32 other = base + threadIdx.x % 8;
      rank += samples[other] < key || (samples[other] == key && other < own) ? 1 : 0;
    }
    FGC_UNROLL
    for (int step = 1; step < 8; step *= 2) {
      rank += __shfl_xor_sync(kAllLanes, rank, step);
    }
    if (threadIdx.x % 8 == 0) {
      as_keys(memory_.bound)[rank + 1] = key;
      as_keys(memory_.tree)[rank + 1 < kGaps ? tree_node(rank, kDepth) : 0] = key;
    }
    if (threadIdx.x == 0) {
      as_keys(memory_.bound)[0] = 0;
    }
    __syncthreads();
  }

  // Returns the key's bin above its place in there.
  FGC_DEVICE u32 take_place(Key key) {
    u32 node = 1;
    FGC_UNROLL
    for (int level = 0; level < kDepth; ++level) {
      node = 2 * node + (as_keys(memory_.tree)[node] < key ? 1 : 0);
    }
    // A gap's last bin is for its upper bound, which is often a frequent key.
    const Key low = as_keys(memory_.bound)[node - kGaps];
    const Key high = as_keys(memory_.bound)[node - kGaps + 1];
    const int shift = bit_length((high - low) / kGapBins);
    const u32 step = lesser(static_cast<u32>((key - low) >> shift), kGapBins - 2);
    const u32 bin = (node - kGaps) * kGapBins + (key == high ? kGapBins - 1 : step);
    const u32 half = 16 * (bin % 2);
    const u32 pair = atomicAdd(reinterpret_cast<u32*>(memory_.bins.start) + bin / 2, 1U << half);
    return (bin | (key == high || shift == 0 ? kOneKey : 0)) << 16 | ((pair >> half) & 0xffff);
  }

  // Turns sizes into starts. A thread owns eight bins.
  FGC_DEVICE void sum_bins() {
    uint4& own = reinterpret_cast<uint4*>(memory_.bins.start)[threadIdx.x];
    const uint4 sizes = own;
    const u32 both = sizes.x + sizes.y + sizes.z + sizes.w;
    u32 start = block_scan((both >> 16) + (both & 0xffff)).before;
    const auto starts = [&start](u32 pair) {
      const u32 result = start | (start + (pair & 0xffff)) << 16;
      start = (result >> 16) + (pair >> 16);
      return result;
    };
    own = uint4{starts(sizes.x), starts(sizes.y), starts(sizes.z), starts(sizes.w)};
    __syncthreads();
  }

  // A thread owns binned keys here, so that a large bin holds up few warps.
  FGC_DEVICE void count_smaller() {
    const Key* keys = as_keys(memory_.key);
    FGC_NO_UNROLL
    for (u32 at = threadIdx.x; at < count_; at += kThreads) {
      const u32 bin = memory_.bins.at[at];
      const Key key = keys[at];
      u32 rank = memory_.bins.start[bin & ~kOneKey];
      const u32 end = (bin & kOneKey) != 0 ? rank : memory_.bins.start[bin + 1];
      // Later bins hold only larger keys, so a step may run on into them, though not past the last.
      u32 other = rank;
      FGC_NO_UNROLL
      for (const u32 safe = lesser(end, count_ - lesser(count_, 3U)); other < safe; other += 4) {
        FGC_UNROLL
        for (u32 k = 0; k < 4; ++k) {
          rank += keys[other + k] < key ? 1 : 0;
        }
      }
      FGC_NO_UNROLL
      for (; other < end; ++other) {
        rank += keys[other] < key ? 1 : 0;
      }
      memory_.bins.at[at] = static_cast<u16>(rank);
    }
    __syncthreads();
  }

  BlockRankMemory& memory_;
  u32 count_;
  u32 owned_;
};

}  // namespace flaggems_cpp::cuda
