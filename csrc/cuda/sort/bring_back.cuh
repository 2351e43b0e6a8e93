// Brings a word from each key's slot back to the key's place in the input, by the partition's
// record.
//
// Reading the slots in the order in which a tile wrote them takes a request to L2 for each run,
// where the input's order would take one for each key.
//
// A `Payload` has:
//   of_slot(slot), of_copies(bucket)   the word of a key,
//   finished(bucket, word)             and what becomes of that
//   started()                          itself, once it has read the flags that steer put()
//   put(i, word, i is valid)           which whole warps call for 32 keys in a row
#pragma once

#include "cuda/primitives/cache.cuh"
#include "cuda/sort/sample_sort.cuh"

namespace flaggems_cpp::cuda {

// Undoes one pass, unless the sort has failed. A block owns a tile.
template <class Payload>
struct BringBack {
  static constexpr Traits kTraits{kMostThreads, 2};
  static constexpr u32 kBatch = 4;
  // The first of the tile's words, which the bins' shifts follow.
  using Shared = u32;

  Payload payload;
  Buckets buckets;
  Pass pass;
  // With two passes, undoing the second leaves its words in the place of its record, from where
  // undoing the first takes them.
  bool in_place;
  Span<u32> brought;

  u32 blocks(u32 /*full*/) const { return pass.tiles.count(); }
  u32 shared_bytes() const { return (pass.tiles.largest() + pass.bins) * sizeof(u32); }

  FGC_DEVICE void run(GridOf<kMostThreads> grid, Shared& shared) const {
    if (buckets.failed.raised()) {
      return;
    }
    u32* const words = &shared;
    u32* const shifts = words + pass.tiles.largest();
    const Tile tile = pass.tiles[grid.block];
    if (32 * threadIdx.x < tile.count) {
      prefetch(pass.destinations.data() + tile.begin + 32 * threadIdx.x);
    }
    map_strided(
        threadIdx.x, kMostThreads, pass.bins, [&](u32 bin) { return pass.shift(grid.block, bin); },
        [&](u32 bin, u32 shift) { shifts[bin] = shift; });
    __syncthreads();
    if (brought) {
      collect(tile, words, shifts, [&](u32 b, bool is_copy, u32 slot) {
        return is_copy ? payload.finished(b, payload.of_copies(b)) : brought[slot];
      });
    } else {
      collect(tile, words, shifts, [&](u32 b, bool is_copy, u32 slot) {
        return payload.finished(b, is_copy ? payload.of_copies(b) : payload.of_slot(slot));
      });
    }
    __syncthreads();
    if (in_place) {
      block_for<kMostThreads>(tile.count,
                              [&](u32 i) { pass.destinations[tile.begin + i] = words[i]; });
      return;
    }
    const Payload own = payload.started();
    FGC_UNROLL_BY_4
    for (u32 i = threadIdx.x; i - lane() < tile.count; i += kMostThreads) {
      own.put(tile.begin + i, i < tile.count ? words[i] : 0, i < tile.count);
    }
  }

 private:
  template <class WordOf>
  FGC_DEVICE void collect(const Tile& tile, u32* words, const u32* shifts, WordOf word_of) const {
    FGC_NO_UNROLL
    for (u32 first = threadIdx.x; first < tile.count; first += kBatch * kMostThreads) {
      Destination own[kBatch];
      u32 word[kBatch];
      FGC_UNROLL
      for (u32 k = 0, p = first; k < kBatch; ++k, p += kMostThreads) {
        own[k] = {p < tile.count ? load_last(pass.destinations[tile.begin + p])
                                 : Destination::kCopy};
      }
      FGC_UNROLL
      for (u32 k = 0, p = first; k < kBatch; ++k, p += kMostThreads) {
        word[k] = word_of(pass.bucket(tile.segment, own[k].bin()), own[k].is_copy(),
                          p + shifts[own[k].bin()]);
      }
      FGC_UNROLL
      for (u32 k = 0, p = first; k < kBatch; ++k, p += kMostThreads) {
        if (p < tile.count) {
          words[own[k].key()] = word[k];
        }
      }
    }
  }
};

// This may be done `again` for a payload with the same words, unless put() has overwritten the
// record.
template <class Payload>
void bring_back(Launcher& run, const Sort& sort, const Payload& payload, bool again = false) {
  const Span<u32> brought = sort.second ? sort.second->destinations : Span<u32>{};
  if (sort.second && !again) {
    run(BringBack<Payload>{payload, sort.buckets, *sort.second, true, {}});
  }
  run(BringBack<Payload>{payload, sort.buckets, sort.first, false, brought});
}

}  // namespace flaggems_cpp::cuda
