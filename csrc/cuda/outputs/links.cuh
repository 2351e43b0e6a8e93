// Numbers groups in order of first appearance, straight from the links that ranking left.
#pragma once

#include "cuda/outputs/groups.cuh"
#include "cuda/primitives/bitmap.cuh"
#include "cuda/sort/bucket_rank.cuh"

namespace flaggems_cpp::cuda {

// Replaces each slice's place by its link, and marks the first slices. A warp owns a word of marks.
struct GatherLinks {
  static constexpr u32 kBlockThreads = kMostThreads;
  static constexpr Traits kTraits{kBlockThreads, 2048 / kBlockThreads};
  static constexpr u32 kBatch = 4;

  Buckets buckets;
  Span<u32> places;
  u32 count;
  Bitmap firsts;

  u32 blocks(u32 full) const { return blocks_for(count, kBatch * kBlockThreads, full); }
  bool needs_cache() const { return count >= kManyReads; }

  FGC_DEVICE void run(GridOf<kBlockThreads> grid) const {
    FGC_NO_UNROLL
    for (u32 base = grid.block * kBatch * kBlockThreads + threadIdx.x; base - lane() < count;
         base += kBatch * grid.threads()) {
      u32 place[kBatch];
      u32 link[kBatch];
      FGC_UNROLL
      for (u32 k = 0, i = base; k < kBatch; ++k, i += kBlockThreads) {
        place[k] = i < count ? places[i] : buckets.place(0, buckets.copies_offset());
      }
      FGC_UNROLL
      for (u32 k = 0; k < kBatch; ++k) {
        link[k] = buckets.slots.tag[buckets.slot_of(place[k])];
      }
      FGC_UNROLL
      for (u32 k = 0, i = base; k < kBatch; ++k, i += kBlockThreads) {
        const u32 marks = warp_ballot(i < count && (link[k] == i || (link[k] & kFirstLink) != 0));
        if (i < count) {
          places[i] = link[k] == i ? kFirstLink | buckets.table.copies(buckets.bucket_of(place[k]))
                                   : link[k];
          if (lane() == 0) {
            firsts.words[i / 32].x = marks;
          }
        }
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

  u32 blocks(u32 full) const { return blocks_for(count, kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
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
