// The census: hashes a sample of the slices, and counts how often they repeat.
#pragma once

#include "cuda/primitives/block.cuh"
#include "cuda/primitives/loops.cuh"
#include "cuda/slices/team.cuh"

namespace flaggems_cpp::cuda {

// Enough slices to see a few repeats among several million groups.
inline constexpr u32 kCensusSlices = 8192;

// A team owns a slice of the sample.
struct HashSample {
  static constexpr Traits kTraits{"census"};

  SliceView view;
  u32 drawn;
  u32 seed;
  Span<u32> hashes;

  u32 blocks(u32 full) const { return blocks_for(u64{drawn} << team_shift(view), 64, full); }

  FGC_DEVICE void run(Grid grid) const {
    with_grain(view.grain, [&](auto unit) {
      const Team<decltype(unit)> team(view);
      for (u32 base = grid.spread_warp() * team.per_warp(); base < drawn;
           base += grid.warps() * team.per_warp()) {
        const u32 k = base + team.index();
        bool nan = false;
        const u64 hash =
            team.hash(view, view.slice(sampled_slice(k, view.count, seed)), k < drawn, nan);
        if (k < drawn && team.leads()) {
          hashes[k] = static_cast<u32>(hash);
        }
      }
    });
  }
};

template <u32 kBlockThreads>
struct CountRepeats {
  static constexpr Traits kTraits{"repeats", kBlockThreads, 1, true};
  static constexpr u32 kSlots = 12281;  // A prime, so that any step visits all.
  using Answer = SampleCensus;

  // A slot holds a hash above three bits: seen once, twice, and more often.
  struct Shared {
    u32 slot[kSlots];
  };

  Span<u32> hashes;
  u32 drawn;

  FGC_DEVICE void run(GridOf<kBlockThreads> /*grid*/, Shared& shared, Reply<Answer> reply) const {
    block_for<kBlockThreads>(kSlots, [&](u32 slot) { shared.slot[slot] = 0; });
    sync_block();
    u32 seen[3] = {};
    map_strided<8>(
        threadIdx.x, kBlockThreads, drawn, [&](u32 k) { return hashes[k]; },
        [&](u32 /*k*/, u32 hash) {
          const u32 entry = hash << 3 | 1;
          u32 slot = scale_to(hash, kSlots);
          const u32 step = 1 + hash % 8192;
          u32 old = 0;
          while ((old = atomicCAS(&shared.slot[slot], 0U, entry)) != 0 && (old ^ entry) >> 3 != 0) {
            slot += slot + step >= kSlots ? step - kSlots : step;
          }
          if (old == 0) {
            ++seen[0];
          } else if ((old & 2) == 0 && (atomicOr(&shared.slot[slot], 2U) & 2) == 0) {
            ++seen[1];
          } else if ((old & 4) == 0 && (atomicOr(&shared.slot[slot], 4U) & 4) == 0) {
            ++seen[2];
          }
        });
    const u32 distinct = block_sum<kBlockThreads>(seen[0]);
    const u32 repeated = block_sum<kBlockThreads>(seen[1]);
    const u32 frequent = block_sum<kBlockThreads>(seen[2]);
    reply.send({drawn, distinct, distinct - repeated, repeated - frequent});
  }
};

template <class Run>
FGC_DRIVER SampleCensus take_census(Run& run, const SliceView& view, u32 seed, Span<u32> hashes) {
  const u32 drawn = census_slices(view.count, kCensusSlices);
  run(HashSample{view, drawn, seed, hashes});
  return run.ask(CountRepeats<Run::kWidestBlock>{hashes, drawn});
}

}  // namespace flaggems_cpp::cuda
