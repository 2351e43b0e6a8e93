// Takes the bitmap out of a plan whose keys would hit it all over.
//
// A bitmap is quick while neighbouring slices use the same few sectors of it. Otherwise each slice
// costs three scattered accesses to L2, which is more than sorting it does.
#pragma once

#include "cuda/keys/key_source.cuh"
#include "cuda/primitives/block.cuh"

namespace flaggems_cpp::cuda {

// For a block of kMostThreads, each quarter of which counts the sectors that a random stretch of
// slices uses. A thread owns a slice, and every kThreads-th after it.
struct LocalityProbe {
  static constexpr u32 kBatch = KeySource::kBatch;

  struct Memory {
    u32 seen[kMostThreads];  // A bit for each hash of a stretch and a sector.
  };

  u32 most_percent;  // Of the slices that use a new sector.
  u32 seed;

  FGC_DEVICE u32 first_slice(u32 slices) const {
    const u32 starts = slices - min(slices, kBatch * kThreads) + 1;
    return sampled_slice(threadIdx.x / kThreads, starts, seed) + threadIdx.x % kThreads;
  }

  FGC_DEVICE bool scattered(Memory& memory, const u64 (&keys)[kBatch]) const {
    constexpr u32 kSectorKeys = 128;
    memory.seen[threadIdx.x] = 0;
    __syncthreads();
    u32 sectors = 0;
    FGC_UNROLL
    for (const u64 key : keys) {
      const u32 hash = scramble(4 * static_cast<u32>(key / kSectorKeys) + threadIdx.x / kThreads);
      const u32 bit = scale_to(hash, 32 * kMostThreads);
      sectors += ~atomicOr(&memory.seen[bit / 32], 1U << bit % 32) >> bit % 32 & 1;
    }
    return 100 * block_sum<kMostThreads>(sectors) > most_percent * kBatch * kMostThreads;
  }
};

struct CheckLocality {
  static constexpr Traits kTraits{kMostThreads, 1, Scope::kOneBlock};
  using Answer = Plan;

  struct Shared {
    PackPlan plan;
    LocalityProbe::Memory probe;
  };

  KeySource source;
  StoredPlan* stored;
  PlanRules rules;
  LocalityProbe probe;

  FGC_DEVICE void run(GridOf<kMostThreads> /*grid*/, Shared& shared, Reply<Answer> reply) const {
    Plan plan = stored->plan;
    if (!rules.doubts(plan)) {
      return;
    }
    source.prepare(shared.plan);
    __syncthreads();
    u64 keys[LocalityProbe::kBatch] = {};
    source.load_keys<kThreads>(shared.plan, probe.first_slice(source.count), source.count, keys);
    if (probe.scattered(shared.probe, keys) && threadIdx.x == 0) {
      plan.sort_instead();
      stored->plan = plan;
    }
    reply.send(plan);
  }
};

}  // namespace flaggems_cpp::cuda
