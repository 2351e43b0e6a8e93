// Sorts words that are all key, and lists the distinct ones, by compressing vectors.
#pragma once

#include "cpu/vectors.h"

namespace flaggems_cpp::cpu {

// With fewer than 16 words to a vector, the radix sort is faster.
template <class Word>
bool has_quicksort() {
  return vector_bytes() >= 16 * i64{sizeof(Word)};
}

// Needs has_quicksort(). All words lie between `low` and `high`.
template <class Word>
void quicksort(Word* words, i64 count, u64 low, u64 high);

// Writes those of `count` sorted words that differ from the next, which it reads too. `to` must
// have room for all. Returns their number.
template <class Word>
i64 list_distinct(const Word* sorted, i64 count, Word* to);

}  // namespace flaggems_cpp::cpu
