// The census: hashes a sample of the slices, and counts how often they repeat.
#pragma once

#include "cuda/primitives/block.cuh"
#include "cuda/primitives/loops.cuh"
#include "cuda/slices/team.cuh"

namespace flaggems_cpp::cuda {

// Enough slices to see a few repeats among several million groups.
inline constexpr u32 kCensusSlices = 8192;

// A table of hashes, each above three bits: seen once, twice, and more often. After the slots come
// the numbers of hashes that have each bit.
struct Census {
  Span<u32> words;
  u32 drawn;

  static FGC_INLINE u32 words_for(u32 slices) {
    return 4 * census_slices(slices, kCensusSlices) + 3;
  }
  FGC_INLINE u32 slots() const { return 4 * drawn; }

  // Returns the bit that it set, if any.
  FGC_DEVICE u32 add(u64 hash) const {
    const u32 entry = static_cast<u32>(hash) << 3 | 1;
    u32 slot = scale_to(static_cast<u32>(hash >> 32), slots());
    u32 old = 0;
    while ((old = atomicCAS(&words[slot], 0U, entry)) != 0 && (old ^ entry) >> 3 != 0) {
      slot = slot + 1 == slots() ? 0 : slot + 1;
    }
    if (old == 0) {
      return 1;
    }
    if ((old & 2) == 0 && (atomicOr(&words[slot], 2U) & 2) == 0) {
      return 2;
    }
    return (old & 4) == 0 && (atomicOr(&words[slot], 4U) & 4) == 0 ? 4 : 0;
  }
};

// A team owns a slice of the sample.
struct HashSample {
  static constexpr Traits kTraits{};

  SliceView view;
  Census census;
  u32 seed;

  u32 blocks(u32 full) const { return blocks_for(u64{census.drawn} << team_shift(view), 64, full); }

  FGC_DEVICE void run(Grid grid) const {
    u32 seen = 0;  // Lane k counts for bit k.
    with_grain(view.grain, [&](auto unit) {
      const Team<decltype(unit)> team(view);
      for (u32 base = grid.spread_warp() * team.per_warp(); base < census.drawn;
           base += grid.warps() * team.per_warp()) {
        const u32 k = base + team.index();
        bool nan = false;
        const u64 hash = team.hash(view, view.slice(sampled_slice(k, view.count, seed)), {},
                                   k < census.drawn, nan);
        const u32 set = k < census.drawn && team.leads() ? census.add(hash) : 0;
        const u32 bytes = warp_sum(set * 0x4081U & 0x10101U);
        seen += lane() < 3 ? bytes >> 8 * lane() & 0xff : 0;
      }
    });
    if (seen != 0) {
      atomicAdd(&census.words[census.slots() + lane()], seen);
    }
  }
};

struct ReadCensus {
  static constexpr Traits kTraits{kThreads, 1, Scope::kOneBlock};
  using Answer = SampleCensus;

  Census census;

  FGC_DEVICE void run(Grid /*grid*/, Reply<Answer> reply) const {
    const Span<u32> seen = census.words.from(census.slots());
    reply.send({census.drawn, seen[0], seen[0] - seen[1], seen[1] - seen[2]});
  }
};

}  // namespace flaggems_cpp::cuda
