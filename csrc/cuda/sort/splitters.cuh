// Chooses the splitters of a partition: quantiles of a sample of the keys.
#pragma once

#include "cuda/keys/key_source.cuh"
#include "cuda/sort/block_rank.cuh"

namespace flaggems_cpp::cuda {

// Takes a sample in sorted order, a run of equal keys at a time, and fills the buckets' splitters.
struct Quantiles {
  Buckets buckets;
  u64 ratio;  // Buckets per sample, times 2^32.
  u32 most_copies;

  static FGC_INLINE Quantiles of(const Buckets& buckets, const BucketShape& shape) {
    return {buckets, shape.per_sample, shape.most_copies};
  }

  // `copies` samples from `position` on are `key`. Thread `own` of `threads` calls this.
  // As many as `others` before them are taken to be that too, but are no reason to count copies.
  FGC_DEVICE void put(u32 position, u32 copies, u64 key, u32 own = 0, u32 threads = 1,
                      u32 others = 0) const {
    const u32 last = min(static_cast<u32>((position + copies) * ratio >> 32), buckets.count - 1);
    FGC_NO_UNROLL
    for (u32 b = static_cast<u32>((position - others) * ratio >> 32) + 1 + own; b <= last;
         b += threads) {
      buckets.table.splitter(b) = key;
      buckets.counts_copies.raise_if(copies > most_copies);
    }
    // Key 0 is a splitter whatever the sample says.
    buckets.counts_copies.raise_if(key == 0 && copies > most_copies);
  }

  // Puts all of a trie's cells, which start at `position`.
  template <class Policy, class KeyOf>
  FGC_DEVICE void put_cells(const Trie<Policy>& trie, u32 position, KeyOf key_of) const {
    const u32 leads = trie.count_members();
    trie.find_starts();
    trie.owned().each([&](u32 k) {
      if ((leads >> k & 1) != 0) {
        put(position + trie.start_of(trie.cell(k)), trie.size_of(trie.cell(k)), key_of(k));
      }
    });
  }
};

// For a sample that every block can afford to read. A few random samples cut it into slabs; a block
// owns the slab that ends at one of them, or the one after all. What a block has no room for takes
// the slab's end, which can only make the splitters worse.
template <class Policy>
struct RankSlabs {
  static constexpr Traits kTraits{Policy::kThreads, 1};
  static constexpr u32 kThreads = Policy::kThreads;
  static constexpr u32 kMostEnds = 128;
  static constexpr u32 kInFlight = 16;

  struct Shared {
    TrieMemory<Policy> trie;
    u32 listed;
  };

  Span<u64> keys;
  Sampler sampler;  // Picks the sample from the keys.
  u32 samples;
  Sampler end_sampler;  // Picks the slabs' ends from the sample.
  u32 ends;
  Quantiles quantiles;

  // The lengths of slabs vary exponentially, so they get many times their mean for room.
  static FGC_INLINE u32 ends_for(u32 samples) {
    return min(clamp(16 * samples / Policy::kCapacity, 16U, u32{kMostEnds}), samples);
  }

  u32 blocks(u32 /*full*/) const { return ends + 1; }

  FGC_DEVICE u64 sample(u32 k) const { return keys[sampler.position(k)]; }

  FGC_DEVICE void run(GridOf<kThreads> grid, Shared& shared) const {
    quantiles.buckets.empty(grid);
    if (const Slab own = find_slab(grid.block); own.exists) {
      rank_slab(shared, own);
    }
  }

  struct Slab {
    bool exists;  // Not if an earlier one has the same end.
    u64 low;
    u64 high;
  };

  // Every warp works this out for itself.
  FGC_DEVICE Slab find_slab(u32 slab) const {
    const bool last = slab == ends;
    u64 others[kMostEnds / 32];
    FGC_UNROLL
    for (u32 k = 0; k < kMostEnds / 32; ++k) {
      others[k] = sample(end_sampler.position(min(32 * k + lane(), ends - 1)));
    }
    const u64 high =
        last ? low_mask(quantiles.buckets.key_bits) : sample(end_sampler.position(slab));
    u64 low = 0;
    bool repeated = false;
    FGC_UNROLL
    for (u32 k = 0; k < kMostEnds / 32; ++k) {
      low = others[k] < high ? max(low, others[k] + 1) : low;
      repeated |= others[k] == high && 32 * k + lane() < slab;
    }
    return {!warp_any(repeated), warp_max(low), high};
  }

