// Ranks a few thousand keys, or short slices, by comparing all pairs. That is more work than
// sorting but takes less time: it is a few instructions long, and no block needs another.
#pragma once

#include <algorithm>

#include "cuda/keys/key_source.cuh"

namespace flaggems_cpp::cuda {

// Every block holds all the keys: at most this many, of this many words each and in all.
inline constexpr u32 kMostFewKeys = 4096;
inline constexpr u32 kMostKeyWords = 4;
inline constexpr u32 kMostFewWords = 6400;

// No block compares more pairs than this many keys have, so that the work stays near a barrier's.
inline constexpr u32 kFewKeysPerBlock = 360;

// In a position: no other key is equal.
inline constexpr u32 kAlone = 1U << 31;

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

// Finds each key's position: the number of smaller keys. Each block loads all the keys, and then
// ranks its shares of them.
struct AllPairs {
  static constexpr Traits kTraits{"all pairs"};
  static constexpr u32 kBatch = 4;

  struct Shared {
    alignas(16) u64 word[kMostFewWords + kBatch * kMostKeyWords];
    u32 smaller[kThreads];  // For each key of a share.
    u32 not_larger[kThreads];
  };

  u32 count;
  PlainKeys keys;
  // Without keys, the codes of each slice's first `columns` columns serve.
  SliceView view;
  u32 columns;
  Flag nan;
  Span<u32> positions;  // If wanted.
  bool mark_alone;      // Only for keys.
  Span<i64> order;      // If wanted, for keys that all differ: their numbers in sorted order.

  static FGC_INLINE u32 words_for(const SliceView& view, i64 columns) {
    return static_cast<u32>(ceil_div<i64>(columns * view.codec.width, 8));
  }

  u32 blocks(u32 full) const { return blocks_for(count, 4, full / kTraits.per_multiprocessor); }

  FGC_DEVICE u32 padded() const { return ceil_div(count, u32{kBatch}) * kBatch; }

  FGC_DEVICE void run(Grid grid, Shared& shared) const {
    // A share has 2^shift keys.
    const int shift = min(bit_length((count - 1) / grid.blocks | 3), bit_length(kThreads - 1));
    if (grid.block << shift >= count) {
      return;
    }
    const u32 words = keys ? 1 : words_for(view, columns);
    FGC_ASSERT(words <= kMostKeyWords && count * words <= kMostFewWords);
    if (keys) {
      map_strided(
          threadIdx.x, kThreads, padded(), [&](u32 i) { return i < count ? keys[i] : kMaxKey; },
          [&](u32 i, u64 key) { shared.word[i] = key; });
    } else {
      with_width(view.codec.width, [&](auto zero) { load_slices<decltype(zero)>(shared, words); });
    }
    FGC_NO_UNROLL
    for (u32 first = grid.block << shift; first < count; first += grid.blocks << shift) {
      if (mark_alone) {
        rank<1, true>(shared, first, shift);
      } else if (words == 1) {
        rank<1, false>(shared, first, shift);
      } else if (words == 2) {
        rank<2, false>(shared, first, shift);
      } else if (words == 3) {
        rank<3, false>(shared, first, shift);
      } else {
        rank<kMostKeyWords, false>(shared, first, shift);
      }
    }
  }

  template <class Raw>
  FGC_DEVICE void load_slices(Shared& shared, u32 words) const {
    constexpr u32 kPerWord = 8 / sizeof(Raw);
    const Codec codec = view.codec;
    const u32 end = padded();
    bool nan_seen = false;
    const auto load_batch = [&]<u32 kSlices>(u32 base) {
      const char* slices[kSlices];
      FGC_UNROLL
      for (u32 k = 0; k < kSlices; ++k) {
        slices[k] = view.slice(min(base + k * kThreads, count - 1));
      }
      u64 word[kSlices] = {};
      FGC_NO_UNROLL
      for (u32 column = 0; column < words * kPerWord; ++column) {
        const i64 offset = min(column, columns - 1) * view.element_stride;
        Word<Raw> raw[kSlices];
        FGC_UNROLL
        for (u32 k = 0; k < kSlices; ++k) {
          raw[k] = load<Raw>(slices[k] + offset);
        }
        FGC_UNROLL
        for (u32 k = 0, i = base; k < kSlices; ++k, i += kThreads) {
          const u64 code = codec.encode<Raw>(raw[k]);
          nan_seen |= code == static_cast<Raw>(kMaxKey);
          word[k] = kPerWord == 1 ? code : word[k] << (8 * sizeof(Raw) % 64) | code;
          if (i < end && (column + 1) % kPerWord == 0) {
            shared.word[i * words + column / kPerWord] = i < count ? word[k] : kMaxKey;
          }
        }
      }
    };
    FGC_NO_UNROLL
    for (u32 base = threadIdx.x; base < end; base += 4 * kThreads) {
      if (end <= kThreads) {
        load_batch.template operator()<1>(base);
      } else {
        load_batch.template operator()<4>(base);
      }
    }
    nan.raise_if(nan_seen && codec.kind == Kind::kFloat);
  }

  // Ranks the share from `first` on. A thread owns a key, and a part of the others.
  template <u32 kWords, bool kTies>
  FGC_DEVICE void rank(Shared& shared, u32 first, int shift) const {
    shared.smaller[threadIdx.x] = 0;
    shared.not_larger[threadIdx.x] = 0;
    sync_block();
    const u32 own = threadIdx.x & ((1U << shift) - 1);
    const u32 number = first + own;
    const u32 end = padded();
    u64 key[kWords];
    FGC_UNROLL
    for (u32 w = 0; w < kWords; ++w) {
      key[w] = shared.word[min(number, count - 1) * kWords + w];
    }
    u32 smaller = 0;
    u32 not_larger = 0;
    FGC_NO_UNROLL
    for (u32 base = kBatch * (threadIdx.x >> shift); base < end;
         base += kBatch * (kThreads >> shift)) {
      u64 others[kBatch * kWords];
      FGC_UNROLL
      for (u32 i = 0; i < kBatch * kWords; ++i) {
        others[i] = shared.word[base * kWords + i];
      }
      FGC_UNROLL
      for (u32 k = 0; k < kBatch; ++k) {
        const u64* other = others + k * kWords;
        count_if_less(smaller, other, key);
        not_larger += other[0] <= key[0] ? 1 : 0;
      }
    }
    atomicAdd(&shared.smaller[own], smaller);
    if (kTies) {
      atomicAdd(&shared.not_larger[own], not_larger);
    }
    sync_block();
    if (threadIdx.x == own && number < count) {
      smaller = shared.smaller[own];
      const bool alone = kTies && min(shared.not_larger[own], count) == smaller + 1;
      if (positions) {
        positions[number] = smaller | (alone ? kAlone : 0);
      }
      if (order) {
        order[smaller] = number;
      }
    }
  }
};

}  // namespace flaggems_cpp::cuda
