// The scratch of the unique family: what each buffer means, how long it is, and when it is alive.
#pragma once

#include "core/key_model.h"
#include "cuda/keys/survey.cuh"
#include "cuda/outputs/groups.cuh"
#include "cuda/primitives/scan.cuh"
#include "cuda/primitives/steps.cuh"
#include "cuda/slices/census.cuh"
#include "cuda/sort/label_sort.cuh"
#include "cuda/sort/sample_sort.cuh"
#include "cuda/unique/tie_tree.cuh"

namespace flaggems_cpp::cuda {

// A call is in one phase at a time.
namespace phase {

inline constexpr Phases kSort = 1 << 0;     // Keys go to buckets.
inline constexpr Phases kRank = 1 << 1;     // They are ranked there.
inline constexpr Phases kGroups = 1 << 2;   // Groups leave their buckets.
inline constexpr Phases kCascade = 1 << 3;  // Ties are split.
inline constexpr Phases kBitmap = 1 << 4;   // Keys are marked, numbered and tallied.
inline constexpr Phases kAppear = 1 << 5;   // Groups are put in order of first appearance.
inline constexpr Phases kMembers = 1 << 6;  // Their members are listed.
inline constexpr Phases kHash = 1 << 7;     // The hash table is filled or read.

// While hashing first sorts one slice of each group, the phases are these, shifted by their number.
inline constexpr int kCount = 8;
inline constexpr Phases kOuter = (1 << kCount) - 1;
inline constexpr Phases kNested = kOuter << kCount;

}  // namespace phase

using JobArena = Arena<2 * phase::kCount>;

// Words that are zero when a call starts.
struct Signals {
  SortSignals sort;
  u32 nan;
  u32 table_full;
  u32 fitted_bits;
  u32 equal_pairs;  // In a sample of columns.
  SharedRanges ranges;

  // What a stage found, for those that are launched without waiting for its answer.
  u32 groups;
  u32 settled;     // Slices with equal keys are equal.
  u32 overflowed;  // The sort failed, so all slices are one tie.
  u32 form;        // A Groups::Form.
  u32 to_list;     // The groups have yet to move from their buckets into lists.

  // Hashing first may run a cascade of its own before the call's.
  CascadeSignals cascade[2];
};

// Buffers that are small, and alive throughout.
struct CommonScratch {
  Span<Signals> signals;
  Span<StoredPlan> plan;
  Span<u64> answers;       // For a call that never waits.
  Span<Level> levels;      // Of the columns' models,
  Span<u32> level_counts;  // and how many each has.
  Span<u32> sums;          // For scans.
  Span<u32> census;        // Its table.

  void lay_out(JobArena& arena, u32 slices, u32 models) {
    arena.place(signals, "signals", 1, kAlways);
    arena.place(plan, "plan", 1, kAlways);
    arena.place(answers, "answers", kAnswerWords, kAlways);
    arena.place(levels, "levels", u64{models} * ModelShape::kModelLevels, kAlways);
    arena.place(level_counts, "level_counts", models, kAlways);
    arena.place(sums, "sums", kScanSums, kAlways);
    arena.place(census, "census", Census::words_for(slices), kAlways);
  }
};

// What decides the size and the lifetimes of a Scratch.
struct ScratchShape {
  u32 slices;
  i64 small_slices;     // Up to this many go to the small sort, which brings its own buffers.
  int bitmap_bits;      // Of the widest key, or -1.
  int phase_shift;      // Turns the phases into nested ones.
  Phases other_phases;  // Those in which the labels have to survive too.
  SortSizes sort;
  u32 tail_words = 0;  // Of a slice, if its tail may move with its key.
  bool members = false;
};

// The buffers for grouping some slices.
struct Scratch {
  // Per slice: a word of the sort's record, or its key, slot or link while a strategy runs, and in
  // the end its group.
  Span<u32> label;
  // Per slice: it equals all that share its key. For the adjacent diff: it starts a run.
  Span<u8> flag;
  Span<u64> keys;        // Those that are not packed on the way into their buckets.
  Span<u64> small_keys;  // Those by a plan for the small sort.
  SortScratch sort;
  LabelScratch radix;
  Span<uint2> bitmap;  // Of keys.
  Span<uint2> marks;   // Of first slices.
  TieArrays ties;

  // Per group.
  Span<u32> first;
  Span<u32> size;
  Span<u32> group_keys;
  Span<u32> start;  // Its position among the sorted slices.
  Span<u32> offsets;
  Span<u32> renumbered;  // Its number in order of appearance,
  Span<u32> new_size;    // and the sizes in that order.