  // Looks at sample `first` and at every kThreads-th after it. Counts those below the slab, and
  // returns a bit for each of the few in it.
  FGC_DEVICE u32 sift(const Slab& slab, u32 first, u32& below) const {
    u64 key[kInFlight];
    const auto load_all = [&](auto sample_at) {
      FGC_UNROLL
      for (u32 k = 0; k < kInFlight; ++k) {
        key[k] = k * kThreads < samples - first ? sample_at(k * kThreads) : kMaxKey;
      }
    };
    if (sampler.step == 0) {
      load_all([&](u32 ahead) { return keys[u64{first} + ahead]; });
    } else {
      load_all([&](u32 ahead) { return sample(first + ahead); });
    }
    u32 lower = 0;
    u32 higher = 0;
    FGC_UNROLL
    for (u32 k = 0; k < kInFlight; ++k) {
      lower |= key[k] < slab.low ? 1U << k : 0;
      higher |= key[k] > slab.high ? 1U << k : 0;
    }
    below += __popc(lower);
    return ~(lower | higher) &
           ((1U << min(ceil_div(samples - first, u32{kThreads}), u32{kInFlight})) - 1);
  }

  FGC_DEVICE void rank_slab(Shared& shared, const Slab& slab) const {
    __syncthreads();
    if (threadIdx.x == 0) {
      shared.listed = 0;
    }
    __syncthreads();
    u32 below = 0;
    u32 copies = 0;  // Of the slab's end, which are not listed.
    FGC_NO_UNROLL
    for (u32 first = threadIdx.x; first < samples; first += kInFlight * kThreads) {
      FGC_NO_UNROLL
      for (u32 inside = sift(slab, first, below); inside != 0; inside &= inside - 1) {
        const u64 key = sample(first + trailing_zeros(inside) * kThreads);
        if (key == slab.high) {
          ++copies;
        } else if (const u32 entry = atomicAdd(&shared.listed, 1U); entry < Policy::kCapacity) {
          shared.trie.key[entry] = key - slab.low;
        }
      }
    }
    below = block_sum<kThreads>(below);
    copies = block_sum<kThreads>(copies);
    const u32 listed = min(shared.listed, u32{Policy::kCapacity});
    quantiles.put(below + shared.listed, copies, slab.high, threadIdx.x, kThreads,
                  shared.listed - listed);

    Trie<Policy> trie(shared.trie, listed);
    u64 offset[Policy::kItems];
    trie.owned().fill(offset, [&](u32 k) { return shared.trie.key[ThreadItems<Policy>::item(k)]; });
    typename Trie<Policy>::Words words;
    trie.split_numbers(
        words, 0, bit_length(slab.high - slab.low),
        [&](u32 k) { return static_cast<u32>(offset[k]); },
        [&](u32 k) { return static_cast<u32>(offset[k] >> 32); });
    quantiles.put_cells(trie, below, [&](u32 k) { return slab.low + offset[k]; });
  }
};

// For a larger sample, which has been partitioned into buckets of its own. Needs their keys_before.
template <class Policy>
struct RankQuantiles {
  static constexpr Traits kTraits{Policy::kThreads, Policy::kPerMultiprocessor};
  using Shared = TrieMemory<Policy>;

  Buckets sample;
  Quantiles quantiles;

  u32 blocks(u32 full) const { return min(sample.count, full); }

  FGC_DEVICE void run(GridOf<Policy::kThreads> grid, Shared& shared) const {
    quantiles.buckets.empty(grid);
    for_each_bucket(grid, shared, sample, [&](u32 b, BucketRanker<Policy>& ranker) {
      ranker.split_keys(sample.slots);
      const u64 splitter = ranker.facts.range.splitter;
      const u32 first = sample.table.keys_before(b);
      quantiles.put(first, ranker.facts.copies, splitter, threadIdx.x, Policy::kThreads);
      quantiles.put_cells(ranker, first + ranker.facts.copies, [&](u32 k) {
        const u64 slot = ranker.slot(k);
        return ranker.wide() ? u64{sample.slots.high[slot]} << 32 | sample.slots.low[slot]
                             : splitter + ranker.words[k];
      });
    });
  }
};

}  // namespace flaggems_cpp::cuda
