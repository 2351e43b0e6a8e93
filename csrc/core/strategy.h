// The strategies, and the choice among them. Both back ends choose by these pure functions, each
// with thresholds of its own.
#pragma once

#include "core/cascade_key.h"
#include "core/key_plan.h"
#include "core/row_hash.h"

namespace flaggems_cpp {

enum class Strategy : u8 {
  kAuto,
  kBitmap,
  kPacked,
  kCascade,
  kHash,
  kAdjacent,
  kLean,
  kAllPairs,
  kSmallSort,
};

// The names of the profiler ranges. kAuto stands for a choice that only the device sees.
inline constexpr const char* kStrategyNames[] = {
    "flaggems_cpp::device_steered", "flaggems_cpp::bitmap",    "flaggems_cpp::packed",
    "flaggems_cpp::cascade",        "flaggems_cpp::hash",      "flaggems_cpp::adjacent",
    "flaggems_cpp::lean",           "flaggems_cpp::all_pairs", "flaggems_cpp::small_sort"};

// The thresholds of the choice. Each back end's tuning.h gives their values and the reasons.
struct StrategyRules {
  i64 strategy;               // A Strategy to use wherever it can do the job.
  i64 bitmap_bits;            // The widest key for the bitmap,
  i64 bitmap_bits_per_slice;  // and about the most bits that it may have for each slice.
  i64 hash_min_slices;        // The fewest slices for which a census pays,
  i64 hash_min_bytes;         // and the fewest bytes in all.
  i64 hash_group_size;        // The smallest mean group for which hashing first pays.
  i64 hash_slice_bytes;       // The longest slices to hash.
  i64 hash_unsorted_bytes;    // Up to this length, unsorted slices are hashed without a census.
  i64 hash_table_slots;       // The largest table that is still fast.
  i64 fit_min_slices;  // The fewest slices for which fitted keys pay. With 0 they are forced.
  i64 fit_length;      // The longest slices to fit keys to.

  FGC_INLINE Strategy forced() const { return static_cast<Strategy>(strategy); }
};

// True if the slices have to be merge-sorted as they are.
FGC_INLINE bool needs_lean(const StrategyRules& rules, const SliceView& view, bool memory_short) {
  return memory_short || rules.forced() == Strategy::kLean || !CascadeKey::fits(view);
}

// The most bits that a key may have for the bitmap, or -1 if that is ruled out.
FGC_INLINE int widest_bitmap(const StrategyRules& rules, u32 slices) {
  const int widest = static_cast<int>(rules.bitmap_bits);
  if (rules.forced() == Strategy::kAuto) {
    return min(widest, bit_length(slices * rules.bitmap_bits_per_slice));
  }
  return rules.forced() == Strategy::kBitmap ? widest : -1;
}

// How to group in sorted order by a plan.
FGC_INLINE Strategy sorting_strategy(const StrategyRules& rules, const PlanShape& plan,
                                     u32 slices) {
  if (!plan.complete) {
    return Strategy::kCascade;
  }
  return plan.bits <= widest_bitmap(rules, slices) ? Strategy::kBitmap : Strategy::kPacked;
}

// False where the shape alone rules out fitted keys.
FGC_INLINE bool may_fit(const StrategyRules& rules, const SliceView& view, u32 slices) {
  return slices >= rules.fit_min_slices && view.length <= rules.fit_length &&
         rules.forced() != Strategy::kCascade;
}

// Where may_fit(), a sketch whose keys clash among this many of a TieProbe's slices calls for
// fitted keys.
inline constexpr u32 kFewestClashes = 3;

// So does a plan that falls far short of its sketch, which means that a few outliers spoil it.
FGC_INLINE bool spoilt(const PlanShape& plan, const PlanShape& sketch) {
  return !plan.complete && sketch.exact > 0 && 2 * plan.exact <= sketch.exact;
}

FGC_INLINE bool census_pays(const StrategyRules& rules, const SliceView& view) {
  return view.count >= rules.hash_min_slices &&
         view.slice_bytes() >= static_cast<u32>(rules.hash_min_bytes) / view.count;
}

// False where the shape alone rules out hashing first, so that nothing needs to be sampled for it.
// A slice of one word is its own key.
FGC_INLINE bool may_hash(const StrategyRules& rules, const SliceView& view, bool sorted) {
  if (rules.forced() != Strategy::kAuto) {
    return rules.forced() == Strategy::kHash;
  }
  const bool is_short = view.slice_bytes() <= rules.hash_unsorted_bytes;
  return view.slice_bytes() > 8 && view.slice_bytes() <= rules.hash_slice_bytes &&
         (is_short || view.dense()) && (census_pays(rules, view) || (!sorted && is_short));
}

// If the groups are to be sorted, their first slices need scratch of their own beside the table.
FGC_INLINE u32 most_sorted_slots(u32 slices) {
  return slices / 2 + 1;
}

// No choice of hash_slots() is larger.
FGC_INLINE u32 most_hash_slots(const StrategyRules& rules, u32 slices, bool sorted) {
  const u32 most = sorted ? most_sorted_slots(slices) : SlotFormat::slots_for_all(slices);
  return rules.forced() == Strategy::kHash
             ? most
             : static_cast<u32>(min<i64>(most, rules.hash_table_slots));
}

// Where may_hash(): the slots to hash the slices into, or 0 if sorting promises better. It calls
// take_census() only if the sketched plan does not decide.
FGC_ANY_CALLEE
template <class TakeCensus>
FGC_INLINE u32 hash_slots(const StrategyRules& rules, const SliceView& view, bool sorted,
                          const PlanShape& sketch, TakeCensus take_census) {
  const u32 all = SlotFormat::slots_for_all(view.count);
  if (rules.forced() == Strategy::kHash) {
    return most_hash_slots(rules, view.count, sorted);
  }
  // Complete keys need no comparison, which makes them faster unless there is much to pack.
  if (sketch.complete && (view.length <= 2 * kFewColumns ||
                          sorting_strategy(rules, sketch, view.count) == Strategy::kBitmap)) {
    return 0;
  }
  if (!sorted && view.slice_bytes() <= rules.hash_unsorted_bytes && all <= rules.hash_table_slots) {
    return all;
  }
  if (!census_pays(rules, view)) {
    return 0;
  }
  const SampleCensus census = take_census();
  const u64 likely = census.likely_groups();
  const u64 room = rules.hash_table_slots;
  if (likely * rules.hash_group_size > view.count || 4 * likely > room) {
    return 0;
  }
  const u64 most = min<u64>(most_sorted_slots(view.count), room);
  return static_cast<u32>(min(2 * census.most_groups(view.count) + 64, most));
}

}  // namespace flaggems_cpp
