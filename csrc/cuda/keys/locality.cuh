// Takes the bitmap out of a plan whose keys would hit it all over.
//
// A bitmap is quick while neighbouring slices use the same few sectors of it. Otherwise each slice
// costs three scattered accesses to L2, which is more than sorting it does.
#pragma once

#include "cuda/keys/key_source.cuh"
#include "cuda/primitives/block.cuh"

namespace flaggems_cpp::cuda {

// Each quarter of the block counts the sectors that a random stretch of slices uses.
struct CheckLocality {
  static constexpr Traits kTraits{kMostThreads, 1, Scope::kOneBlock};
  static constexpr u32 kStretch = KeySource::kBatch * kThreads;
  static constexpr u32 kSectorKeys = 128;
  using Answer = Plan;

  struct Shared {
    PackPlan plan;
    u32 seen[kMostThreads];  // A bit for each hash of a stretch and a sector.
  };

  KeySource source;
  StoredPlan* stored;
  PlanRules rules;
  u32 most_percent;  // Of the slices that use a new sector.
  u32 seed;

  FGC_DEVICE void run(GridOf<kMostThreads> /*grid*/, Shared& shared, Reply<Answer> reply) const {
    Plan plan = stored->plan;
    if (!rules.doubts(plan)) {
      return;
    }
    if (scatters(shared)) {
      plan.next = NextStep::kSort;
      plan.sorts_exactly = 1;
      if (threadIdx.x == 0) {
        stored->plan = plan;
      }
    }
    reply.send(plan);
  }

  FGC_DEVICE bool scatters(Shared& shared) const {
    source.prepare(shared.plan);
    shared.seen[threadIdx.x] = 0;
    __syncthreads();
    const u32 stretch = threadIdx.x / kThreads;
    const u32 begin = sampled_slice(stretch, source.count - min(source.count, kStretch) + 1, seed);
    u64 keys[KeySource::kBatch] = {};
    source.load_keys<kThreads>(shared.plan, begin + threadIdx.x % kThreads, source.count, keys);
    u32 sectors = 0;
    FGC_UNROLL
    for (const u64 key : keys) {
      const u32 bit =
          scale_to(scramble(4 * static_cast<u32>(key / kSectorKeys) + stretch), 32 * kMostThreads);
      sectors += ~atomicOr(&shared.seen[bit / 32], 1U << bit % 32) >> bit % 32 & 1;
    }
    return 100 * block_sum<kMostThreads>(sectors) > most_percent * KeySource::kBatch * kMostThreads;
  }
};

}  // namespace flaggems_cpp::cuda
