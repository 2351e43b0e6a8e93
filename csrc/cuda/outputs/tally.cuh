// Labels and counts the slices where a table gives each its group.
#pragma once

#include "cuda/outputs/groups.cuh"

namespace flaggems_cpp::cuda {

// Slice i is in group groups.of(codes[i]). A block owns stretches of slices.
//
// Atomics on one address are slow, so runs are added up in the warp, and the groups that a block
// meets first, which include the frequent ones, in shared memory.
template <class Groups, u32 kBlockThreads>
struct Tally {
  static constexpr Traits kTraits{kBlockThreads, 2048 / kBlockThreads};
  static constexpr u32 kFewestSlots = 4 * kBlockThreads;
  static constexpr u32 kBatch = 4;
  static constexpr u32 kLongestStretch = 32 * kBlockThreads;

  struct Shared {
    // For each slot its group, then for each its size, and then if wanted its first slice.
    u32 words[3 * kFewestSlots];
  };

  Groups groups;
  Span<u32> codes;  // These may be the sink's labels.
  u32 count;
  LabelSink sink;
  Span<u32> size;   // If wanted; it must be zero.
  Span<u32> first;  // If wanted with the sizes; it must be kNone.
  Flag failed{};    // If this is raised, there is nothing to do.
  u32 slots = kFewestSlots;

  // With twice the slots, if those have room and leave enough of L1.
  Tally roomy(u32 shared_bytes) const {
    Tally own = *this;
    own.slots = size && !first && shared_bytes >= 4 * sizeof(Shared) ? 2 * kFewestSlots : slots;
    return own;
  }

  u32 shared_bytes() const { return size ? (first ? 3 : 2) * slots * sizeof(u32) : 0; }
  u32 blocks(u32 full) const { return blocks_for(count, kBlockThreads, full); }
  bool needs_cache() const { return count >= kManyReads; }

  FGC_DEVICE void run(GridOf<kBlockThreads> grid, Shared& shared) const {
    if (failed.raised()) {
      return;
    }
    const u32 rounds = ceil_div(count, kLongestStretch * grid.blocks);
    const u32 stretch = ceil_div(count, 32 * rounds * grid.blocks) * 32;
    const u32 used = size ? slots : 0;
    FGC_NO_UNROLL
    for (u32 begin = grid.block * stretch; begin < count; begin += grid.blocks * stretch) {
      const u32 end = min(begin + stretch, count);
      block_for<kBlockThreads>(used, [&](u32 slot) {
        shared.words[slot] = kNone;
        shared.words[slots + slot] = 0;
        if (first) {
          shared.words[2 * slots + slot] = kNone;
        }
      });
      __syncthreads();
      FGC_NO_UNROLL
      for (u32 base = begin + threadIdx.x; base - lane() < end; base += kBatch * kBlockThreads) {
        u32 group[kBatch];
        FGC_UNROLL
        for (u32 k = 0, i = base; k < kBatch; ++k, i += kBlockThreads) {
          group[k] = i < end ? codes[i] : kNone;
        }
        FGC_UNROLL
        for (u32 k = 0, i = base; k < kBatch; ++k, i += kBlockThreads) {
          group[k] = i < end ? groups.of(group[k]) : kNone;
        }
        FGC_UNROLL
        for (u32 k = 0, i = base; k < kBatch; ++k, i += kBlockThreads) {
          if (i < end) {
            sink.put(i, group[k]);
          }
          if (size) {
            count_run(shared, i, group[k]);
          }
        }
      }
      __syncthreads();
      block_for<kBlockThreads>(used, [&](u32 slot) {
        if (shared.words[slot] != kNone) {
          add(shared.words[slot], shared.words[slots + slot],
              first ? shared.words[2 * slots + slot] : 0);
        }
      });
    }
  }

  FGC_DEVICE void count_run(Shared& shared, u32 slice, u32 group) const {
    const LaneRun run = run_of(group);
    if (group == kNone || run.first != lane()) {
      return;
    }
    const u32 slot = group & (slots - 1);
    const u32 owner = atomicCAS(&shared.words[slot], kNone, group);
    if (owner != kNone && owner != group) {
      add(group, run.length, slice);
      return;
    }
    atomicAdd(&shared.words[slots + slot], run.length);
    if (first) {
      atomicMin(&shared.words[2 * slots + slot], slice);
    }
  }

  FGC_DEVICE void add(u32 group, u32 members, u32 slice) const {
    atomicAdd(&size[group], members);
    if (first) {
      atomicMin(&first[group], slice);
    }
  }
};

// For codes that are positions in an array of groups.
struct GroupsByTable {
  Span<u32> table;

  FGC_DEVICE u32 of(u32 code) const { return table[code]; }
};

}  // namespace flaggems_cpp::cuda
