// The scratch of the unique family: what each buffer means, how long it is, and when it is alive.
#pragma once

#include "core/key_model.h"
#include "cuda/keys/survey.cuh"
#include "cuda/outputs/groups.cuh"
#include "cuda/primitives/bitmap.cuh"
#include "cuda/primitives/scan.cuh"
#include "cuda/rank/all_pairs.cuh"
#include "cuda/rank/sample_sort.cuh"
#include "cuda/runtime/arena.h"
#include "cuda/runtime/crew.cuh"
#include "cuda/slices/census.cuh"

namespace flaggems_cpp::cuda {

// A call is in one phase at a time.
namespace phase {

inline constexpr Phases kSort = 1 << 0;     // Keys go to buckets and are ranked.
inline constexpr Phases kGroups = 1 << 1;   // Groups leave their buckets.
inline constexpr Phases kOpen = 1 << 2;     // Slices are compared with the first of their group.
inline constexpr Phases kRekey = 1 << 3;    // A cascade round: comparing and making keys,
inline constexpr Phases kRerank = 1 << 4;   // ranking those,
inline constexpr Phases kReopen = 1 << 5;   // and listing the ties that remain.
inline constexpr Phases kBitmap = 1 << 6;   // Keys are marked, numbered and tallied.
inline constexpr Phases kAppear = 1 << 7;   // Groups are put in order of first appearance.
inline constexpr Phases kMembers = 1 << 8;  // Their members are listed.
inline constexpr Phases kHash = 1 << 9;     // The hash table is filled or read.

// While hashing first sorts one slice of each group, the phases are these, shifted by their number.
inline constexpr int kCount = 10;
inline constexpr Phases kOuter = (1 << kCount) - 1;
inline constexpr Phases kNested = kOuter << kCount;

}  // namespace phase

using JobArena = Arena<2 * phase::kCount>;

// Words that are zero when a call starts.
struct Signals {
  SortSignals sort;
  u32 nan;
  u32 table_full;
  u32 ties_differ;  // Some slice differs from the first with its key.
  u32 ranked;       // The lengths of the cascade's lists.
  u32 open;
  u32 fitted_bits;
  u32 equal_pairs;  // In a sample of columns.
  SharedRanges ranges;
  alignas(128) u32 arrivals;  // At the resident kernel's barriers.
};

// Buffers that are small, and alive throughout.
struct CommonScratch {
  Span<Signals> signals;
  Span<KeyPlan> plan;
  Span<GroupTable> table;  // The resident kernel leaves it for the one that writes the outputs.
  Span<Level> levels;      // Of the columns' models,
  Span<u32> level_counts;  // and how many each has.
  Span<u32> sums;          // For scans.
  Span<u32> census;        // Its table.
  Span<u32> positions;     // Of few keys.
  Span<u64> present;       // For the roll call.
  Span<u64> place;
  Span<u64> relay;

  void lay_out(JobArena& arena, u32 slices) {
    arena.place(signals, "signals", 1, kAlways);
    arena.place(plan, "plan", 1, kAlways);
    arena.place(levels, "levels", ModelShape::kMostLevels, kAlways);
    arena.place(level_counts, "level_counts", ModelShape::kMostModels, kAlways);
    arena.place(table, "table", 1, kAlways);
    arena.place(relay, "relay", u64{2} * kAnswerWords, kAlways);
    arena.place(sums, "sums", kScanSums, kAlways);
    arena.place(census, "census", Census::words_for(slices), kAlways);
    arena.place(positions, "positions", min(slices, kMostFewKeys), kAlways);
    arena.place(present, "present", kMaxBlocks, kAlways);
    arena.place(place, "place", kMaxBlocks, kAlways);
  }
};

// The buffers for grouping some slices.
struct Scratch {
  // Per slice: its place, key, slot or link while a strategy runs, and in the end its group.
  Span<u32> label;
  Span<u8> flag;   // Per slice: it needs no comparing, or starts a run. Per group: it holds a NaN.
  Span<u64> keys;  // Those that are not packed on the way into their buckets.
  SortScratch sort;
  Span<uint2> bitmap;  // Of keys.
  Span<uint2> marks;   // Of first slices.

  // Per group.
  Span<u32> first;
  Span<u32> size;
  Span<u32> group_keys;
  Span<u32> start;  // Its position among the sorted slices.
  Span<u32> offsets;
  Span<u32> renumbered;  // Its number in order of appearance,
  Span<u32> new_size;    // and the sizes in that order.

  // The cascade's. Per open slice: its number, its pivot, the chunks that its tie shares, and the
  // first in which it differs from the pivot.
  Span<u32> open;
  Span<u32> pivot;
  Span<u32> depth;
  Span<u32> difference;
  // Per slice to be ranked: its number and its rank.
  Span<u32> ranked;
  Span<u32> rank;
  Span<u32> least_rank;  // Per label: the smallest rank in the tie.
  Span<u32> pivot_tag;   // Per rank: a random member.

  // A buffer lies above the earlier ones that it meets, so the order matters: with this one no
  // phase takes more than 46 bytes a slice. `shift` turns the phases into nested ones, and `also`
  // keeps the labels alive in others. then() lays out what must lie low beside the groups.
  template <class Then>
  void lay_out(JobArena& arena, u32 n, u32 percent, int bitmap_bits, int shift, Phases also,
               Then then) {
    using namespace phase;  // NOLINT(google-build-using-namespace)
    const auto place = [&](auto& span, const char* name, u64 length, Phases lifetime) {
      arena.place(span, name, length, lifetime << shift);
    };
    constexpr Phases kListed = kGroups | kOpen | kBitmap | kAppear | kMembers | kHash;
    constexpr Phases kRound = kRekey | kRerank | kReopen;
    constexpr Phases kBuckets = kSort | kGroups | kRerank | kMembers;
    const u32 slots = BucketShape::slots_for(n, percent);
    sort.slot_count = slots;
    arena.place(label, "label", n, kOuter << shift | also);
    place(first, "first", n, kListed);
    place(size, "size", n, kListed);
    then();
    place(keys, "keys", n, kSort | kRound);
    place(sort.slots.tag, "slots.tag", slots, kSort | kGroups);
    place(sort.slots.size, "slots.size", slots, kSort | kGroups);
    place(flag, "flag", n + 3, kSort | kGroups | kOpen);
    place(ranked, "ranked", n, kRound);
    place(least_rank, "least_rank", n, kRound);
    place(pivot_tag, "pivot_tag", n, kRound);
    place(rank, "rank", n, kRerank | kReopen);
    place(group_keys, "group_keys", n, kBitmap);
    place(new_size, "new_size", n, kAppear | kMembers);
    place(renumbered, "renumbered", n, kAppear);
    place(offsets, "offsets", n + 1, kGroups | kMembers | kOpen);
    place(sort.slots.low, "slots.low", slots, kBuckets);
    place(sort.slots.high, "slots.high", slots, kBuckets);
    place(sort.slots.rank, "slots.rank", slots, kBuckets);
    place(open, "open", n, kOpen | kRekey | kReopen);
    place(pivot, "pivot", n, kOpen | kRekey | kReopen);
    place(difference, "difference", n, kOpen | kRekey | kReopen);
    place(depth, "depth", n, kRekey | kReopen);
    place(start, "start", n + 1, kOpen);
    place(bitmap, "bitmap", Bitmap::words_for(max<u64>(n, u64{1} << max(bitmap_bits, 0))), kBitmap);
    place(marks, "marks", Bitmap::words_for(n), kGroups | kAppear | kHash);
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
