// A quicksort in place that splits a vector at a time, until a sorting network can finish.
#include "cpu/quicksort.h"

#include <algorithm>

#include "core/row_hash.h"
#include "cpu/compress.h"
#include "cpu/short_sort.h"

namespace flaggems_cpp::cpu {

#ifdef __x86_64__
namespace {

// Words that are read between two choices of an end, in vectors.
constexpr i64 kTogether = 8;
constexpr i64 kStepsAhead = 4;

// Moves the words above a pivot behind the others, and returns where they start.
//
// Both ends are set aside at first. Each step then reads from the end with less room, so that both
// have room for all that it writes.
template <class Word>
FGC_AVX512 __attribute__((flatten)) i64 split(Word* words, i64 count, Word pivot) {
  using Words = Compressible<Word>;
  constexpr i64 kLanes = Words::kLanes;
  constexpr i64 kStep = kTogether * kLanes;
  constexpr u32 kAll = (1U << kLanes) - 1;
  const Words limit(pivot);
  Word* low = words;
  Word* high = words + count;
  Word aside[3 * kStep];
  const i64 odd = count % kStep;
  std::memcpy(aside, high - kStep, kStep * sizeof(Word));
  std::memcpy(aside + kStep, low, 2 * kStep * sizeof(Word));
  const auto place = [&](const Words& own) FGC_AVX512 {
    const u32 above = own.above(limit);
    const i64 moved = std::popcount(above);
    own.write_first(above ^ kAll, low);
    low += kLanes - moved;
    high -= moved;
    own.write_only(above, moved, high);
  };
  for (Word *front = low + kStep + odd, *back = high - kStep; front != back;) {
    const bool from_front = front - low < high - back;
    back -= from_front ? 0 : kStep;
    const Word* const from = from_front ? front : back;
    front += from_front ? kStep : 0;
    const Word* const later = from + (from_front ? kStepsAhead : -kStepsAhead) * kStep;
    Words own[kTogether];
#pragma GCC unroll 8
    for (i64 k = 0; k < kTogether; ++k) {
      own[k] = Words(from + k * kLanes);
      __builtin_prefetch(later + k * kLanes);
    }
#pragma GCC unroll 8
    for (const Words& each : own) {
      place(each);
    }
  }
  const Word* from = aside;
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

template <class Word>
struct Part {
  Word* words;
  i64 count;
  Word low;   // No word is smaller,
  Word high;  // or greater.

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

  Word median_of_sample() const {
    constexpr i64 kSampled = 64;
    Word sample[kSampled];
    for (u32 k = 0; k < kSampled; ++k) {
      sample[k] = words[sampled_slice(k, count)];
    }
    sort_short({sample, sample, kSampled, kSampled, low, high}, 0);
    return min<Word>(sample[kSampled / 2], high - 1);
  }
};

// A few words mostly spread evenly over their range, so its middle serves as the pivot. It also
// follows any split that was lopsided, which bounds the depth whatever the input.
template <class Word>
// NOLINTNEXTLINE(misc-no-recursion)
void sort_part(const Part<Word>& part, const Word* end, bool lopsided) {
  constexpr i64 kFewWords = 8192;
  const auto [words, count, low, high] = part;
  if (low >= high) {
    return;
  }
  if (count <= kMostNetworkRows * 16) {
    sort_short({words, words, count, end - words, low, high}, 0);
    return;
  }
  const Word pivot =
      lopsided || count <= kFewWords ? low + (high - low) / 2 : part.median_of_sample();
  const i64 lower = split(words, count, pivot);
  for (const Part<Word>& side : {Part<Word>{words, lower, low, pivot},
                                 Part<Word>{words + lower, count - lower, Word(pivot + 1), high}}) {
    const bool large = side.count > count - count / 16;
    sort_part(large ? side.tightened() : side, end, large);
  }
}

// list_distinct() for whole vectors.
template <class Word>
FGC_AVX512 i64 compress_distinct(const Word* sorted, i64 count, Word* to) {
  using Words = Compressible<Word>;
  i64 found = 0;
  for (i64 i = 0; i < count; i += Words::kLanes) {
    const Words own(sorted + i);
    const u32 ends = Words(sorted + i + 1).above(own);
    own.write_first(ends, to + found);
    found += std::popcount(ends);
  }
  return found;
}

}  // namespace
#endif

template <class Word>
void quicksort([[maybe_unused]] Word* words, [[maybe_unused]] i64 count, [[maybe_unused]] u64 low,
               [[maybe_unused]] u64 high) {
#ifdef __x86_64__
  sort_part<Word>({words, count, static_cast<Word>(low), static_cast<Word>(high)}, words + count,
                  false);
#endif
}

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

template void quicksort(u32*, i64, u64, u64);
template void quicksort(u64*, i64, u64, u64);
template i64 list_distinct(const u32*, i64, u32*);
template i64 list_distinct(const u64*, i64, u64*);

}  // namespace flaggems_cpp::cpu
