// Gives each of a few slices its place in sorted order, by comparing it with all the others.
#pragma once

#include "core/slice_view.h"
#include "cuda/primitives/block.cuh"
#include "cuda/primitives/loops.cuh"

namespace flaggems_cpp::cuda {

inline constexpr u32 kMostPairedSlices = 2048;
inline constexpr u32 kMostPairedColumns = 64;

// A slice's key is the number of smaller ones. If it holds a NaN that makes it equal no other, its
// earlier copies count too. A block owns a few slices, and each thread compares one other with
// them.
template <class Raw>
struct CountSmaller {
  static constexpr Traits kTraits{kMostThreads, 1};
  static constexpr u32 kOwned = 8;
  static constexpr u32 kInFlight = 4;

  struct Shared {
    Word<Raw> code[kMostPairedColumns][kOwned];
    u32 smaller[kOwned];
  };

  SliceView view;
  bool nan_differs;
  Span<u64> keys;

  u32 blocks(u32 /*full*/) const { return ceil_div(view.count, u32{kOwned}); }

  FGC_DEVICE void run(GridOf<kMostThreads> grid, Shared& shared) const {
    const u32 first = grid.block * kOwned;
    const u32 columns = static_cast<u32>(view.length);
    block_for<kMostThreads>(kOwned, [&](u32 k) { shared.smaller[k] = 0; });
    u32 alone = 0;
    block_for<kMostThreads>(columns * kOwned, [&](u32 i) {
      const char* const slice = view.slice(min(first + i % kOwned, view.count - 1));
      const Word<Raw> code = view.template code<Raw>(slice, i / kOwned);
      shared.code[i / kOwned][i % kOwned] = code;
      alone |= nan_differs && view.codec.is_nan(code) ? 1U << i % kOwned : 0;
    });
    alone = block_or<kMostThreads>(alone);
    FGC_NO_UNROLL
    for (u32 other = threadIdx.x; other - lane() < view.count; other += kMostThreads) {
      const Verdict found = other < view.count ? compare(shared, other) : Verdict{0, 0};
      FGC_UNROLL
      for (u32 k = 0; k < kOwned; ++k) {
        const u32 before = found.smaller | (other < first + k ? found.equal & alone : 0);
        if (const u32 lanes = warp_ballot((before >> k & 1) != 0); lane() == k) {
          atomicAdd(&shared.smaller[k], static_cast<u32>(__popc(lanes)));
        }
      }
    }
    __syncthreads();
    block_for<kMostThreads>(min(view.count - first, u32{kOwned}),
                            [&](u32 k) { keys[first + k] = shared.smaller[k]; });
  }

 private:
  // How a slice compares with the block's own, a bit for each.
  struct Verdict {
    u32 smaller;
    u32 equal;
  };

  FGC_DEVICE Verdict compare(const Shared& shared, u32 other) const {
    const u32 columns = static_cast<u32>(view.length);
    const char* const slice = view.slice(other);
    Verdict found{0, (1U << kOwned) - 1};
    FGC_NO_UNROLL
    for (u32 done = 0; done < columns && found.equal != 0; done += kInFlight) {
      Word<Raw> raw[kInFlight];
      FGC_UNROLL
      for (u32 c = 0; c < kInFlight; ++c) {
        raw[c] = load<Raw>(slice + min(done + c, columns - 1) * view.element_stride);
      }
      FGC_UNROLL
      for (u32 c = 0; c < kInFlight; ++c) {
        const Word<Raw> code = view.codec.template encode<Raw>(raw[c]);
        u32 smaller = 0;
        u32 equal = 0;
        FGC_UNROLL
        for (u32 k = 0; k < kOwned; ++k) {
          const Word<Raw> own = shared.code[min(done + c, columns - 1)][k];
          smaller |= code < own ? 1U << k : 0;
          equal |= code == own ? 1U << k : 0;
        }
        found = {found.smaller | (smaller & found.equal), found.equal & equal};
      }
    }
    return found;
  }
};

}  // namespace flaggems_cpp::cuda
