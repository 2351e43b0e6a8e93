// The row hash, the slots of the table that it indexes, and the estimate that decides to use it.
#pragma once

#include <cmath>

#include "core/slice_view.h"

namespace flaggems_cpp {

// What the row hash is drawn from. The unique family uses this fixed one, since it gives up on a
// table whose probes get long. Lookups cannot, and use process_seed().
struct HashSeed {
  u32 offset = 0x6b43a9b5U;
  u32 factor[4] = {0x85ebca77U, 0xc2b2ae3dU, 0x27d4eb2fU, 0x165667b1U};
};

// A slice's hash is finish_hash() of the sum of this over its folded chunks, so threads can add
// them in any order. Words offset by pseudo-random numbers for their position are multiplied in
// pairs, which takes a GPU six instructions.
FGC_INLINE u64 hash_chunk(Chunk chunk, i64 index, const HashSeed& seed) {
  u32 salt = (static_cast<u32>(index) + seed.offset) * 0x9e3779b1U;
  salt ^= salt >> 15;
  const auto product = [salt](u64 word, u32 a, u32 b) {
    return u64{static_cast<u32>(word) + salt * a} * (static_cast<u32>(word >> 32) + salt * b);
  };
  return product(chunk.low, seed.factor[0], seed.factor[1]) +
         product(chunk.high, seed.factor[2], seed.factor[3]);
}

FGC_INLINE u64 finish_hash(u64 sum) {
  sum = (sum ^ (sum >> 32)) * 0xd6e8feb86659fd93ULL;
  sum = (sum ^ (sum >> 32)) * 0xff51afd7ed558ccdULL;
  return sum ^ (sum >> 32);
}

// A slot holds kNone, or a slice number below a fingerprint that fills the spare bits. Equal slices
// share the fingerprint, so the smallest entry of a group names its first occurrence.
class SlotFormat {
 public:
  // The entry of a slice that was removed. It ends no search, and no fingerprint is 0.
  static constexpr u32 kRemoved = 0;

  FGC_INLINE SlotFormat(u32 slices, u32 slots)
      : slice_mask_(static_cast<u32>(low_mask(bit_length(slices)))), slots_(slots) {}

  FGC_INLINE u32 slots() const { return slots_; }
  FGC_INLINE u32 home(u64 hash) const { return scale_to(static_cast<u32>(hash >> 32), slots_); }
  FGC_INLINE u32 next(u32 slot) const { return slot + 1 == slots_ ? 0 : slot + 1; }
  FGC_INLINE u32 entry(u64 hash, u32 slice) const {
    return ((static_cast<u32>(hash) | kAlways) & ~slice_mask_) | slice;
  }
  FGC_INLINE u32 slice(u32 entry) const { return entry & slice_mask_; }
  FGC_INLINE bool may_match(u32 entry, u64 hash) const {
    return ((entry ^ (static_cast<u32>(hash) | kAlways)) & ~slice_mask_) == 0;
  }

  // A GPU searches a set four slots at a time, so it must have a multiple of that.
  static FGC_INLINE u32 rounded(u64 slots) {
    return static_cast<u32>(min<u64>(slots + 3, kMaxU32)) / 4 * 4;
  }

  // A table that holds this many slices even if all differ.
  static FGC_INLINE u32 slots_for_all(u32 slices) { return rounded(2 * u64{slices} + 1); }

 private:
  static constexpr u32 kAlways = 1U << 31;

  u32 slice_mask_;
  u32 slots_;
};

// The k-th slice of a sample drawn with replacement. Each seed gives another sample.
FGC_INLINE u32 sampled_slice(u32 k, u32 count, u32 seed = 0) {
  return scale_to(scramble(k + seed), count);
}

// Four times the root of the count shows a few dozen repeats where hashing starts to pay.
FGC_INLINE u32 census_slices(u32 count, u32 most) {
  return min(static_cast<u32>(4 * sqrtf(static_cast<float>(count))), most);
}

// How often the slices of such a sample repeat.
struct SampleCensus {
  u32 drawn;
  u32 distinct;
  u32 once;   // Distinct slices seen exactly once.
  u32 twice;  // And exactly twice.

  // Chao's estimate of the number of groups: close for even group sizes, low for skewed ones.
  FGC_INLINE u64 likely_groups() const { return distinct + u64{once} * once / (2 * twice + 1); }

  // A generous bound: the share of the sample seen once estimates the share of slices in groups
  // that the sample missed, and each of those could be a group of its own.
  FGC_INLINE u64 most_groups(u32 count) const { return distinct + u64{once + 2} * count / drawn; }
};

}  // namespace flaggems_cpp
