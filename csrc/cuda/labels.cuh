// Turns ranks into a grouping: writes each slice's group, and each group's size and first slice.
#pragma once

#include "cuda/rank.cuh"

namespace flaggems_cpp::cuda::inline FGC_SHAPE {

// What equal keys say about their slices.
enum class Keys : u8 {
  kDecodable,  // They are equal, and the groups keep their keys.
  kExact,      // They are equal.
  kSlices,     // There are none, since the slices are few and short enough to serve.
  kPrefix,     // They agree on the plan's exact columns.
};

// Groups the slices by the keys in lanes.key. Returns false if that leaves ties to compare. There
// are labels then, and lanes.bucket says whether a slice is known to be alone.
FGC_STAGE bool group_by_rank(int key_bits, Keys keys) {
  const bool decodable = keys == Keys::kDecodable;
  const Strategy strategy = keys == Keys::kPrefix ? Strategy::kCascade : Strategy::kPacked;
  update([&](Work& w) {
    const bool direct = w.view.count <= w.job.few_keys;
    const i64 tail = (w.view.length - block_state().plan.exact) * w.view.codec.width;
    w.task = {keys == Keys::kSlices ? nullptr : w.lanes.key, w.view.count, key_bits, w.lanes.size};
    w.task.tails = keys == Keys::kPrefix && !direct && tail <= w.job.tuning.tail_bytes &&
                   w.job.tuning.forced() != Strategy::kCascade;
    w.task.out.dense = true;
    w.task.out.result = w.lanes.result;
    w.task.out.size = direct ? w.lanes.size : w.lanes.bucket_size;
    if (decodable) {
      w.task.out.key = direct ? w.lanes.moved_key : w.lanes.key;
    }
    if (w.sink.firsts || !decodable) {
      w.task.out.tag = direct ? w.lanes.first : w.lanes.bucket_first;
    }
  });
  const u32 buckets = rank_keys();
  const RankReader ranks(buckets, true);
  const bool tied = keys == Keys::kPrefix && ranks.groups() != work().view.count &&
                    (!work().task.tails || control().ties_left != 0);
  LabelSink sink = work().sink;
  if (tied) {
    sink.label = work().lanes.label;
  } else {
    counted(strategy, ranks.groups());
  }
  if (sink.label != nullptr || sink.inverse != nullptr) {
    u16* const alone = tied ? work().lanes.bucket : nullptr;
    ranks.for_each_key(work().view.count, [&](u32 slice, u32 rank) {
      sink.put(slice, rank & ~kAlone);
      if (alone != nullptr) {
        global(alone)[slice] = (rank & kAlone) != 0 ? 1 : 0;
      }
    });
  }

  const bool firsts = work().task.out.tag != nullptr;
  if (buckets != 0) {
    const Lanes own = work().lanes;
    struct Entry {
      u64 key;
      u32 first;
      u32 size;
    };
    ranks.for_each_entry(
        [&](u32 at) {
          return Entry{decodable ? global(own.key)[at] : 0,
                       firsts ? global(own.bucket_first)[at] : 0, global(own.bucket_size)[at]};
        },
        [&](u32 group, const Entry& entry) {
          global(own.size)[group] = entry.size;
          if (decodable) {
            global(own.moved_key)[group] = entry.key;
          }
          if (firsts) {
            global(own.first)[group] = entry.first;
          }
        });
  }
  update([&](Work& w) { w.found(ranks.groups(), strategy, firsts, decodable); });
  return !tied;
}

inline constexpr u32 kTallySlots = 4 * kThreads;

struct TallyMemory {
  u32 group[kTallySlots];
  u32 size[kTallySlots];
  u32 first[kTallySlots];
};

// Labels slice i with group_of(i) and counts it in `size`, which must be zero. If `first` is set,
// and filled with kNone, it gets each group's first slice.
//
// Atomics on one address are slow, so runs are added up in the warp, and the groups that a block
// meets first, which include the frequent ones, in shared memory.
template <class GroupOf>
FGC_DEVICE void tally(u32* size, u32* first, GroupOf group_of) {
  const u32 count = work().view.count;
  const LabelSink sink = work().sink;
  constexpr u32 kBatch = 4;
  constexpr u32 kLongestTile = 32 * kThreads;
  auto& cache = stage_memory<TallyMemory>();
  const auto add = [&](u32 group, u32 members, u32 slice) {
    atomicAdd(global(size) + group, members);
    if (first != nullptr) {
      atomicMin(global(first) + group, slice);
    }
  };
  const u32 tiles = ceil_div(ceil_div(count, kLongestTile), gridDim.x) * gridDim.x;
  const u32 tile = ceil_div(ceil_div(count, tiles), 32U) * 32;
  for (u32 begin = blockIdx.x * tile; begin < count; begin += gridDim.x * tile) {
    const u32 end = lesser(begin + tile, count);
    for (u32 slot = threadIdx.x; slot < kTallySlots; slot += kThreads) {
      cache.group[slot] = kNone;
      cache.size[slot] = 0;
      cache.first[slot] = kNone;
    }
    __syncthreads();
    for (u32 base = begin + 32 * warp(); base < end; base += kBatch * kThreads) {
      u32 groups[kBatch];
      FGC_UNROLL
      for (u32 k = 0; k < kBatch; ++k) {
        // Past the end, the warp reads its first slice again.
        const u32 i = base + k * kThreads + lane();
        groups[k] = group_of(i < end ? i : base);
      }
      __syncwarp();  // group_of may read the labels that are about to be replaced.
      FGC_UNROLL
      for (u32 k = 0; k < kBatch; ++k) {
        const u32 i = base + k * kThreads + lane();
        const u32 group = i < end ? groups[k] : kNone;
        const bool head = __shfl_up_sync(kAllLanes, group, 1) != group || lane() == 0;
        const u32 later = warp_ballot(head) >> 1 >> lane();
        if (i < end) {
          sink.put(i, group);
        }
        if (i >= end || !head) {
          continue;
        }
        const u32 run = later != 0 ? __ffs(static_cast<int>(later)) : 32 - lane();
        const u32 slot = group % kTallySlots;
        const u32 owner = atomicCAS(&cache.group[slot], kNone, group);
        if (owner != kNone && owner != group) {
          add(group, run, i);
          continue;
        }
        atomicAdd(&cache.size[slot], run);
        if (first != nullptr) {
          atomicMin(&cache.first[slot], i);
        }
      }
    }
    __syncthreads();
    for (u32 slot = threadIdx.x; slot < kTallySlots; slot += kThreads) {
      if (cache.group[slot] != kNone) {
        add(cache.group[slot], cache.size[slot], cache.first[slot]);
      }
    }
  }
}

}  // namespace flaggems_cpp::cuda::inline FGC_SHAPE
