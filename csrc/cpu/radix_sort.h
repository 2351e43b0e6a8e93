// Sorts records: 64-bit words with a key above a slice number.
#pragma once

#include "cpu/parallel.h"

namespace flaggems_cpp::cpu {

// The slice at each position of some records.
class SliceOfRecord {
 public:
  SliceOfRecord(const u64* records, u32 slices)
      : records_(records), mask_(low_mask(bit_length(slices))) {}

  u32 operator()(i64 position) const { return static_cast<u32>(records_[position] & mask_); }

 private:
  const u64* records_;
  u64 mask_;
};

// Records with equal keys must come in ascending order, so that the result ascends as whole words.
// With no index bits they are all key. No word has more than `bits`. It overwrites `from`, and
// takes no memory from the machine.
template <class Word>
void sort_into(const Machine& machine, Word* from, Word* to, i64 count, int index_bits = 0,
               int bits = 8 * sizeof(Word));

// Likewise with scratch of the same size.
void sort_in_place(const Machine& machine, u64* records, u64* spare, i64 count, int index_bits);

// The bits by which a key may be too wide for a record.
inline constexpr int kMostExcessBits = 11;

// Sorts keys that are `excess` bits too wide, by first partitioning on at least those bits,
// which the records then leave out. Overwrites the keys. Returns where each value of those bits
// starts, and the end.
std::vector<u32> sort_wide_keys(const Machine& machine, u64* keys, u64* records, i64 count,
                                int index_bits, int excess);

}  // namespace flaggems_cpp::cpu
