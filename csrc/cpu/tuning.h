// The CPU back end's thresholds, each with its reason. None of them affects a result.
#pragma once

#include "core/backend.h"

namespace flaggems_cpp::cpu {

struct Tuning {
  // A Strategy to use wherever it can do the job.
  i64 strategy = 0;
  // Waking a thread takes microseconds, so a task gets at least about this many nanoseconds of
  // work.
  i64 task_work = 16384;
  // A bitmap pays while it stays in the last-level cache, and while clearing and scanning it costs
  // less than sorting.
  i64 bitmap_bits = 27;
  i64 bitmap_bits_per_slice = 64;
  // With fewer slices, a census is too large a share of them.
  i64 hash_min_slices = 4096;
  // Hash first if groups seem to have this many slices on average.
  i64 hash_group_size = 3;
  // Hashing reads whole slices, where the cascade reads only as far as they agree.
  i64 hash_slice_bytes = 256;
  // A probe this long means that the table is nearly full.
  i64 hash_probes = 128;
  // Tests clear bits here to force collisions.
  i64 hash_mask = -1;
  // Whether to use AVX2 where the processor has it.
  i64 vectors = 1;

  Strategy forced() const { return static_cast<Strategy>(strategy); }

  i64* find(std::string_view name) {
    return find_setting(name, {{"strategy", &strategy},
                               {"task_work", &task_work},
                               {"bitmap_bits", &bitmap_bits},
                               {"bitmap_bits_per_slice", &bitmap_bits_per_slice},
                               {"hash_min_slices", &hash_min_slices},
                               {"hash_group_size", &hash_group_size},
                               {"hash_slice_bytes", &hash_slice_bytes},
                               {"hash_probes", &hash_probes},
                               {"hash_mask", &hash_mask},
                               {"vectors", &vectors}});
  }
};

// The process's thresholds. Change them only while no call runs.
inline Tuning tuning;

}  // namespace flaggems_cpp::cpu
