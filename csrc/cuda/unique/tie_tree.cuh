// The memory of the cascade; tie_rounds.cuh says how it works.
#pragma once

#include "cuda/primitives/outcome.h"
#include "cuda/primitives/steps.cuh"
#include "cuda/runtime/span.h"

namespace flaggems_cpp::cuda {

// One step of the cascade's kernel.
struct CascadeStep {
  enum class Kind : u8 {
    kReset,      // Readies the first comparison, if that cuts slices into parts.
    kCompare,    // Compares the open slices with their pivots.
    kPlant,      // Readies the tree, once some slice has differed, and measures runs.
    kSplit,      // Retires the slices that were equal, and finds the others new pivots.
    kFindNans,   // Looks for NaNs in the pivots that have copies.
    kSplitNans,  // Makes each such copy a node.
    kSort,       // Counts descendants, and sorts tiles of nodes.
    kMerge,      // Merges pairs of sorted runs.
    kAddUp,      // The two stages of a scan
    kNumber,     // over the sizes of the subtrees.
    kRank,       // Gives each node its group.
    kTally,      // Labels and counts the slices.
    kEnd,
  };

  Kind kind;
  u32 round;  // From 0; for the steps after the sort, the merges that are done.
  u32 count;  // Of open slices; from the sort on, of nodes that are not roots.
  u32 tasks = 0;

  FGC_DEVICE bool ended() const { return kind == Kind::kEnd; }
};

// Words that are zero when a call starts.
struct CascadeSignals {
  StepQueue<CascadeStep> queue;
  alignas(128) u32 differs;  // Some slice differs from the first of its group.
  u32 opened;                // The lengths of the next round's list,
  u32 nodes;                 // and of that of the nodes.
  Recount result;
};

// Each has an entry per slice. Once the rounds are over, the cascade has other uses for them.
struct TieArrays {
  Span<u32> table;  // Of pivots, by their keys. It has slots_for() entries.
  Span<u32> descendants;
  Span<u64> keys;
  Span<u64> wide;  // Two arrays of words: the differences, and a list of open slices.
  Span<u32> open;  // The other such list.
  Span<u32> nodes;

  // A step of a few slices lasts as long as its longest probe, so those get a far emptier table.
  static FGC_INLINE u32 slots_for(u32 slices) {
    return slices + slices / 4 + 3 * min(slices, 1U << 17) + 1;
  }
};

}  // namespace flaggems_cpp::cuda
