// The state that the grouping kernel's stages hand to each other.
//
// It is the same in every thread, so each block keeps one copy in shared memory. As arguments it
// would be copied to every thread's stack, which costs more than a small input does.
#pragma once

#include "cuda/grid.cuh"
#include "cuda/job.h"

namespace flaggems_cpp::cuda::inline FGC_SHAPE {

// An invertible scrambling of item numbers: the smallest tag of a group is then a random member.
struct TagCode {
  u32 salt;  // With zero, an item's tag is its number.

  FGC_DEVICE u32 tag(u32 item) const { return salt == 0 ? item : (item + salt) * 0x9e3779b1U; }
  FGC_DEVICE u32 item(u32 tag) const { return salt == 0 ? tag : tag * 0x0e8b2f51U - salt; }
};
static_assert(0x9e3779b1U * 0x0e8b2f51U == 1);

// Where a ranking writes; null where not wanted. A group's entry is at its rank.
struct RankOutputs {
  bool dense;   // A rank counts the smaller groups; otherwise the smaller keys.
  u32* result;  // Each key's rank.
  u64* key;     // Needs dense ranks, or keys that all differ.
  u32* tag;     // The smallest.
  u32* size;

  FGC_DEVICE void write_entry(u32 entry, u64 its_key, u32 its_tag, u32 its_size) const {
    if (key != nullptr) {
      global(key)[entry] = its_key;
    }
    if (tag != nullptr) {
      global(tag)[entry] = its_tag;
    }
    if (size != nullptr) {
      global(size)[entry] = its_size;
    }
  }
};

struct RankTask {
  const u64* keys;  // If null, a few slices are their own keys.
  u32 count;
  int key_bits;
  u32* spare;  // An idle lane.
  TagCode code{};
  RankOutputs out{};
  // Keys are slices', and ties are to be split by the columns that the plan leaves out. A ranking
  // that cannot do so clears this, or sets the control's ties_left.
  bool tails = false;
};

// How a task's keys are cut into tiles and buckets.
struct Partition {
  Sampling sampling;
  u32 tiles;
  u32 tile_keys;
  u32 parts;  // Of 2^shift keys each, from the lowest splitter on.
  u64 lowest;
  int shift;
  bool any_uniform;

  FGC_DEVICE u32 buckets() const { return sampling.buckets; }

  // The length of a tile's row of run starts.
  FGC_DEVICE u32 pitch() const { return ceil_div(buckets(), 8U) * 8; }

  FGC_DEVICE u32 part_of(u64 key) const {
    return key < lowest ? 0 : static_cast<u32>(lesser<u64>((key - lowest) >> shift, parts - 1));
  }
};

// Keys that a block ranks at once.
struct Piece {
  KeyRange range;  // It need not be tight.
  u32 count;
  u32 bucket_start;  // Entries for groups are placed from here.
  u32 keys_before;   // In the bucket's earlier pieces.
  u32 groups_before;
};

// The bucket that a block is ranking.
struct Bucket {
  u32 number;
  u32 count = 0;
  Piece piece{};
};

// Where a strategy puts the group of each slice, and what else it owes.
struct LabelSink {
  u32* label;    // Null if no later stage reads it.
  i64* inverse;  // Likewise.
  u32 limit;     // The inverse of later groups is -1.
  bool firsts;   // Each group's first slice is needed, even if its key decodes.
  bool settled;  // No later stage changes the number of groups, unless they hold NaNs.

  // For a stage that numbers the groups in the order requested, or not.
  static FGC_DEVICE LabelSink of(const Job& job, bool in_order, bool may_split) {
    const Request& request = job.request;
    const bool followed = !in_order || request.order != nullptr;
    return {followed || may_split ? job.lanes.label : nullptr, in_order ? request.inverse : nullptr,
            request.group_limit(), followed || request.indices, true};
  }

  FGC_DEVICE void put(u32 slice, u32 group) const {
    if (label != nullptr) {
      global(label)[slice] = group;
    }
    if (inverse != nullptr) {
      store_output(global(inverse) + slice, group < limit ? i64{group} : -1);
    }
  }
};

struct Work {
  Job job;
  SliceView view;  // The slices being grouped: the job's, or one of each group after hashing.
  Lanes lanes;     // Scratch for those.
  LabelSink sink;
  Groups groups;  // What the last stage found.
  RankTask task;
  Partition partition;
  Bucket bucket;  // Unlike the rest, it differs from block to block.

  // Records a grouping that lies in the usual lanes.
  FGC_DEVICE void found(u32 count, Strategy strategy, bool firsts, bool keys) {
    groups = {count,      strategy, firsts ? lanes.first : nullptr,
              lanes.size, nullptr,  keys ? lanes.moved_key : nullptr};
  }
};

inline constexpr u32 kSharedBytes = sizeof(BlockState) + kStageSharedBytes + sizeof(Work);
static_assert(kSharedBytes <= 99 << 10);

FGC_DEVICE Work& writable_work() {
  return *reinterpret_cast<Work*>(shared_memory() + sizeof(BlockState) + kStageSharedBytes);
}

FGC_DEVICE const Work& work() {
  return writable_work();
}

// Applies change(Work&) once per block.
template <class Change>
FGC_DEVICE void update(Change change) {
  __syncthreads();
  if (threadIdx.x == 0) {
    change(writable_work());
  }
  __syncthreads();
}

FGC_DEVICE Control& control() {
  return *global(work().job.control);
}

// Tells later stages that equal slices may hold a NaN.
FGC_DEVICE void note_nan(bool seen) {
  if (seen) {
    control().nan_seen[blockIdx.x] = 1;
  }
}

// True if some of the job's `groups` groups may have to be split. Every stage that notes a NaN ends
// with a barrier.
FGC_DEVICE bool nans_may_split(u32 groups) {
  const Job& job = work().job;
  return job.may_split() && groups != job.view.count && any_block(control().nan_seen);
}

// Lets the host allocate the outputs while the labels are being written.
FGC_DEVICE void counted(Strategy strategy, u32 groups) {
  if (blockIdx.x == 0 && work().sink.settled && !nans_may_split(groups)) {
    report(report_word(strategy, groups));
  }
}

}  // namespace flaggems_cpp::cuda::inline FGC_SHAPE
