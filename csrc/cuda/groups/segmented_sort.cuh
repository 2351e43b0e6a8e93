// Sorts within each group. The members of a short group are ranked by comparing all pairs. A longer
// one is cut into chunks, each of which a block sorts, and the sorted runs are merged in pairs.
#pragma once

#include "core/ordering.h"
#include "cuda/groups/near_groups.cuh"
#include "cuda/sort/merge_sort.cuh"

namespace flaggems_cpp::cuda {

inline constexpr u32 kShortGroup = 256;

// Up to a tile's worth of a group's members, from the rank `first` on.
struct alignas(16) GroupChunk {
  u32 lane;  // Among those that are sorted together.
  u32 group;
  u32 first;
};

// Chunks, in no particular order.
struct ChunkList {
  Span<GroupChunk> chunks;
  Span<u32> count;
  u32 capacity;  // Only a grouping whose offsets fall needs more.

  FGC_DEVICE u32 size() const { return min(count[0], capacity); }
  FGC_DEVICE void append(const GroupChunk& chunk) const {
    if (const u32 at = atomicAdd(&count[0], 1U); at < capacity) {
      chunks[at] = chunk;
    }
  }
};

// The lanes that are sorted together, and their scratch.
struct SegmentedSort : Ordering {
  i64 first_lane;
  u32 lane_count;
  ChunkList whole;  // Groups of one chunk.
  ChunkList parts;  // The chunks of longer ones.

  FGC_DEVICE Lane lane_of(u32 own) const { return Ordering::lane(first_lane + own); }

  template <class Raw>
  FGC_DEVICE MergeEntry entry(Lane own, u32 position) const {
    const u32 member = members.at(position);
    return {code<Raw>(own, member), tie(position, member)};
  }

  // Takes a sorted tile of `size` keys. Those of a group's last run go to the outputs, and others
  // to `runs`. Ends with a barrier.
  FGC_DEVICE void write(const GroupChunk& chunk, Entries own, MergeTile& tile, u32 size, bool final,
                        const BatchEntries& runs) const {
    const Lane where = lane_of(chunk.lane);
    const u32 start = chunk.lane * members.count + own.begin + chunk.first;
    FGC_UNROLL_BY_4
    for (u32 i = threadIdx.x; i < size; i += kThreads) {
      if (final) {
        put(where, chunk.group, own, chunk.first + i, tile.slice(i));
      } else {
        runs.code[start + i] = tile.code(i);
        runs.slice[start + i] = tile.slice(i);
      }
    }
    __syncthreads();
  }
};

// A block owns a stretch of one lane's positions. It ranks those in short groups, which may reach
// past its ends, and lists the chunks that start in it.
template <class Raw>
struct RankShortGroups : SegmentedSort {
  static constexpr Traits kTraits{kThreads, 6};
  static constexpr u32 kStretch = 4 * kThreads;
  static constexpr u32 kWindow = kStretch + 2 * kShortGroup;
  static constexpr bool kWide = sizeof(Raw) == 8;

  struct Shared {
    u64 key[kWindow];  // A narrow code has its tie below it.
    u32 tie[kWide ? kWindow : 1];
    NearGroups near;
  };

  FGC_INLINE u32 per_lane() const { return ceil_div(members.count, kStretch); }
  u32 blocks(u32 /*full*/) const { return lane_count * per_lane(); }

  // The positions whose keys are needed.
  FGC_DEVICE Entries window_of(Entries stretch, Entries among) const {
    const Entries head = members.of(among.begin);
    const Entries tail = members.of(among.end - 1);
    const u32 begin = clamp(head.size() <= kShortGroup ? head.begin : head.end,
                            stretch.begin - min(stretch.begin, kShortGroup), stretch.end);
    return {begin, clamp(tail.size() <= kShortGroup ? tail.end : tail.begin, begin,
                         min(stretch.end + kShortGroup, members.count))};
  }

  // Of the key at `at` among some others, all as places in the window.
  static FGC_DEVICE u32 rank_of(const Shared& shared, u32 at, Entries others) {
    const u64 key = shared.key[at];
    u32 rank = 0;
    FGC_UNROLL_BY_4
    for (u32 other = others.begin; other < others.end; ++other) {
      bool before = shared.key[other] < key;
      if constexpr (kWide) {
        before = before || (shared.key[other] == key && shared.tie[other] < shared.tie[at]);
      }
      rank += before ? 1 : 0;
    }
    return rank;
  }

