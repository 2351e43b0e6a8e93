// Finds a threshold by its name, for tests and benchmarks to override.
#pragma once

#include <initializer_list>
#include <string_view>
#include <utility>

#include "core/strategy.h"

// An entry in the list that find_setting() takes.
#define FGC_SETTING(field) {#field, &(field)}

namespace flaggems_cpp {

using Setting = std::pair<std::string_view, i64*>;

// Null if there is none.
inline i64* find_setting(std::string_view name, std::initializer_list<Setting> settings) {
  for (const auto& [known, setting] : settings) {
    if (known == name) {
      return setting;
    }
  }
  return nullptr;
}

// The part of a back end's tuning that both have.
struct SharedTuning : StrategyRules {
  // A probe this long means that the table is nearly full.
  i64 hash_probes = 128;
  // Tests clear bits here to force collisions.
  i64 hash_mask = -1;
  // The sample for a column's model: a power of two, and at most ModelShape::kMostSamples.
  i64 fit_samples = 2048;
  // Fitted keys cover at most this many columns. By then all but the dullest slices have run out.
  i64 fit_columns = 1024;

  i64* find_shared(std::string_view name) {
    return find_setting(
        name, {FGC_SETTING(strategy), FGC_SETTING(bitmap_bits), FGC_SETTING(bitmap_bits_per_slice),
               FGC_SETTING(hash_min_slices), FGC_SETTING(hash_min_bytes),
               FGC_SETTING(hash_group_size), FGC_SETTING(hash_slice_bytes),
               FGC_SETTING(hash_unsorted_bytes), FGC_SETTING(hash_table_slots),
               FGC_SETTING(hash_probes), FGC_SETTING(hash_mask), FGC_SETTING(fit_min_slices),
               FGC_SETTING(fit_length), FGC_SETTING(fit_samples), FGC_SETTING(fit_columns)});
  }
};

}  // namespace flaggems_cpp
