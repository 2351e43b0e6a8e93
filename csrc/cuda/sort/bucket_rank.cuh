// The stage that ranks the keys within each bucket. A block owns buckets.
#pragma once

#include "cuda/keys/plan.cuh"
#include "cuda/sort/block_rank.cuh"

namespace flaggems_cpp::cuda {

// A link says, in one word, all that first-appearance order needs to know about a slice: the first
// slice of its group, or if it is that slice this flag and the group's size.
inline constexpr u32 kFirstLink = 1U << 31;

// What RankGroups writes besides the number of groups in each bucket.
struct RankOutputs {
  bool ranks;    // Per slot: the number of smaller groups in the bucket.
  bool sizes;    // Per group.
  bool keys;     // Per group, with their tails if those have moved.
  bool firsts;   // Per group.
  bool tails;    // Tell apart slices with equal keys.
  bool links;    // Per slot, in place of its tag, and then nothing else.
  bool members;  // All keys' numbers in sorted order; a group's start then replaces its size.

  FGC_INLINE bool counted() const { return sizes || members; }

  FGC_INLINE RankOutputs under(const Plan& plan) const {
    RankOutputs own = *this;
    own.keys = keys && plan.decodes;
    own.tails = tails && plan.tails;
    return own;
  }

  // Counted copies have no slots, so their tails cannot be read nor their members listed.
  FGC_INLINE RankOutputs granted(bool counts_copies, bool undecodable) const {
    RankOutputs own = *this;
    own.keys = keys && !undecodable;
    own.links = links && !(counts_copies && tails);
    own.tails = tails && !counts_copies;
    own.members = members && !counts_copies;
    own.firsts = firsts || undecodable;
    return own;
  }
};

struct RankTask {
  Buckets buckets;
  RankOutputs outputs;
  const Plan* plan;  // If there is one, it says whether there are keys to write, and tails to read.
  Tails tails;
  Span<i64> order;  // For the members, which also need the table's keys_before.
};

template <class Policy>
struct RankGroups : RankTask {
  static constexpr Traits kTraits{Policy::kThreads, Policy::kPerMultiprocessor};
  using Shared = TrieMemory<Policy>;
  using Ranker = BucketRanker<Policy>;

  u32 blocks(u32 full) const { return min(buckets.count, full); }

  FGC_DEVICE void run(GridOf<Policy::kThreads> grid, Shared& shared) const {
    const RankOutputs wanted = this->wanted();
    for_each_bucket(grid, shared, buckets, [&](u32 b, Ranker& ranker) {
      ranker.split_keys(buckets.slots);
      if (wanted.tails) {
        ranker.split_by_tails(tails, plan->exact * tails.view.codec.width, buckets.slots.tag);
      }
      if (wanted.keys && !wanted.links) {
        write_keys(ranker);
      }
      if (wanted.links || wanted.counted()) {
        ranker.count_members();
      }
      write_groups(b, ranker, wanted);
    });
  }

  FGC_DEVICE RankOutputs wanted() const {
    return (plan != nullptr ? outputs.under(*plan) : outputs)
        .granted(buckets.counts_copies.raised(), buckets.undecodable.raised());
  }

  // All but their keys. The members must be counted, if that is wanted.
  FGC_DEVICE void write_groups(u32 b, Ranker& ranker, const RankOutputs& wanted) const {
    if (threadIdx.x == 0) {
      buckets.table.groups(b) = ranker.cells() + ranker.has_copies();
    }
    if (wanted.links) {
      write_links(ranker);
      return;
    }
    write_ranks_and_sizes(ranker, wanted);
    if (wanted.firsts || wanted.members) {
      ranker.load(buckets.slots.tag);
    }
    if (wanted.firsts) {
      ranker.pick_smallest(ranker.words);
      write_entries(ranker, buckets.slots.tag, buckets.table.first_copy(b));
    }
    if (wanted.members) {
      write_members(b, ranker);
    }
  }

  // Writes the value that was picked for each cell, plus `base`.
  FGC_DEVICE void write_entries(const Ranker& ranker, Span<u32> array, u32 for_copies,
                                u32 base = 0) const {
    if (threadIdx.x < ranker.has_copies()) {
      array[ranker.first_slot] = for_copies;
    }
    for_cells(ranker, [&](u64 slot, u32 cell) { array[slot] = base + ranker.picked(cell); });
  }

  // Calls f(the slot of a cell's entries, the cell).
  template <class F>
  static FGC_DEVICE void for_cells(const Ranker& ranker, F f) {
    const u64 first = ranker.first_slot + ranker.has_copies();
    FGC_UNROLL_BY_4
    for (u32 cell = threadIdx.x; cell < ranker.cells(); cell += Policy::kThreads) {
      f(first + cell, cell);
    }
  }

  FGC_DEVICE void write_keys(Ranker& ranker) const {
    const u64 splitter = ranker.facts.range.splitter;
    FGC_NO_UNROLL
    for (int word = 0; word < (ranker.wide() ? 2 : 1); ++word) {
      const Span<u32> array = word == 0 ? buckets.slots.low : buckets.slots.high;
      if (ranker.wide()) {
        ranker.load(array);
      }
      ranker.pick_common(ranker.words);
      write_entries(ranker, array, static_cast<u32>(splitter >> 32 * word),
                    ranker.wide() ? 0 : static_cast<u32>(splitter));
    }
  }

  FGC_DEVICE void write_ranks_and_sizes(const Ranker& ranker, const RankOutputs& wanted) const {
    const Slots& slots = buckets.slots;
    if (wanted.counted()) {
      if (wanted.members) {
        ranker.find_starts();
      }
      if (threadIdx.x < ranker.has_copies()) {
        slots.size[ranker.first_slot] = 0;
      }
      for_cells(ranker, [&](u64 slot, u32 cell) {
        slots.size[slot] =
            static_cast<u16>(wanted.members ? ranker.start_of(cell) : ranker.size_of(cell));
      });
    }
    if (wanted.ranks) {
      // Only the cascade wants to know which keys are alone, and it never follows decodable ones.
      const auto write = [&](auto flag_of) {
        ranker.owned().each([&](u32 k) {
          slots.rank[ranker.slot(k)] =
              static_cast<u16>((ranker.cell(k) + ranker.has_copies()) | flag_of(k));
        });
      };
      if (wanted.counted() && !wanted.keys && !wanted.tails) {
        write([&](u32 k) { return ranker.size_of(ranker.cell(k)) == 1 ? kAloneInBucket : 0; });
      } else {
        write([](u32 /*k*/) { return 0U; });
      }
    }
  }

  FGC_DEVICE void write_links(Ranker& ranker) const {
    const Span<u32> tags = buckets.slots.tag;
    ranker.load(tags);
    ranker.pick_smallest(ranker.words);
    ranker.owned().each([&](u32 k) {
      const u32 first = ranker.picked(ranker.cell(k));
      tags[ranker.slot(k)] =
          first == ranker.words[k] ? kFirstLink | ranker.size_of(ranker.cell(k)) : first;
    });
  }

  // The words are the tags. Once they have split the cells, a key's cell is its position.
  FGC_DEVICE void write_members(u32 b, Ranker& ranker) const {
    ranker.split(ranker.words, bit_length(tails.view.count - 1));
    ranker.pick_common(ranker.words);
    const u32 first = buckets.table.keys_before(b);
    block_for<Policy::kThreads>(ranker.facts.fill, [&](u32 position) {
      store_output(&order[first + position], ranker.picked(position));
    });
  }
};

}  // namespace flaggems_cpp::cuda
