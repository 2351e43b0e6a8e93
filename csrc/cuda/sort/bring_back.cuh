// Brings a word from each key's slot back to the key's place in the input, by the partition's
// record.
//
// Reading the slots in the order in which a tile wrote them takes a request to L2 for each run,
// where the input's order would take one for each key.
//
// A `Payload` has:
//   slots                             an array, with something for each slot
//   of_bucket(b)                      something for each bucket
//   word(those two, it is a copy)     the word of a key; a copy has no slot, and gets 0 for it
//   put(tile, its keys' words)        which the block calls
#pragma once

#include "cuda/primitives/cache.cuh"
#include "cuda/sort/sample_sort.cuh"

namespace flaggems_cpp::cuda {

// Undoes one pass, unless the sort has failed. A block owns a tile.
template <class Payload>
struct BringBack {
  static constexpr Traits kTraits{kMostThreads, 2};
  static constexpr u32 kBatch = 8;
  // For the first bin its shift and of_bucket(). The tile's words follow the last.
  using Shared = uint2;

  Payload payload;
  Buckets buckets;
  Pass pass;
  // With two passes, undoing the second leaves its words in the place of its record, from where
  // undoing the first takes them.
  bool in_place;
  Span<u32> brought;

  u32 blocks(u32 /*full*/) const { return pass.tiles.count(); }
  u32 shared_bytes() const {
    return pass.bins * sizeof(Shared) + pass.tiles.largest() * sizeof(u32);
  }

  FGC_DEVICE void run(GridOf<kMostThreads> grid, Shared& shared) const {
    const Tile tile = pass.tiles[grid.block];
    if (tile.count == 0 || buckets.failed.raised()) {
      return;
    }
    uint2* const bins = &shared;
    u32* const words = reinterpret_cast<u32*>(bins + pass.bins);
    pass.prefetch_record(tile);
    map_strided(
        threadIdx.x, kMostThreads, pass.bins,
        [&](u32 bin) {
          return uint2{pass.shift(grid.block, bin),
                       payload.of_bucket(pass.bucket(tile.segment, bin))};
        },
        [&](u32 bin, uint2 own) { bins[bin] = own; });
    __syncthreads();
    if (brought) {
      collect(tile, bins, words, brought, [&](u32 of_slot, u32 of_bucket, bool is_copy) {
        return is_copy ? Payload::word(0, of_bucket, true) : of_slot;
      });
    } else {
      collect(tile, bins, words, payload.slots, [&](u32 of_slot, u32 of_bucket, bool is_copy) {
        return Payload::word(of_slot, of_bucket, is_copy);
      });
    }
    __syncthreads();
    if (in_place) {
      FGC_UNROLL_BY_4
      for (u32 i = threadIdx.x; i < tile.count; i += kMostThreads) {
        pass.destinations[u64{tile.begin} + i] = words[i];
      }
    } else {
      payload.put(tile, words);
    }
  }

 private:
  template <class T, class WordOf>
  FGC_DEVICE void collect(const Tile& tile, const uint2* bins, u32* words, Span<T> slots,
                          WordOf word_of) const {
    FGC_NO_UNROLL
    for (u32 first = threadIdx.x; first < tile.count; first += kBatch * kMostThreads) {
      u32 record[kBatch];
      load_strided<kMostThreads>(pass.destinations, tile.begin + first, tile.count - first, record,
                                 Destination::kCopy);
      u32 found[kBatch];
      FGC_UNROLL
      for (u32 k = 0; k < kBatch; ++k) {
        const Destination own{record[k]};
        const u32 slot = first + k * kMostThreads + bins[own.bin()].x;
        found[k] = own.is_copy() ? 0 : slots[slot];
      }
      FGC_UNROLL
      for (u32 k = 0; k < kBatch; ++k) {
        const Destination own{record[k]};
        const u32 word = word_of(found[k], bins[own.bin()].y, own.is_copy());
        if (first + k * kMostThreads < tile.count) {
          words[own.key()] = word;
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
