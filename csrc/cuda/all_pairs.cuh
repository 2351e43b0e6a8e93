// Ranks up to kMostFewKeys keys by comparing all pairs, spread over the grid. That is more work
// than sorting but takes less time: it is a few instructions long and needs no grid barrier.
#pragma once

#include <algorithm>

#include "cuda/work.cuh"

namespace flaggems_cpp::cuda::inline FGC_SHAPE {

inline constexpr u32 kPairBatch = 4;

struct AllPairsMemory {
  alignas(16) u64 word[kFewElements + kPairBatch * kMostKeyWords];
  u32 smaller[kThreads];  // For each of the block's keys.
  u32 not_larger[kThreads];
};
static_assert(kMostFewKeys <= kFewElements);

// Adds one to `count` if a < b, where the first word is the most significant.
template <u32 kWords>
FGC_DEVICE void count_if_less(u32& count, const u64* a, const u64 (&b)[kWords]) {
#ifdef __CUDA_ARCH__
  // The borrow out of a - b, which takes a third of the instructions that comparisons do.
  u64 unused;
  u32 minus_borrow;
  asm volatile("sub.cc.u64 %0, %1, %2;" : "=l"(unused) : "l"(a[kWords - 1]), "l"(b[kWords - 1]));
  FGC_UNROLL
  for (u32 w = kWords - 1; w-- > 0;) {
    asm volatile("subc.cc.u64 %0, %1, %2;" : "=l"(unused) : "l"(a[w]), "l"(b[w]));
  }
  asm volatile("subc.u32 %0, 0, 0;" : "=r"(minus_borrow));
  count -= minus_borrow;
#else
  count += std::lexicographical_compare(a, a + kWords, b, b + kWords) ? 1 : 0;
#endif
}

// Each block loads all the keys, and then ranks its share of them.
class AllPairs {
 public:
  FGC_DEVICE explicit AllPairs(u32 count)
      : memory_(stage_memory<AllPairsMemory>()),
        count_(count),
        padded_(ceil_div(count, u32{kPairBatch}) * kPairBatch),
        shift_(bit_length((count - 1) / gridDim.x | 3)) {}

  FGC_DEVICE bool has_share() const { return blockIdx.x << shift_ < count_; }

  template <class KeyAt>
  FGC_DEVICE void load_keys(KeyAt key_at) const {
    map_strided(
        threadIdx.x, kThreads, padded_, [&](u32 i) { return i < count_ ? key_at(i) : kMaxKey; },
        [&](u32 i, u64 key) { memory_.word[i] = key; });
  }

  // Takes all the codes of each of the work's slices as its key, which has `words` words.
  template <class Raw>
  FGC_DEVICE void load_slices(u32 words) const {
    constexpr u32 kPerWord = 8 / sizeof(Raw);
    const SliceView& view = work().view;
    const Codec codec = view.codec;
    const u32 length = static_cast<u32>(view.length);
    bool nan = false;
    const auto load_batch = [&]<u32 kBatch>(u32 base) {
      const char* slices[kBatch];
      FGC_UNROLL
      for (u32 k = 0; k < kBatch; ++k) {
        slices[k] = view.slice(lesser(base + k * kThreads, count_ - 1));
      }
      u64 word[kBatch] = {};
      FGC_NO_UNROLL
      for (u32 column = 0; column < words * kPerWord; ++column) {
        const i64 offset = lesser(column, length - 1) * view.element_stride;
        Word<Raw> raw[kBatch];
        FGC_UNROLL
        for (u32 k = 0; k < kBatch; ++k) {
          raw[k] = load<Raw>(slices[k] + offset);
        }
        FGC_UNROLL
        for (u32 k = 0, i = base; k < kBatch; ++k, i += kThreads) {
          const u64 code = codec.encode<Raw>(raw[k]);
          nan |= code == static_cast<Raw>(kMaxKey);
          word[k] = kPerWord == 1 ? code : word[k] << (8 * sizeof(Raw) % 64) | code;
          if (i < padded_ && (column + 1) % kPerWord == 0) {
            memory_.word[i * words + column / kPerWord] = i < count_ ? word[k] : kMaxKey;
          }
        }
      }
    };
    FGC_NO_UNROLL
    for (u32 base = threadIdx.x; base < padded_; base += 4 * kThreads) {
      if (padded_ <= kThreads) {
        load_batch.template operator()<1>(base);
      } else {
        load_batch.template operator()<4>(base);
      }
    }
    note_nan(nan && codec.kind == Kind::kFloat);
  }

  // Calls put(i, its key's first word, smaller keys, keys not larger) for the block's share. The
  // last count needs kTies. A thread owns a key, and a part of the others.
  template <u32 kWords, bool kTies, class Put>
  FGC_DEVICE void rank(Put put) const {
    static_assert(kWords <= kMostKeyWords && (kWords == 1 || !kTies));
    memory_.smaller[threadIdx.x] = 0;
    memory_.not_larger[threadIdx.x] = 0;
    __syncthreads();
    const u32 own = threadIdx.x & ((1U << shift_) - 1);
    const u32 number = (blockIdx.x << shift_) + own;
    u64 key[kWords];
    FGC_UNROLL
    for (u32 w = 0; w < kWords; ++w) {
      key[w] = memory_.word[lesser(number, count_ - 1) * kWords + w];
    }
    u32 smaller = 0;
    u32 not_larger = 0;
    FGC_NO_UNROLL
    for (u32 base = kPairBatch * (threadIdx.x >> shift_); base < padded_;
         base += kPairBatch * (kThreads >> shift_)) {
      u64 others[kPairBatch * kWords];
      FGC_UNROLL
      for (u32 i = 0; i < kPairBatch * kWords; ++i) {
        others[i] = memory_.word[base * kWords + i];
      }
      FGC_UNROLL
      for (u32 k = 0; k < kPairBatch; ++k) {
        const u64* other = others + k * kWords;
        count_if_less(smaller, other, key);
        not_larger += other[0] <= key[0] ? 1 : 0;
      }
    }
    atomicAdd(&memory_.smaller[own], smaller);
    if (kTies) {
      atomicAdd(&memory_.not_larger[own], not_larger);
    }
    __syncthreads();
    if (threadIdx.x == own && number < count_) {
      put(number, key[0], memory_.smaller[own], lesser(memory_.not_larger[own], count_));
    }
  }

 private:
  AllPairsMemory& memory_;
  u32 count_;
  u32 padded_;
  int shift_;  // The block's share has 2^shift keys.
};

}  // namespace flaggems_cpp::cuda::inline FGC_SHAPE