  // A buffer lies above the earlier ones that are alive with it, so the order matters: with this
  // one no phase takes more than 47.8 bytes a slice. then() places buffers that are to lie low.
  template <class Then>
  void lay_out(JobArena& arena, const ScratchShape& shape, Then then) {
    using namespace phase;  // NOLINT(google-build-using-namespace)
    const auto place = [&](auto& span, const char* name, u64 length, Phases lifetime) {
      arena.place(span, name, length, lifetime << shape.phase_shift);
    };
    constexpr Phases kListed = kGroups | kCascade | kBitmap | kAppear | kMembers | kHash;
    constexpr Phases kKeys = kSort | kRank;
    constexpr Phases kBuckets = kSort | kRank | kGroups;
    const u32 n = shape.slices;
    const SortSizes& sizes = sort.sizes = shape.sort;
    const u32 slots = sizes.slots;
    arena.place(label, "label", n, kOuter << shape.phase_shift | shape.other_phases);
    place(first, "first", n, kListed);
    place(size, "size", n, kListed);
    then();
    place(keys, "keys", shape.tail_words != 0 ? max(n, slots) : n, kKeys);
    // The small sort lists members before it is known whether the cascade lets its groups stand.
    place(offsets, "offsets", n + 1, kGroups | kMembers | (slots == 0 ? kCascade : 0));
    place(sort.slots.low, "slots.low", slots, kBuckets);
    place(sort.slots.high, "slots.high", slots, kBuckets);
    place(sort.slots.tag, "slots.tag", slots, kBuckets);
    place(sort.bins.low, "bins.low", sizes.bin_slots, kBuckets);
    place(ties.table, "ties.table", TieArrays::slots_for(n), kCascade);
    place(ties.descendants, "ties.descendants", n, kCascade);
    place(ties.open, "ties.open", n, kCascade);
    place(ties.keys, "ties.keys", n, kCascade);
    place(ties.wide, "ties.wide", n, kCascade);
    place(ties.nodes, "ties.nodes", n, kCascade);
    place(new_size, "new_size", n, kAppear | kMembers);
    place(group_keys, "group_keys", n, kBitmap | kMembers);
    place(renumbered, "renumbered", n, kAppear);
    place(sort.shifts, "shifts", sizes.shifts, kBuckets);
    place(sort.bins.high, "bins.high", sizes.bin_slots, kSort);
    place(sort.bins.tag, "bins.tag", sizes.bin_slots, kSort);
    place(sort.slots.rank, "slots.rank", slots, kRank | kGroups);
    place(sort.slots.size, "slots.size", slots, kRank | kGroups);
    place(flag, "flag", n, kBuckets | kCascade);
    radix.place(arena, shape.members && slots != 0 ? n : 0, kMembers << shape.phase_shift);
    place(small_keys, "small_keys", min<i64>(n, shape.small_slices), kSort | kGroups);
    place(bitmap, "bitmap",
          shape.bitmap_bits < 0 ? 0 : Bitmap::words_for(u64{1} << shape.bitmap_bits), kBitmap);
    place(marks, "marks", Bitmap::words_for(n), kGroups | kAppear | kHash);
    // Tails move only with keys that are not stored.
    if (keys && slots != 0 && shape.tail_words != 0) {
      sort.slots.tail = {keys.as<u32>(), keys.as<u32>().from(slots).only_if(shape.tail_words > 1)};
      // These reach on over the slots' low and high words.
      Bounds bounds = keys.bounds();
      bounds.length = slots;
      sort.slots.whole = {reinterpret_cast<Chunk*>(keys.data()), bounds};
    }
  }

  // Only what the adjacent diff and the steps after it need for a request. The flags are left out,
  // so that they can be freed before the outputs are allocated.
  void lay_out_adjacent(JobArena& arena, u32 n, const Request& request) {
    const bool members = request.order != nullptr;
    const u32 unsorted = request.sorted ? 0 : n;
    arena.place(first, "first", n, kAlways);
    arena.place(offsets, "offsets", request.counts || members || !request.sorted ? n + 1 : 0,
                kAlways);
    arena.place(label, "label", unsorted, kAlways);
    arena.place(new_size, "new_size", unsorted, kAlways);
    arena.place(renumbered, "renumbered", unsorted, phase::kAppear);
    arena.place(marks, "marks", Bitmap::words_for(unsorted), phase::kAppear);
    arena.place(start, "start", members ? unsorted : 0, phase::kMembers);
  }
};

// What hashing first needs besides.
struct HashScratch {
  Span<u32> table;
  Span<u32> representatives;  // One slice of each group,
  Span<u32> slot_of;          // and its slot.
  Scratch nested;             // For sorting those.
};

}  // namespace flaggems_cpp::cuda
