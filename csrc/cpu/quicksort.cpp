// A quicksort in place that splits a vector at a time, until a sorting network can finish.
#include "cpu/quicksort.h"

#include "core/row_hash.h"
#include "cpu/compress.h"
#include "cpu/short_sort.h"

namespace flaggems_cpp::cpu {

#ifdef __x86_64__
namespace {

using Words = Compressible<u32>;

constexpr i64 kLanes = Words::kLanes;
constexpr i64 kNetworkWords = kMostNetworkRows * kLanes;
// The words that are read between two choices of an end.
constexpr i64 kStep = kNetworkWords / 2;
constexpr i64 kFetchedAhead = 4 * kStep;

// Moves the words above a pivot behind the others, and returns where they start. There must be at
// least two steps of them.
//
// Both ends are set aside at first. Each step then reads from the end with less room, so that both
// have room for all that it writes.
FGC_AVX512 __attribute__((flatten)) i64 split(u32* words, i64 count, u32 pivot) {
  const Words limit(pivot);
  u32* low = words;
  u32* high = words + count;
  const auto place = [&](const Words& own) FGC_AVX512 {
    const u32 above = own.above(limit);
    const i64 moved = std::popcount(above);
    own.write_first(~above, low);
    low += kLanes - moved;
    high -= moved;
    own.write_only(above, moved, high);
  };
  u32 aside[3 * kStep];
  std::memcpy(aside, high - kStep, kStep * sizeof(u32));
  std::memcpy(aside + kStep, low, 2 * kStep * sizeof(u32));
  for (u32 *front = low + kStep + count % kStep, *back = high - kStep; front != back;) {
    const bool from_front = front - low < high - back;
    back -= from_front ? 0 : kStep;
    const u32* const from = from_front ? front : back;
    front += from_front ? kStep : 0;
    const u32* const later = from + (from_front ? kFetchedAhead : -kFetchedAhead);
    Words own[kStep / kLanes];
#pragma GCC unroll 8
    for (i64 k = 0; k < kStep / kLanes; ++k) {
      own[k] = Words(from + k * kLanes);
      __builtin_prefetch(later + k * kLanes);
    }
#pragma GCC unroll 8
    for (const Words& each : own) {
      place(each);
    }
  }
  const u32* from = aside;
  for (; high - low >= kLanes; from += kLanes) {
    place(Words(from));
  }
  const Words last(from);
  const u32 left = (1U << (high - low)) - 1;
  const u32 above = last.above(limit) & left;
  const i64 moved = std::popcount(above);
  last.write_only(above ^ left, high - low - moved, low);
  last.write_only(above, moved, high - moved);
  return high - moved - words;
}

struct Part {
  u32* words;
  i64 count;
  u32 low;   // No word is smaller,
  u32 high;  // or greater.

  Part tightened() const {
    return vectorized([*this] {
      Part own{words, count, high, low};
      for (i64 i = 0; i < count; ++i) {
        own.low = min(own.low, words[i]);
        own.high = max(own.high, words[i]);
      }
      return own;
    });
  }

  u32 median_of_sample() const {
    constexpr i64 kSampled = 64;
    u32 sample[kSampled];
    for (u32 k = 0; k < kSampled; ++k) {
      sample[k] = words[sampled_slice(k, count)];
    }
    sort_short({sample, sample, kSampled, kSampled, low, high}, 0);
    return min(sample[kSampled / 2], high - 1);
  }
};

// A few words mostly spread evenly over their range, so its middle serves as the pivot. It also
// follows any split that was lopsided, which bounds the depth whatever the input.
// NOLINTNEXTLINE(misc-no-recursion)
void sort_part(const Part& part, const u32* end, bool lopsided) {
  constexpr i64 kFewWords = 8192;
  const auto [words, count, low, high] = part;
  if (low >= high) {
    return;
  }
  if (count <= kNetworkWords) {
    sort_short({words, words, count, end - words, low, high}, 0);
    return;
  }
  const bool halves = lopsided || count <= kFewWords;
  const u32 pivot = halves ? low + (high - low) / 2 : part.median_of_sample();
  const i64 lower = split(words, count, pivot);
  for (const Part& side :
       {Part{words, lower, low, pivot}, Part{words + lower, count - lower, pivot + 1, high}}) {
    const bool large = side.count > count - count / 16;
    sort_part(large ? side.tightened() : side, end, large);
  }
}

// list_distinct() for whole vectors.
template <class Word>
FGC_AVX512 i64 compress_distinct(const Word* sorted, i64 count, Word* to) {
  i64 found = 0;
  for (i64 i = 0; i < count; i += Compressible<Word>::kLanes) {
    const Compressible<Word> own(sorted + i);
    const u32 ends = Compressible<Word>(sorted + i + 1).above(own);
    own.write_first(ends, to + found);
    found += std::popcount(ends);
  }
  return found;
}

}  // namespace

void quicksort(u32* words, i64 count, u32 low, u32 high) {
  sort_part({words, count, low, high}, words + count, false);
}
#endif

template <class Word>
i64 list_distinct(const Word* sorted, i64 count, Word* to) {
  i64 found = 0;
  i64 i = 0;
#ifdef __x86_64__
  if (vector_bytes() >= 64) {
    i = count - count % Compressible<Word>::kLanes;
    found = compress_distinct(sorted, i, to);
  }
#endif
#pragma GCC unroll 4
  for (; i < count; ++i) {
    to[found] = sorted[i];
    found += sorted[i] != sorted[i + 1] ? 1 : 0;
  }
  return found;
}

template i64 list_distinct(const u32*, i64, u32*);
template i64 list_distinct(const u64*, i64, u64*);

}  // namespace flaggems_cpp::cpu
