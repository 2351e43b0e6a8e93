// The stages that look up slices too few and too long for a team each. The whole grid hashes them,
// the hashes are looked up in their place, and the whole grid checks each match.
#pragma once

#include "cuda/slices/compare.cuh"

namespace flaggems_cpp::cuda {

// A warp owns parts of slices, and adds to their sums, which must be zero.
template <class Unit>
struct HashParts {
  static constexpr Traits kTraits{};
  static constexpr u32 kPartChunks = 512;

  SliceView view;
  Span<u64> sums;
  Span<u32> holds_nan;  // If wanted; likewise zero.
  u64 hash_mask;
  HashSeed seed;

  FGC_INLINE u64 parts() const { return ceil_div<u64>(view.chunks(), kPartChunks); }
  u32 blocks(u32 full) const { return blocks_for(parts() * view.count, Grid::kWarps, full); }

  FGC_DEVICE void run(Grid grid) const {
    const Folder folder(view.codec);
    for (u64 item = grid.spread_warp(); item < parts() * view.count; item += grid.warps()) {
      const u32 slice = static_cast<u32>(item / parts());
      const i64 begin = static_cast<i64>(item % parts() * kPartChunks);
      u64 sum = 0;
      bool nan = false;
      map_strided(
          lane(), 32, static_cast<u32>(min<i64>(view.chunks() - begin, kPartChunks)),
          [&](u32 k) { return view.chunk<Unit>(view.slice(slice), begin + k); },
          [&](u32 k, Chunk chunk) {
            sum += hash_chunk(fold_noting_nan(folder, chunk, nan), begin + k, seed);
          });
      for (int step = 1; step < 32; step *= 2) {
        sum += __shfl_xor_sync(kAllLanes, sum, step);
      }
      if (lane() == 0) {
        atomicAdd(&sums[slice], sum & hash_mask);
      }
      if (nan && holds_nan) {
        holds_nan[slice] = 1;
      }
    }
  }
};

// Pairs each query with the first slice of the table that has its hash.
struct Matches : DifferenceFlags {
  Span<i64> positions;
  Span<u32> holds_nan;  // If this is there, such a query matches nothing.

  FGC_DEVICE bool hopeless(u32 query) const {
    return positions[query] < 0 || (holds_nan && holds_nan[query] != 0);
  }
  FGC_DEVICE SlicePair pair(u32 query) const {
    return {query, hopeless(query) ? kNone : static_cast<u32>(positions[query]), 0};
  }
};

// Makes the positions final. A team owns a query, and where the hashes collided it tries the later
// slices of the table.
template <class Unit>
struct SettleMatches {
  static constexpr Traits kTraits{};

  SliceView queries;
  SliceView table;
  Matches matches;
  Span<u64> query_sums;
  Span<u64> table_sums;

  u32 blocks(u32 full) const {
    return blocks_for(u64{queries.count} << team_shift(queries), kThreads, full);
  }

  FGC_DEVICE void run(Grid grid) const {
    const Team<Unit> team(queries);
    for (u32 query = grid.spread_warp() * team.per_warp() + team.index();
         query - team.index() < queries.count; query += grid.warps() * team.per_warp()) {
      const bool valid = query < queries.count;
      u32 position = valid ? matches.pair(query).other : kNone;
      for (bool open = position != kNone && matches.flags[query] != 0; warp_any(open);) {
        position = open ? next_with_hash(query, position) : position;
        open = open && position != kNone;
        bool nan = false;
        open = team.template first_difference<false>(queries, queries.slice(open ? query : 0),
                                                     table, table.slice(open ? position : 0), 0,
                                                     queries.chunks(), open, nan) != kMaxKey;
      }
      __syncwarp();
      if (valid && team.leads()) {
        matches.positions[query] = position != kNone ? i64{position} : -1;
      }
    }
  }

  FGC_DEVICE u32 next_with_hash(u32 query, u32 position) const {
    do {
      ++position;
    } while (position < table.count && table_sums[position] != query_sums[query]);
    return position < table.count ? position : kNone;
  }
};

}  // namespace flaggems_cpp::cuda
