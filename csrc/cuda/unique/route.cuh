// The route of a call: all that its shape and its request decide, before any look at the data.
// What the data decides after that is in keys/plan.cuh and core/strategy.h.
#pragma once

#include "core/backend.h"
#include "cuda/sort/all_pairs.cuh"
#include "cuda/sort/small_keys.cuh"
#include "cuda/tuning.h"

namespace flaggems_cpp::cuda {

enum class Route : u8 {
  kAdjacent,     // Only runs are asked for.
  kLean,         // A merge sort that needs little memory, and then the same.
  kSmallWhole,   // The small sort, of slices that are their own keys.
  kAllPairs,     // The same, with keys that come from comparing a few slices with each other.
  kSmallPrefix,  // The small sort by the slices' leading bytes, and the cascade for the rest.
  kPlanned,      // Hashing first, or keys by a plan.
};

// Whether the small sort can write all of a request's outputs. It cannot list members in the order
// of appearance, and is slow at much padding.
inline bool writes_directly(const SliceView& view, const Request& request) {
  return (request.sorted || request.order == nullptr) &&
         request.size <= 2 * i64{view.count} + 4 * kMostThreads;
}

inline Route choose_route(const Tuning& limits, const SliceView& view, const Request& request,
                          bool memory_short) {
  if (request.consecutive) {
    return Route::kAdjacent;
  }
  if (needs_lean(limits, view, memory_short)) {
    return Route::kLean;
  }
  if (limits.forced() != Strategy::kAuto || view.count > limits.small_slices) {
    return Route::kPlanned;
  }
  if (view.slice_bytes() <= SmallKeys::kMostBytes) {
    return Route::kSmallWhole;
  }
  // Packing pays for a few slices only where it may complete their keys, or where elements are
  // wide.
  const bool packs_well = view.length <= kPlanColumns / 2 || view.codec.width > 4;
  if (packs_well && view.count <= kMostPairedSlices && view.length <= kMostPairedColumns &&
      view.count * view.length <= limits.all_pairs_elements && writes_directly(view, request)) {
    return Route::kAllPairs;
  }
  return view.count <= limits.few_slices && !packs_well ? Route::kSmallPrefix : Route::kPlanned;
}

}  // namespace flaggems_cpp::cuda
