// Sorts as many words as a sorting network holds.
#pragma once

#include "cpu/vectors.h"

namespace flaggems_cpp::cpu {

inline constexpr int kMostNetworkRows = 16;

// The most words that sort_short() takes.
inline i64 short_sort_limit() {
  return kMostNetworkRows * vector_bytes() / static_cast<i64>(sizeof(u32));
}

template <class Word>
struct ShortRun {
  const Word* from;
  Word* to;  // It may be the same.
  i64 count;
  // Both arrays have this many words, so that a network can fill up with those past the count,
  // which must be greater. In place they may end up sorted too, and otherwise `to` gets any values.
  i64 room;
  u64 low;   // No word is smaller,
  u64 high;  // or greater.
};

// Words with equal keys, the bits above `index_bits`, must come in ascending order.
void sort_short(const ShortRun<u32>& run, int index_bits);
void sort_short(const ShortRun<u64>& run, int index_bits);

}  // namespace flaggems_cpp::cpu
