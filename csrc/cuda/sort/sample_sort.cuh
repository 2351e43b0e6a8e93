// The sample sort of many keys, up to the point where every key lies in its bucket.
//
// Buckets have a fixed capacity, so that nothing is counted before it is moved. If one overflows
// after all, the sort has failed, and its caller has the whole GPU split the keys again by a fresh
// sample. Sample positions are random, so no input makes that likely.
#pragma once

#include <optional>

#include "cuda/keys/key_source.cuh"
#include "cuda/runtime/launcher.cuh"
#include "cuda/sort/pass.cuh"
#include "cuda/tuning.h"

namespace flaggems_cpp::cuda {

// An overflow is so rare that this many in a row mean a fault.
inline constexpr u32 kMostSortAttempts = 16;

// Words that start at zero. A sort and the sort of its sample each have one of a pair.
struct SortSignals {
  u32 failed;
  u32 undecodable;
  u32 counts_copies[2];
  u32 tickets[2];
};

// The scratch to set aside for sorts of up to some number of keys.
struct SortSizes {
  u32 slots = 0;
  u32 bin_slots = 0;  // For the first of two passes.
  u32 shifts = 0;
  u32 table_stride = 0;

  static SortSizes of(const Device& device, const Tuning& limits, u32 keys, bool may_be_whole);
};

struct SortScratch {
  SortSizes sizes;
  Slots slots;  // The sample borrows the tags.
  KeySlots bins;
  Span<u32> shifts;
  Span<u32> tables;  // A pair, like some of the signals.
  SortSignals* signals;
};

// One try at sorting.
struct Sort {
  Buckets buckets;
  u32 rank_threads;  // Those of the policy that ranks the buckets.
  Pass first;
  std::optional<Pass> second;
};

// What to partition, and what to note on the way.
struct SortInput {
  KeySource source;
  Span<u32> record;  // A word per key, if the passes are to keep records.
  Tags tags;
  bool whole;  // The slices' tails are to move too, which needs the records.
  u32 seed;
  u32 attempt;   // From 0. Throws at kMostSortAttempts.
  bool sampled;  // store_sample() has been called for it.
};

// The first stage of a first attempt, which does not need to know the keys' bits.
void store_sample(Launcher& run, const Tuning& limits, const SortScratch& scratch,
                  const KeySource& source, u32 seed);

// Puts the keys in buckets, unless the sort fails. If the source has a guessed plan, a slice that
// does not fit it makes the sort fail too.
Sort partition_keys(Launcher& run, const Tuning& limits, const SortScratch& scratch,
                    const SortInput& input);

}  // namespace flaggems_cpp::cuda
