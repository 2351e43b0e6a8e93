// Sorts words that are all key, and lists the distinct ones, by compressing vectors.
#pragma once

#include "cpu/vectors.h"

namespace flaggems_cpp::cpu {

// With fewer than 16 words to a vector, the radix sort is faster.
#ifdef __x86_64__
template <class Word>
inline constexpr bool kHasQuicksort = sizeof(Word) == 4;
#else
template <class Word>
inline constexpr bool kHasQuicksort = false;
#endif

// Needs vectors of 64 bytes. All words lie between `low` and `high`.
void quicksort(u32* words, i64 count, u32 low, u32 high);

// Writes those of `count` sorted words that differ from the next, which it reads too. `to` must
// have room for all. Returns their number.
template <class Word>
i64 list_distinct(const Word* sorted, i64 count, Word* to);

}  // namespace flaggems_cpp::cpu
