// Numbers groups in order of first appearance, straight from the links that ranking left.
#pragma once

#include "cuda/outputs/groups.cuh"
#include "cuda/primitives/bitmap.cuh"
#include "cuda/sort/bring_back.cuh"
#include "cuda/sort/bucket_rank.cuh"

namespace flaggems_cpp::cuda {

// The payload that brings each slice its link, and marks the first slices. All copies of a splitter
// get the first of them, which so links to itself.
struct Links {
  Span<u32> slots;  // The tags.
  BucketTable table;
  Span<u32> links;  // These may be the sort's record.
  Bitmap firsts;

  FGC_DEVICE u32 of_bucket(u32 b) const { return table.first_copy(b); }

  static FGC_DEVICE u32 word(u32 link, u32 first_copy, bool is_copy) {
    return is_copy ? first_copy : link;
  }

  FGC_DEVICE void put(const Tile& tile, const u32* words) const {
    for (u32 k = threadIdx.x; k - lane() < tile.count; k += kMostThreads) {
      const u32 i = tile.begin + k;
      const u32 link = k < tile.count ? words[k] : 0;
      const u32 marks = warp_ballot(k < tile.count && (link == i || (link & kFirstLink) != 0));
      if (k < tile.count) {
        links[i] = link;
      }
      if (lane() == 0) {
        firsts.words[i / 32].x = marks;
      }
    }
  }
};

// After a scan has numbered the marks. A thread owns slices.
struct FollowLinks {
  static constexpr Traits kTraits{kThreads, 8};

  Span<u32> links;  // These may be the sink's labels.
  u32 count;
  Bitmap firsts;
  LabelSink sink;
  Span<u32> first;
  Span<u32> size;
  Buckets buckets;

  u32 blocks(u32 full) const { return blocks_for(count, kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    grid_for(grid, buckets.counts_copies.raised() ? buckets.count : 0, [&](u32 b) {
      if (const u32 slice = buckets.table.first_copy(b); slice != kNone) {
        first[firsts.rank(slice)] = slice;
        size[firsts.rank(slice)] = buckets.table.copies(b);
      }
    });
    map_strided(
        grid.thread(), grid.threads(), count,
        [&](u32 i) {
          const u32 link = links[i];
          return uint2{link, firsts.rank((link & kFirstLink) != 0 ? i : link)};
        },
        [&](u32 i, uint2 found) {
          sink.put(i, found.y);
          if ((found.x & kFirstLink) != 0) {
            first[found.y] = i;
            size[found.y] = found.x & ~kFirstLink;
          }
        });
  }
};

}  // namespace flaggems_cpp::cuda