  FGC_DEVICE void run(Grid grid, Shared& shared) const {
    const u32 own_lane = grid.block / per_lane();
    const Lane where = lane_of(own_lane);
    const u32 begin = grid.block % per_lane() * kStretch;
    const Entries stretch{begin, min(begin + kStretch, members.count)};
    const Entries among = shared.near.find(members, begin, stretch.end - 1);
    const Entries window = window_of(stretch, among);
    map_strided<5>(
        threadIdx.x, kThreads, window.size(),
        [&](u32 i) { return entry<Raw>(where, window.begin + i); },
        [&](u32 i, const MergeEntry& found) {
          shared.key[i] = kWide ? found.code : found.code << 32 | found.slice;
          if constexpr (kWide) {
            shared.tie[i] = found.slice;
          }
        });
    __syncthreads();
    block_for(stretch.size(), [&](u32 i) {
      const u32 position = begin + i;
      const u32 group = members.group_at(position, among);
      const Entries own = members.of(group);
      if (!own.holds(position)) {
        if (wanted == Wanted::kOrder) {
          chosen[position] = members.order[position];
        }
      } else if (own.size() > kShortGroup) {
        if ((position - own.begin) % MergeTile::kSize == 0) {
          (own.size() <= MergeTile::kSize ? whole : parts)
              .append({own_lane, group, position - own.begin});
        }
      } else if (own.begin >= window.begin && own.end <= window.end) {
        const u32 at = position - window.begin;
        const u32 rank = rank_of(shared, at, {own.begin - window.begin, own.end - window.begin});
        put(where, group, own, rank, kWide ? shared.tie[at] : static_cast<u32>(shared.key[at]));
      }
    });
  }
};

// A block owns chunks.
template <class Raw>
struct SortChunks : SegmentedSort {
  static constexpr Traits kTraits{};
  using Shared = MergeTile;

  BatchEntries runs;

  u32 blocks(u32 /*full*/) const { return min(whole.capacity + parts.capacity, kMaxBlocks); }

  FGC_DEVICE void run(Grid grid, Shared& tile) const {
    const u32 long_ones = parts.size();
    for (u32 k = grid.block, all = long_ones + whole.size(); k < all; k += grid.blocks) {
      const GroupChunk chunk = k < long_ones ? parts.chunks[k] : whole.chunks[k - long_ones];
      const Lane where = lane_of(chunk.lane);
      const Entries own = members.of(chunk.group);
      const u32 size = min(own.size() - chunk.first, MergeTile::kSize);
      MergeTile::Held held;
      // A warp takes neighbouring positions, so that the keys fill the front of the tile.
      FGC_UNROLL
      for (u32 j = 0; j < MergeTile::kEach; ++j) {
        const u32 i = (warp() * MergeTile::kEach + j) * 32 + cuda::lane();
        const MergeEntry found =
            i < size ? entry<Raw>(where, own.begin + chunk.first + i) : MergeEntry{kMaxKey, kNone};
        held.code[j] = found.code;
        held.slice[j] = found.slice;
      }
      const u32 used = ceil_div(size, 32 * MergeTile::kEach) * 32 * MergeTile::kEach;
      tile.sort(held, used, used, ranks_kept());
      write(chunk, own, tile, min(size, ranks_kept()), k >= long_ones, runs);
    }
  }
};

// Merges pairs of runs, each cut off at the ranks that matter. A block owns chunks of the result.
struct MergeChunks : SegmentedSort {
  static constexpr Traits kTraits{};
  using Shared = TileMerger;

  u32 run_length;
  BatchEntries runs;
  BatchEntries merged;

  u32 blocks(u32 full) const { return min(parts.capacity, 2 * full); }

  FGC_DEVICE void run(Grid grid, Shared& merger) const {
    for (u32 k = grid.block, all = parts.size(); k < all; k += grid.blocks) {
      const GroupChunk chunk = parts.chunks[k];
      const Entries own = members.of(chunk.group);
      const u32 before = chunk.first & (2 * run_length - 1);
      const u32 rest = own.size() - (chunk.first - before);
      const u32 left_size = min(min(rest, run_length), ranks_kept());
      const u32 right_size = min(min(rest - min(rest, run_length), run_length), ranks_kept());
      const u32 total = min(left_size + right_size, ranks_kept());
      if (own.size() <= run_length || before >= total) {
        continue;
      }
      const u32 left = chunk.lane * members.count + own.begin + chunk.first - before;
      const u32 right = left + min(rest, run_length);
      const u32 size = min(total - before, MergeTile::kSize);
      merger.merge(runs, {left, left + left_size, right, right + right_size}, before, size);
      write(chunk, own, merger.tile, size, own.size() <= 2 * run_length, merged);
    }
  }
};

}  // namespace flaggems_cpp::cuda
