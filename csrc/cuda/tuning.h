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
    // Fitting takes three stages and a wait, which is more than the cascade takes for fewer slices.
    .fit_min_slices = 4097,
    // One thread reads a slice to fit it, where the cascade compares long ones with whole warps.
    .fit_length = 1024,
};

struct Tuning : SharedTuning {
  // A stage may have this much shared memory, if the GPU offers it; see policy.h.
  i64 shared_bytes = 1 << 20;

  // Up to this many slices, the small sort's three launches beat a plan and its waits. Less shared
  // memory lowers that.
  i64 small_slices = 1 << 18;
  // Up to this many, one block does all of it sooner.
  i64 one_block_slices = 512;
  // Slices that are too long to be their own keys are compared pair by pair if they have no more
  // elements than this in all.
  i64 all_pairs_elements = 1 << 14;
  // So few long slices are not worth a sample, which would have to be waited for.
  i64 few_slices = 4096;
  // Outputs that are allocated for the worst case spare a wait. They are kept if they have no more
  // than this to spare, or a quarter.
  i64 spare_output_bytes = 1 << 20;

  // Up to this many elements, sorting them is as quick as trying a window.
  i64 window_min_slices = 128;
  // Up to this many elements, one block finds those in a window sooner than three launches do.
  i64 window_block_slices = 1 << 14;
  // The most groups that such a block counts in shared memory, if that has room.
  i64 window_slots = 1 << 14;
  // It reads marks while other threads set them. Clear this for racecheck.
  i64 peek_at_marks = 1;
  // Up to this many test elements, comparing with them all beats a hash table.
  i64 few_tests = 128;
  // From this many on, that table outgrows L2, and a look at whether a bitmap would do is worth it.
  i64 surveyed_tests = 1 << 21;
  // From this many on, it pays to take the table a part at a time.
  i64 binned_tests = 8 << 20;

  // From this many short integer slices on, the plan is guessed from a sample of guess_slices and
  // checked while packing. That spares the survey, and a wrong guess costs a second packing.
  i64 guess_min_slices = 1024;
  i64 guess_slices = 512;

  // From this many slices on, a bitmap gives way to the sort if this share of neighbouring slices
  // use different sectors of it. That holds for keys of more than these bits: where only the values
  // are wanted, and otherwise.
  i64 scattered_min_slices = 1 << 20;
  i64 scattered_percent = 50;
  i64 scattered_mark_bits = 25;
  i64 scattered_tally_bits = 16;
  // A partition's runs get shorter as its buckets get more, so from these counts on it takes the
  // largest tiles, and then the largest buckets.
  i64 large_tile_keys = 3 << 20;
  i64 large_bucket_keys = 5 << 20;
  // Beyond this many, two passes with long runs are faster than one with short ones.
  i64 one_pass_keys = 40 << 20;
  // From this many items on, the radix sort takes larger tiles, whose runs fill more sectors.
  i64 large_radix_items = 5 << 20;
  // Tests lower this to get many buckets from few keys.
  i64 bucket_capacity = 1 << 20;
  // A sample is ranked in slabs up to this size. A larger one is itself partitioned first.
  i64 slab_samples = 96 << 10;
  // Tests set this to make a sort's first sample useless.
  i64 blind_sample = 0;
  // Up to this many of the cascade's nodes, comparing all pairs is quicker than a merge sort.
  i64 few_nodes = 4096;
  // If this share of a matrix's columns repeat earlier ones, reading all its rows beats comparing
  // them pair by pair. With 0 that is forced.
  i64 equal_columns_percent = 25;

  // From this many slices on, a table with far fewer queries is not worth hashing, and they are.
  i64 large_table_slices = 1 << 18;
  // index_of cuts slices into parts if they are at least this long, and too few to give every
  // warp one.
  i64 long_slice_bytes = 16 << 10;

  // The most shared memory in which a block stages rows to compare or gather columns; 0 turns
  // that off.
  i64 staging_bytes = 1 << 20;

  // The most threads of a kernel that works on groups. Tests lower this.
  i64 launch_packs = i64{1} << 31;

  i64* find(std::string_view name) {
    i64* const own = find_setting(name, {FGC_SETTING(shared_bytes),
                                         FGC_SETTING(small_slices),
                                         FGC_SETTING(one_block_slices),
                                         FGC_SETTING(few_slices),
                                         FGC_SETTING(spare_output_bytes),
                                         FGC_SETTING(window_min_slices),
                                         FGC_SETTING(window_block_slices),
                                         FGC_SETTING(window_slots),
                                         FGC_SETTING(peek_at_marks),
                                         FGC_SETTING(few_tests),
                                         FGC_SETTING(guess_min_slices),
                                         FGC_SETTING(guess_slices),
                                         FGC_SETTING(scattered_min_slices),
                                         FGC_SETTING(scattered_percent),
                                         FGC_SETTING(scattered_mark_bits),
                                         FGC_SETTING(scattered_tally_bits),
                                         FGC_SETTING(large_tile_keys),
                                         FGC_SETTING(large_bucket_keys),
                                         FGC_SETTING(bucket_capacity),
                                         FGC_SETTING(one_pass_keys),
                                         FGC_SETTING(slab_samples),
                                         FGC_SETTING(blind_sample),
                                         FGC_SETTING(equal_columns_percent),
                                         FGC_SETTING(long_slice_bytes),
                                         FGC_SETTING(large_table_slices),
                                         FGC_SETTING(staging_bytes),
                                         FGC_SETTING(launch_packs),
                                         FGC_SETTING(all_pairs_elements),
                                         FGC_SETTING(surveyed_tests),
                                         FGC_SETTING(large_radix_items),
                                         FGC_SETTING(few_nodes),
                                         FGC_SETTING(binned_tests)});
    return own != nullptr ? own : find_shared(name);
  }
};

// The process's thresholds. Change them only while no call runs.
inline constinit Tuning tuning{{kStrategyRules}};

}  // namespace flaggems_cpp::cuda
