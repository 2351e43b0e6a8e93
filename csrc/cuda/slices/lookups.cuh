// Looks slices up among others, in a table that lasts for one call.
#pragma once

#include "core/backend.h"
#include "cuda/slices/set_stages.cuh"

namespace flaggems_cpp::cuda {

// These are defined in ops/lookup.cu.
void enter(Launcher& run, const SliceSet& set);
void find(Launcher& run, const SliceSet& set, const SliceView& queries,
          const SearchOutputs& outputs);
void look_up(Launcher& run, Context& context, const SliceView& queries, const SliceView& table,
             bool equal_nan, const SearchOutputs& outputs);

// True if a table is so much larger than its queries that they are hashed in its place.
inline bool hashes_queries(u32 queries, u32 table) {
  return table >= tuning.large_table_slices && queries <= table / 8;
}

// A warp searches for as long as its unluckiest query, so many are worth an emptier table, as long
// as that stays in L2.
inline SlotFormat format_for_lookups(const Device& device, u32 slices, u32 queries) {
  const u64 roomy = min<u64>(8 * u64{slices}, min(queries, device.l2_bytes / 16));
  return {slices, max(SlotFormat::slots_for_all(slices), SlotFormat::rounded(roomy))};
}

}  // namespace flaggems_cpp::cuda
