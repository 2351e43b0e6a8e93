// What the grouping kernel is given and what it leaves behind: the job, its scratch, the groups.
#pragma once

#include "core/key_plan.h"
#include "cuda/backend.h"
#include "cuda/tuning.h"

namespace flaggems_cpp::cuda {

// The grouping, less the group number of each slice.
struct Groups {
  u32 count;
  Strategy strategy;
  const u32* first;    // Null if nothing needs it.
  const u32* size;     // Null if there are offsets instead.
  const u32* offsets;  // count + 1 entries, or null.
  const u64* key;      // If set, the values can be decoded from these by the control's plan.

  FGC_INLINE u32 size_of(u32 group) const {
    return size != nullptr ? size[group] : offsets[group + 1] - offsets[group];
  }
};

// Scratch of a fixed size.
struct Control {
  Groups groups;
  KeyPlan plan;

  u32 ties_differ;  // Some slice differs from the first with its key.
  u32 ties_left;    // See RankTask::tails.
  u32 table_full;
  u32 ranked;  // Lengths of lists under construction.
  u32 open;
  u32 nan_seen[kMaxBlocks];
  u32 misfit[kMaxBlocks];  // Some slice lies outside a guessed plan.
  u32 block_sums[kMaxBlocks];
  ColumnRange ranges[kPlanColumns][kMaxBlocks];
  u32 census[kCensusSlices];

  u32 next_bucket;
  u32 bucket_start[kMaxBuckets];
  u32 bucket_groups[kMaxBuckets];
  u32 uniform_tag[kMaxBuckets];  // The smallest tag in a bucket of one key; kNone between rankings.
  alignas(16) u32 shortcut[kShortcutsPerThread * kLargeBlockThreads];
  u64 splitter[kMaxBuckets];
  u64 slab_end[kMaxBlocks];
};

// Hands out aligned arrays from a block of memory, or from null to measure them.
class Arena {
 public:
  FGC_INLINE explicit Arena(void* base) : at_(reinterpret_cast<std::uintptr_t>(base)) {}

  template <class T>
  FGC_INLINE T* take(u64 count) {
    constexpr u64 kAlignment = 128;
    T* taken = reinterpret_cast<T*>(at_);  // NOLINT(performance-no-int-to-ptr)
    at_ += ceil_div<u64>(count * sizeof(T), kAlignment) * kAlignment;
    return taken;
  }

  FGC_INLINE u64 position() const { return at_; }

 private:
  std::uintptr_t at_;
};

// Scratch arrays with an entry per slice, 46 bytes in all. They are named for their use while keys
// are ranked; other stages borrow the idle ones and say so.
struct Lanes {
  u32* label;  // The grouping: a group per slice, and each group's first slice and size.
  u32* first;
  u32* size;
  u64* moved_key;  // Keys, in bucket order within tiles; afterwards the key of each group.
  u32* result;     // Their tags, then their ranks within the bucket.
  u32* place;      // Where each key went.
  u32* bucket_first;
  u32* bucket_size;
  u64* key;
  u16* bucket;  // Where the buckets start in each tile; runs on by up to kMaxBuckets entries.

  // The arrays are adjacent and in this order, so that a stage can borrow a run of them.
  static FGC_INLINE Lanes carve(Arena& arena, u32 slices) {
    return {arena.take<u32>(slices), arena.take<u32>(slices),     arena.take<u32>(slices),
            arena.take<u64>(slices), arena.take<u32>(slices + 1), arena.take<u32>(slices),
            arena.take<u32>(slices), arena.take<u32>(slices),     arena.take<u64>(slices),
            arena.take<u16>(slices)};
  }
};

struct Job {
  SliceView view;
  Request request;
  Tuning tuning;
  Control* control;
  Lanes lanes;
  u64* sample;      // Room for the sample from which splitters are chosen.
  int bitmap_bits;  // The widest key whose bitmap pays, and fits from lanes.place on.
  u32 table_slots;  // The most slots that stay in L2.
  u32 few_keys;     // Up to this many are ranked by comparing all pairs.
  u32 buckets;      // The most that a ranking uses.
  bool adjacent;    // Equal slices are adjacent in the view.
  u64* mailbox;

  // The keys that a block ranks at once.
  FGC_INLINE u32 capacity() const { return static_cast<u32>(tuning.bucket_capacity); }

  // True if groups found with all NaNs as one value may have to be split.
  FGC_INLINE bool may_split() const {
    return view.codec.kind == Kind::kFloat && !request.equal_nan && !adjacent;
  }
};

// The kernel's report: the strategy above the number of groups, which is never zero.
FGC_INLINE u64 report_word(Strategy strategy, u32 groups) {
  return static_cast<u64>(strategy) << 32 | groups;
}

// The buckets of a partition, and the sample from which their splitters come.
struct Sampling {
  u32 buckets;
  int shift;  // Each bucket has 2^shift samples.

  FGC_INLINE u32 samples() const { return buckets << shift; }

  // Enough buckets to fill `percent` of the capacity, in whole waves of blocks.
  static FGC_INLINE u32 bucket_count(const Tuning& tuning, u32 keys, u32 blocks, u32 percent) {
    constexpr u32 kSmallestBucket = 128;
    const u32 wanted = ceil_div(keys, static_cast<u32>(tuning.bucket_capacity) * percent / 100);
    const u32 whole_waves = ceil_div(wanted, blocks) * blocks;
    return greater(lesser(whole_waves, greater(wanted, keys / kSmallestBucket)), 2U);
  }

  // More samples even the buckets out, so that they can be fuller and the last wave ends together.
  static FGC_INLINE Sampling of(const Tuning& tuning, u32 keys, u32 blocks, u32 most_buckets) {
    const u32 percent = static_cast<u32>(tuning.bucket_percent);
    const u32 plain = lesser(bucket_count(tuning, keys, blocks, percent), most_buckets);
    if (plain <= blocks) {
      return {plain, keys > plain * static_cast<u32>(tuning.bucket_capacity) / 3 ? 4 : 3};
    }
    FGC_NO_UNROLL
    for (int extra = 2; extra > 0; --extra) {
      const Sampling finer{bucket_count(tuning, keys, blocks, percent + 3 * extra * extra),
                           4 + extra};
      if (finer.buckets <= plain && finer.samples() <= kAffordableSamples) {
        return finer;
      }
    }
    return {plain, 4};
  }

  // The most samples that any choice of up to `buckets` buckets takes.
  static FGC_INLINE u32 most_samples(u32 buckets) {
    return bounded(u32{kAffordableSamples}, buckets << 4, buckets << 6);
  }
};

// Both return false if the grid is too large.
bool launch_large_blocks(const Device& device, u32 blocks, const Job& job);
bool launch_small_blocks(const Device& device, u32 blocks, const Job& job);

}  // namespace flaggems_cpp::cuda
