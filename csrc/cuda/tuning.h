// The CUDA back end's adjustable thresholds, each with its reason. None of them affects a result.
#pragma once

#include "core/settings.h"

namespace flaggems_cpp::cuda {

inline constexpr StrategyRules kStrategyRules{
    .strategy = 0,
    // A bitmap pays while it stays in L2 (2^27 bits take 32 MiB with their ranks), and while
    // clearing and scanning it costs less than sorting. A smaller L2 lowers the first.
    .bitmap_bits = 27,
    .bitmap_bits_per_slice = 256,
    // With less, the census and the stages of hashing first cost more than it can save.
    .hash_min_slices = 1 << 17,
    .hash_min_bytes = 28 << 20,
    .hash_group_size = 4,
    .hash_slice_bytes = i64{1} << 62,
    // Of longer slices, sorting reads only the start.
    .hash_unsorted_bytes = 64,
    // The table has to stay in L2, which lowers this.
    .hash_table_slots = kMaxU32,
    // Fitting takes two stages, and a round of the cascade at least six. Fewer slices than this
    // are ranked by all pairs.
    .fit_min_slices = 4097,
    // One thread reads a slice to fit it, where the cascade compares long ones with whole warps.
    .fit_length = 1024,
};

struct Tuning : SharedTuning {
  // Up to this many slices, the resident kernel's barriers beat launches and waits for answers.
  i64 resident_slices = 1 << 17;
  // More bytes than this are read faster by kernels of their own.
  i64 resident_bytes = 32 << 20;
  // Up to these sizes, one of its blocks beats a crew and its barriers.
  i64 one_block_slices = 256;
  i64 one_block_bytes = 256 << 10;
  // Up to this size it has a block on each multiprocessor, which keeps barriers cheap. Beyond it,
  // more of them hide the latency of memory.
  i64 thin_crew_bytes = 4 << 20;
  i64 blocks_per_multiprocessor = 2;
  // If positive, the number of its blocks.
  i64 blocks = 0;
  // A look at the roll takes about half a microsecond, and an idle GPU starts all blocks in two.
  i64 roll_patience = 24;
  // The roll call reads scratch that nothing has written. Set this to clear it first, for
  // initcheck.
  i64 clear_roll = 0;
  // A stage may have this much shared memory, if the GPU offers it; see policy.h.
  i64 shared_bytes = 1 << 20;
  // Whether a kernel may start while the one before it ends.
  i64 overlap_launches = 1;

  // Up to this many keys, comparing all pairs beats a partition and its barriers.
  i64 few_keys = 4096;
  // Few slices of up to this length are compared as they are, without a survey and packing.
  i64 few_slice_bytes = 32;

  // Up to this many elements, one block finds those in a window sooner than three launches do.
  i64 window_block_slices = 1 << 14;
  // The most groups that such a block counts in shared memory, if that has room.
  i64 window_slots = 1 << 14;
  // It reads marks while other threads set them. Clear this for racecheck.
  i64 peek_at_marks = 1;
  // Up to this many test elements, comparing with them all beats a hash table.
  i64 few_tests = 128;

  // From this many short integer slices on, the plan is guessed from a sample of guess_slices and
  // checked while packing. That spares the survey, and a wrong guess costs a second packing.
  i64 guess_min_slices = 1024;
  i64 guess_slices = 512;

  // A partition's runs get shorter as its buckets get more, so from these counts on it takes the
  // largest tiles, and then the largest buckets.
  i64 large_tile_keys = 3 << 20;
  i64 large_bucket_keys = 24 << 20;
  // Tests lower these to get many buckets from few keys, and more than either partition has room
  // for.
  i64 bucket_capacity = 1 << 20;
  i64 staged_buckets = 1 << 20;
  // How full buckets are on average. Fuller ones need a larger sample, emptier ones more scratch.
  i64 bucket_percent = 60;
  // A sample is ranked by comparing all pairs up to the first size, and in slabs up to the second.
  // A larger one is itself partitioned first.
  i64 paired_samples = 2048;
  i64 slab_samples = 56 << 10;
  // Tests set this to take a first sample that shows nothing but the first key.
  i64 blind_sample = 0;
  // Up to this many bytes of a slice that its key leaves out are compared while it is ranked. Each
  // four cost a scattered read, where the cascade reads 16 at a time but needs many passes.
  i64 tail_bytes = 24;
  // If this share of a matrix's columns repeat earlier ones, reading all its rows beats comparing
  // them pair by pair. With 0 that is forced.
  i64 equal_columns_percent = 25;

  // index_of cuts slices into parts if they are at least this long, and too few to give every
  // warp one.
  i64 long_slice_bytes = 16 << 10;

  // Whether the resident kernel's outputs are allocated for the worst case, to spare a wait.
  i64 eager_outputs = 1;
  // The most shared memory in which a block stages rows to compare or gather columns; 0 turns
  // that off.
  i64 staging_bytes = 1 << 20;

  // If set, the device address at which the resident kernel records when each stage starts.
  i64 timeline = 0;

  i64* find(std::string_view name) {
    i64* const own = find_setting(name, {FGC_SETTING(resident_slices),
                                         FGC_SETTING(one_block_slices),
                                         FGC_SETTING(one_block_bytes),
                                         FGC_SETTING(thin_crew_bytes),
                                         FGC_SETTING(blocks_per_multiprocessor),
                                         FGC_SETTING(blocks),
                                         FGC_SETTING(roll_patience),
                                         FGC_SETTING(clear_roll),
                                         FGC_SETTING(shared_bytes),
                                         FGC_SETTING(overlap_launches),
                                         FGC_SETTING(few_keys),
                                         FGC_SETTING(few_slice_bytes),
                                         FGC_SETTING(window_block_slices),
                                         FGC_SETTING(window_slots),
                                         FGC_SETTING(peek_at_marks),
                                         FGC_SETTING(few_tests),
                                         FGC_SETTING(guess_min_slices),
                                         FGC_SETTING(guess_slices),
                                         FGC_SETTING(large_tile_keys),
                                         FGC_SETTING(large_bucket_keys),
                                         FGC_SETTING(bucket_capacity),
                                         FGC_SETTING(staged_buckets),
                                         FGC_SETTING(bucket_percent),
                                         FGC_SETTING(paired_samples),
                                         FGC_SETTING(slab_samples),
                                         FGC_SETTING(resident_bytes),
                                         FGC_SETTING(blind_sample),
                                         FGC_SETTING(tail_bytes),
                                         FGC_SETTING(equal_columns_percent),
                                         FGC_SETTING(long_slice_bytes),
                                         FGC_SETTING(eager_outputs),
                                         FGC_SETTING(staging_bytes),
                                         FGC_SETTING(timeline)});
    return own != nullptr ? own : find_shared(name);
  }
};

// The process's thresholds. Change them only while no call runs.
inline constinit Tuning tuning{{kStrategyRules}};

}  // namespace flaggems_cpp::cuda
