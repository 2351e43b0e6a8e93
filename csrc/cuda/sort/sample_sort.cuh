// The sample sort of many keys, up to the point where every key lies in its bucket.
//
// Buckets have a fixed capacity, so that one pass fills them. If one overflows after all, the sort
// has failed, and its caller has the whole GPU split the keys again by a fresh sample. Sample
// positions are random, so no input makes that likely.
#pragma once

#include "cuda/policy.h"
#include "cuda/runtime/launcher.cuh"
#include "cuda/sort/direct_partition.cuh"
#include "cuda/sort/splitters.cuh"
#include "cuda/tuning.h"

namespace flaggems_cpp::cuda {

// How full buckets are on average. Fuller ones need a larger sample, emptier ones more scratch.
inline constexpr u32 kBucketPercent = 60;

// An overflow is so rare that this many in a row mean a fault.
inline constexpr u32 kMostSortAttempts = 16;

// Words that start at zero. A sort and the sort of its sample each have a `counts_copies`.
struct SortSignals {
  u32 failed;
  u32 counts_copies[2];
};

struct SortScratch {
  Slots slots;
  u32 slot_count;
  Span<u32> tables;  // Two, like the `counts_copies` signals.
  u32 table_stride;
  Span<u64> sample;
  u32 sample_count;
  SortSignals* signals;
};

// The keys that half fill as many buckets as a partition can stage.
inline u32 most_quick_keys(const Tuning& limits, u32 shared_bytes) {
  return with_policy(policy_threads(shared_bytes, true), [&]<class Own>(Own /*policy*/) {
    return Own::kCapacity / 2 *
           static_cast<u32>(
               min<i64>(Partition<Own>::most_buckets(shared_bytes), limits.staged_buckets));
  });
}

// One try at sorting.
struct Sort {
  u32 count;  // Of buckets.
  u32 capacity;
  u32 stamp;
  int key_bits;
  u32 rank_threads;  // Those of the policy that ranks the buckets.

  // Level 0 is the sort itself, and each further one sorts the sample of the one before.
  Buckets buckets(const SortScratch& scratch, u32 level = 0) const {
    const u32 words = BucketTable::kWords * scratch.table_stride;
    return {scratch.slots,
            {scratch.tables.from(level % 2 * words), scratch.table_stride},
            count,
            capacity,
            key_bits,
            {&scratch.signals->counts_copies[level % 2], 8 * stamp + level},
            {&scratch.signals->failed, stamp}};
  }
};

// What to partition, and what to note on the way.
struct SortInput {
  KeySource source;
  Span<u32> places;  // Gets the keys' places, if wanted.
  bool tags;         // Whether the slots get tags.
  u32 seed;
  u32 attempt;  // From 0. Throws at kMostSortAttempts.
};

// Puts the keys in buckets, unless the sort fails. If the source has a guessed plan, a slice that
// does not fit it makes the sort fail too.
Sort partition_keys(Launcher& run, const Tuning& limits, const SortScratch& scratch,
                    const SortInput& input);

}  // namespace flaggems_cpp::cuda
