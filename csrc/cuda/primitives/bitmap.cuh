// A set of 32-bit keys in global memory that gives each its rank.
#pragma once

#include "cuda/primitives/fill.cuh"
#include "cuda/primitives/outcome.h"

namespace flaggems_cpp::cuda {

struct ClearBitmap {
  static constexpr Traits kTraits{};

  Span<uint2> words;
  Count count;

  u32 blocks(u32 full) const { return blocks_for(count.most, 4 * kThreads, full); }

  FGC_DEVICE void run(Grid grid) const { Fill{words.as<u32>(), 2 * count.get(), 0}.run(grid); }
};

// Each word of 32 marks lies beside the number of marks before it, so that a rank takes one load.
// It is cleared, marked, numbered by a scan, and then asked for ranks, each in a stage of its own.
struct Bitmap {
  Span<uint2> words;
  Count count;  // Of words.

  static FGC_INLINE u32 words_for(u64 keys) { return static_cast<u32>(ceil_div<u64>(keys, 32)); }
  static Bitmap of(Span<uint2> words, u64 keys) { return {words, words_for(keys)}; }

  ClearBitmap clear() const { return {words, count}; }

  FGC_DEVICE void mark(u32 key) const { atomicOr(&words[key / 32].x, 1U << (key % 32)); }

  FGC_DEVICE u32 rank(u32 key) const {
    const uint2 word = words[key / 32];
    return word.y + count_below(word.x, key % 32);
  }
};

// The scan that numbers a bitmap's marks. Each mark is a group, whose entries it also starts off.
struct Marks {
  using Answer = Outcome;

  Span<uint2> words;
  Count count;
  Flag failed{};
  Flag nan{};
  // Each only if wanted.
  Span<u32> list{};   // Gets the marked keys in order.
  Span<u32> size{};   // Is filled with initial_size,
  Span<u32> first{};  // and this with kNone.
  u32 initial_size = 0;

  FGC_DEVICE u32 value(u32 word) const { return words[word].x; }
  static FGC_DEVICE u32 weight(u32 marks) { return __popc(marks); }
  FGC_DEVICE Outcome answer(u32 total) const {
    return {total, failed.raised(), nan.raised(), false};
  }

  FGC_DEVICE void put(u32 word, u32 before, u32 marks) const {
    const u32 marked = weight(marks);
    if (marked != 0) {
      words[word].y = before;
    }
    if (size) {
      const u32 end = __shfl_sync(kAllLanes, before + marked, 31);
      FGC_NO_UNROLL
      for (u32 group = __shfl_sync(kAllLanes, before, 0) + lane(); group < end; group += 32) {
        size[group] = initial_size;
        if (first) {
          first[group] = kNone;
        }
      }
    }
    if (list) {
      list_keys(word, before, marks);
    }
  }

  // Where the marks are dense, the warp shares out each word's bits, several words at a time.
  static constexpr u32 kDense = 12;
  static constexpr u32 kWordsAtOnce = 8;

  FGC_DEVICE void list_keys(u32 word, u32 before, u32 own) const {
    if (!warp_any(weight(own) > kDense)) {
      for (; own != 0; own &= own - 1) {
        list[before++] = 32 * word + __ffs(static_cast<int>(own)) - 1;
      }
      return;
    }
    FGC_NO_UNROLL
    for (u32 base = 0; base < 32; base += kWordsAtOnce) {
      u32 bits[kWordsAtOnce];
      u32 rank[kWordsAtOnce];
      FGC_UNROLL
      for (u32 k = 0; k < kWordsAtOnce; ++k) {
        bits[k] = __shfl_sync(kAllLanes, own, static_cast<int>(base + k));
        rank[k] = __shfl_sync(kAllLanes, before, static_cast<int>(base + k));
      }
      FGC_UNROLL
      for (u32 k = 0; k < kWordsAtOnce; ++k) {
        if ((bits[k] >> lane() & 1) != 0) {
          list[rank[k] + count_below(bits[k], lane())] = 32 * (word - lane() + base + k) + lane();
        }
      }
    }
  }
};

}  // namespace flaggems_cpp::cuda
