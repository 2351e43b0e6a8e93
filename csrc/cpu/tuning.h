// The CPU back end's adjustable thresholds, each with its reason. None of them affects a result.
#pragma once

#include "core/settings.h"

namespace flaggems_cpp::cpu {

inline constexpr StrategyRules kStrategyRules{
    .strategy = 0,
    // A bitmap pays while it stays in the last-level cache, and while clearing and scanning it
    // costs less than sorting.
    .bitmap_bits = 27,
    .bitmap_bits_per_slice = 64,
    // With fewer slices, a census is too large a share of them.
    .hash_min_slices = 4096,
    .hash_min_bytes = 0,
    .hash_group_size = 3,
    // Hashing reads whole slices, where the cascade reads only as far as they agree.
    .hash_slice_bytes = 256,
    .hash_unsorted_bytes = 256,
    // Probes are prefetched, so the table need not fit a cache.
    .hash_table_slots = kMaxU32,
    // With fewer slices, the sample is too small or too large a share of them.
    .fit_min_slices = 4096,
    // Fitting costs by the element, where the cascade skips equal chunks with vectors.
    .fit_length = 48,
};

struct Tuning : SharedTuning {
  // Waking a thread takes microseconds, so a task gets at least about this many nanoseconds of
  // work.
  i64 task_work = 16384;
  // The widest vectors to use where the processor has them: 16, 32 or 64.
  i64 vector_bytes = 64;

  // A table with an entry for each possible element pays while scanning it costs less than sorting,
  // and while it stays in the last-level cache.
  i64 table_entries_per_slice = 4;
  i64 table_entries = 1 << 22;
  // Ranks cost a third of what fitted keys do, for columns of up to this many values, at most 256.
  i64 dictionary_levels = 256;
  // Up to this many test elements, comparing with them all beats a hash table.
  i64 few_tests = 64;

  i64* find(std::string_view name) {
    i64* const own =
        find_setting(name, {FGC_SETTING(task_work), FGC_SETTING(vector_bytes),
                            FGC_SETTING(table_entries_per_slice), FGC_SETTING(table_entries),
                            FGC_SETTING(dictionary_levels), FGC_SETTING(few_tests)});
    return own != nullptr ? own : find_shared(name);
  }
};

// The process's thresholds. Change them only while no call runs.
inline constinit Tuning tuning{{kStrategyRules}};

}  // namespace flaggems_cpp::cpu
