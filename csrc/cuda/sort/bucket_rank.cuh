// The stages that rank the keys within each bucket. In all of them a block owns buckets.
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
  bool keys;     // Per group, as offsets.
  bool firsts;   // Per group.
  bool tails;    // Tell apart slices with equal keys.
  bool links;    // Per slot, in place of its tag, and then nothing else.
  bool members;  // All keys' numbers in sorted order; a group's start then replaces its size.

  FGC_INLINE bool needs_tags() const { return firsts || tails || links || members; }

  FGC_INLINE RankOutputs under(const Plan& plan) const {
    RankOutputs own = *this;
    own.keys = keys && plan.decodes;
    own.tails = tails && plan.tails;
    return own;
  }

  // Counted copies have no slots, so their tails cannot be read nor their members listed.
  FGC_INLINE RankOutputs granted(bool counts_copies) const {
    RankOutputs own = *this;
    own.links = links && !(counts_copies && tails);
    own.tails = tails && !counts_copies;
    own.members = members && !counts_copies;
    own.firsts = firsts || (members && counts_copies);
    return own;
  }
};

template <class Policy>
struct RankGroups {
  static constexpr Traits kTraits{Policy::kThreads, Policy::kPerMultiprocessor};
  using Shared = TrieMemory<Policy>;
  using Ranker = BucketRanker<Policy>;

  Buckets buckets;
  RankOutputs outputs;
  const Plan* plan;  // If there is one, it says whether there are keys to write, and tails to read.
  Tails tails;
  Span<i64> order;  // For the members, which also need the table's keys_before.

  u32 blocks(u32 full) const { return min(buckets.count, full); }

  FGC_DEVICE void run(GridOf<Policy::kThreads> grid, Shared& shared) const {
    const RankOutputs wanted =
        (plan != nullptr ? outputs.under(*plan) : outputs).granted(buckets.counts_copies.raised());
    for_each_bucket(grid, shared, buckets, [&](u32 b, Ranker& ranker) {
      if (wanted.tails) {
        ranker.split_by_tails(tails, plan->exact * tails.view.codec.width, buckets.slots.tag);
      }
      if (threadIdx.x == 0) {
        buckets.table.groups(b) = ranker.cells() + ranker.has_copies();
      }
      if (wanted.links) {
        write_links(b, ranker);
        return;
      }
      if (wanted.keys) {
        write_keys(ranker);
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
    });
  }

  // Writes the value that was picked for each cell.
  FGC_DEVICE void write_entries(const Ranker& ranker, Span<u32> array, u32 for_copies) const {
    if (threadIdx.x < ranker.has_copies()) {
      array[ranker.first_slot] = for_copies;
    }
    const u32 first = ranker.first_slot + ranker.has_copies();
    block_for<Policy::kThreads>(ranker.cells(),
                                [&](u32 cell) { array[first + cell] = ranker.picked(cell); });
  }

  FGC_DEVICE void write_keys(Ranker& ranker) const {
    FGC_NO_UNROLL
    for (int word = 0; word < (ranker.wide() ? 2 : 1); ++word) {
      const Span<u32> array = word == 0 ? buckets.slots.low : buckets.slots.high;
      if (ranker.wide()) {
        ranker.load(array);
      }
      ranker.pick_common(ranker.words);
      write_entries(ranker, array, 0);
    }
  }

  FGC_DEVICE void write_ranks_and_sizes(const Ranker& ranker, const RankOutputs& wanted) const {
    const Slots& slots = buckets.slots;
    const bool counted = wanted.sizes || wanted.members;
    if (counted) {
      ranker.count_members();
      if (wanted.members) {
        ranker.find_starts();
      }
      if (threadIdx.x < ranker.has_copies()) {
        slots.size[ranker.first_slot] = 0;
      }
      const u32 first = ranker.first_slot + ranker.has_copies();
      block_for<Policy::kThreads>(ranker.cells(), [&](u32 cell) {
        slots.size[first + cell] =
            static_cast<u16>(wanted.members ? ranker.start_of(cell) : ranker.size_of(cell));
      });
    }
    if (wanted.ranks) {
      // Only the cascade wants to know which keys are alone, and it never follows decodable ones.
      const bool flags = counted && !wanted.keys && !wanted.tails;
      ranker.owned().each([&](u32 k) {
        const bool alone = flags && ranker.size_of(ranker.cell(k)) == 1;
        slots.rank[ranker.slot(k)] =
            static_cast<u16>((ranker.cell(k) + ranker.has_copies()) | (alone ? kAloneInBucket : 0));
      });
      if (threadIdx.x == 0) {
        slots.rank[ranker.first_slot + buckets.copies_offset()] = 0;
      }
    }
  }

  // The copies all get their first slice, without the flag; GatherLinks adds that.
  FGC_DEVICE void write_links(u32 b, Ranker& ranker) const {
    const Span<u32> tags = buckets.slots.tag;
    ranker.load(tags);
    ranker.count_members();
    ranker.pick_smallest(ranker.words);
    ranker.owned().each([&](u32 k) {
      const u32 first = ranker.picked(ranker.cell(k));
      tags[ranker.slot(k)] =
          first == ranker.words[k] ? kFirstLink | ranker.size_of(ranker.cell(k)) : first;
    });
    if (threadIdx.x == 0) {
      tags[ranker.first_slot + buckets.copies_offset()] = buckets.table.first_copy(b);
    }
  }

  // The words are the tags. Once they have split the cells, a key's cell is its position.
  FGC_DEVICE void write_members(u32 b, Ranker& ranker) const {
    ranker.split(ranker.words, bit_length(tails.view.count - 1), false);
    ranker.pick_common(ranker.words);
    const u32 first = buckets.table.keys_before(b);
    block_for<Policy::kThreads>(ranker.facts.fill, [&](u32 position) {
      store_output(&order[first + position], ranker.picked(position));
    });
  }
};

// For keys that all differ: writes their lowest `index_bits` bits in sorted order. Needs the
// table's keys_before.
template <class Policy>
struct RankOrder {
  static constexpr Traits kTraits{Policy::kThreads, Policy::kPerMultiprocessor};
  using Shared = TrieMemory<Policy>;

  Buckets buckets;
  int index_bits;
  Span<i64> order;

  u32 blocks(u32 full) const { return min(buckets.count, full); }

  FGC_DEVICE void run(GridOf<Policy::kThreads> grid, Shared& shared) const {
    for_each_bucket(grid, shared, buckets, [&](u32 b, BucketRanker<Policy>& ranker) {
      FGC_ASSERT(ranker.all_alone() && ranker.facts.copies <= 1);
      const u32 splitter = static_cast<u32>(buckets.table.splitter(b));
      const u32 first = buckets.table.keys_before(b) + ranker.facts.copies;
      const u32 mask = static_cast<u32>(low_mask(index_bits));
      if (threadIdx.x < ranker.facts.copies) {
        order[first - 1] = splitter & mask;
      }
      if (ranker.wide()) {
        ranker.load(buckets.slots.low);
      }
      ranker.pick_common(ranker.words);
      block_for<Policy::kThreads>(ranker.facts.fill, [&](u32 position) {
        store_output(&order[first + position], (splitter + ranker.picked(position)) & mask);
      });
    });
  }
};

}  // namespace flaggems_cpp::cuda
