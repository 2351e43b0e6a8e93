// The CUDA back end's thresholds, each with its reason. None of them affects a result.
#pragma once

#include "core/backend.h"

namespace flaggems_cpp::cuda {

// One block of the grouping kernel runs on each multiprocessor, which keeps grid barriers cheap.
// Large blocks hide the latency of memory. Small ones get through the steps between the loops
// sooner, since every warp has to run those.
inline constexpr u32 kLargeBlockThreads = 1024;
inline constexpr u32 kSmallBlockThreads = 256;
inline constexpr u32 kMaxBlocks = 256;

// Keys per thread while a block ranks in shared memory. Eleven fit both 64 registers and the 99 KiB
// of shared memory that every GPU from sm_80 on offers.
inline constexpr u32 kItems = 11;

// A splitter and a counter per bucket, and shortcuts into their search, fill the same shared
// memory.
inline constexpr u32 kBucketsPerThread = 8;
inline constexpr u32 kShortcutsPerThread = 4;
inline constexpr u32 kMaxBuckets = kBucketsPerThread * kLargeBlockThreads;

// Every block reads the whole sample of splitters, so it grows past this only to give each
// bucket 16.
inline constexpr u32 kAffordableSamples = 24 << 10;

// Every block loads all the keys when it compares all pairs, and no more than this many.
inline constexpr u32 kMostFewKeys = 4096;

// No block compares more pairs than this many keys have, so that the work stays near a barrier's.
inline constexpr u32 kFewKeysPerBlock = 360;

// Each block reads this many elements for itself sooner than the grid can share them out.
inline constexpr u32 kFewElements = 8192;

// Keys of up to this many 64-bit words are compared in registers.
inline constexpr u32 kMostKeyWords = 4;

// Enough slices to see a few repeats among several million groups.
inline constexpr u32 kCensusSlices = 8192;

struct Tuning {
  // A Strategy to use wherever it can do the job.
  i64 strategy = 0;
  // If positive, the size of the grid.
  i64 blocks = 0;
  // Up to these sizes small blocks are faster.
  i64 small_block_slices = 1 << 17;
  i64 small_block_bytes = 4 << 20;
  // Up to these sizes a single block beats a grid and its barriers.
  i64 one_block_slices = kSmallBlockThreads;
  i64 one_block_bytes = 256 << 10;
  // Up to this many keys, comparing all pairs beats a partition and its barriers.
  i64 few_keys = kMostFewKeys;
  // Few slices of up to this length are compared as they are, without a survey and packing.
  i64 few_slice_bytes = i64{8} * kMostKeyWords;
  // Keys that a block ranks at once, and the share of that which buckets aim at. With 16 samples
  // each their sizes vary by a quarter, and one that overflows is read and ranked in pieces.
  i64 bucket_capacity = i64{kItems} * kLargeBlockThreads;
  i64 bucket_percent = 60;
  // From this many short integer slices on, the plan is guessed from a sample of guess_slices and
  // checked while packing. That spares the survey, and a wrong guess costs a second packing.
  i64 guess_min_slices = 1024;
  i64 guess_slices = 512;
  // Up to this many bytes of a slice that its key leaves out are compared while it is ranked. Each
  // four cost a scattered read, where the cascade reads 16 at a time but needs many passes.
  i64 tail_bytes = 24;
  // A bitmap pays while it stays in L2 (2^27 bits take 32 MiB with their ranks), and while
  // clearing and scanning it costs less than sorting.
  i64 bitmap_bits = 27;
  i64 bitmap_bits_per_slice = 256;
  // With fewer slices, the census costs more than hashing first can save.
  i64 hash_min_slices = 1 << 17;
  // Hash first if groups seem to have this many slices on average.
  i64 hash_group_size = 4;
  // Without a sort to save, slices up to this long are always hashed. Of longer ones, sorting
  // reads only the start.
  i64 hash_unsorted_bytes = 64;
  // A probe this long means that the table is nearly full.
  i64 hash_probes = 128;
  // Tests clear bits here to force collisions.
  i64 hash_mask = -1;
  // Outputs up to this size are allocated for the worst case, to be written without a wait.
  i64 eager_output_bytes = 32 << 20;
  i64 eager_output_slices = 1 << 18;
  // The most shared memory in which the column gather stages rows; 0 turns it off.
  i64 staging_bytes = 1 << 20;
  // If set, the device address of kTimelineEntries pairs of (Stage, nanoseconds) to fill.
  i64 timeline = 0;

  FGC_INLINE Strategy forced() const { return static_cast<Strategy>(strategy); }

  i64* find(std::string_view name) {
    return find_setting(name, {{"strategy", &strategy},
                               {"blocks", &blocks},
                               {"small_block_slices", &small_block_slices},
                               {"small_block_bytes", &small_block_bytes},
                               {"one_block_slices", &one_block_slices},
                               {"one_block_bytes", &one_block_bytes},
                               {"few_keys", &few_keys},
                               {"few_slice_bytes", &few_slice_bytes},
                               {"bucket_percent", &bucket_percent},
                               {"bucket_capacity", &bucket_capacity},
                               {"guess_min_slices", &guess_min_slices},
                               {"guess_slices", &guess_slices},
                               {"tail_bytes", &tail_bytes},
                               {"bitmap_bits", &bitmap_bits},
                               {"bitmap_bits_per_slice", &bitmap_bits_per_slice},
                               {"hash_min_slices", &hash_min_slices},
                               {"hash_group_size", &hash_group_size},
                               {"hash_unsorted_bytes", &hash_unsorted_bytes},
                               {"hash_probes", &hash_probes},
                               {"hash_mask", &hash_mask},
                               {"eager_output_bytes", &eager_output_bytes},
                               {"eager_output_slices", &eager_output_slices},
                               {"staging_bytes", &staging_bytes},
                               {"timeline", &timeline}});
  }
};

inline constexpr u32 kTimelineEntries = 1024;

// The process's thresholds. Change them only while no call runs.
inline Tuning tuning;

}  // namespace flaggems_cpp::cuda
