// The stage that ranks buckets of whole slices. A block owns buckets, and has each in shared
// memory.
//
// Slices go to cells by interpolation. Each cell has a list of its distinct slices, which is so
// short that a slice's rank is found by walking it. If a list gets long, a few levels of the trie
// make better cells, from the highest bit in which the members of one differ.
#pragma once

#include "cuda/sort/bucket_rank.cuh"

namespace flaggems_cpp::cuda {

template <class Policy>
struct RankWhole : RankGroups<Policy> {
  static constexpr Traits kTraits{Policy::kThreads, 1};
  static constexpr u32 kThreads = Policy::kThreads;
  static constexpr u32 kCells = Policy::kCapacity;
  static constexpr u32 kLongestList = 12;
  using Base = RankGroups<Policy>;
  using Ranker = BucketRanker<Policy>;
  using Items = ThreadItems<Policy>;
  using Base::buckets;

  // A link is 0, or an item's number plus one.
  struct alignas(16) Lists {
    u32 head[kCells];  // A link below the list's length, and later below the earlier lists'.
    u32 next[Policy::kCapacity];
  };

  struct Shared {
    union {
      TrieMemory<Policy> trie;
      Lists lists;
    };
    Chunk slice[Policy::kCapacity];  // Its key's offset from the splitter, above its tail.
  };

  FGC_DEVICE void run(GridOf<kThreads> grid, Shared& shared) const {
    const RankOutputs wanted = this->wanted();
    for_each_bucket(grid, shared.trie, buckets, [&](u32 b, Ranker& ranker) {
      clear(shared.lists);
      load(shared, ranker, wanted.tails);
      interpolate(shared, ranker);
      // The outer buckets mostly reach far beyond their slices.
      FGC_NO_UNROLL
      for (bool open = b == 0 || b + 1 == buckets.count; open || !list(shared, ranker);
           open = false) {
        descend(shared, ranker);
        __syncthreads();
        clear(shared.lists);
      }
      rank(shared, ranker);
      ranker.pick_leaders(ranker.count_members());
      if (wanted.keys && !wanted.links) {
        Base::for_cells(ranker, [&](u64 slot, u32 cell) {
          Chunk leader = shared.slice[ranker.picked(cell)];
          leader.high += ranker.facts.range.splitter;
          buckets.slots.store_whole(slot, ranker.facts.range, leader);
        });
      }
      this->write_groups(b, ranker, wanted);
    });
  }

 private:
  static FGC_DEVICE const Chunk& own(const Shared& shared, u32 k) {
    return shared.slice[Items::item(k)];
  }

  // The 32 bits of a slice from bit `from` on.
  static FGC_DEVICE u32 word_of(Chunk slice, int from) {
    return static_cast<u32>(from >= 64 ? slice.high >> (from - 64)
                                       : slice.high << 1 << (63 - from) | slice.low >> from);
  }

  // Only the thread that owns a slice may read it before the next barrier.
  FGC_DEVICE void load(Shared& shared, const Ranker& ranker, bool tails) const {
    // Most buckets take one batch, and more would spill registers.
    constexpr u32 kBatch = 5;
    const auto& [fill, copies, range] = ranker.facts;
    FGC_NO_UNROLL
    for (u32 first = threadIdx.x; first < fill; first += kBatch * kThreads) {
      Chunk slice[kBatch];
      buckets.slots.template load_whole<kThreads>(ranker.first_slot + first, fill - first, range,
                                                  slice);
      FGC_UNROLL
      for (u32 k = 0, i = first; k < kBatch && i < fill; ++k, i += kThreads) {
        shared.slice[i] = {tails ? slice[k].low : 0, slice[k].high - range.splitter};
      }
    }
  }

  static FGC_DEVICE void clear(Lists& lists) {
    FGC_UNROLL
    for (u32 k = 0; k < sizeof(Lists) / sizeof(uint4) / kThreads; ++k) {
      reinterpret_cast<uint4*>(&lists)[Items::item(k)] = uint4{0, 0, 0, 0};
    }
  }

  // This and descend() leave each slice's cell in the ranker's words.
  static FGC_DEVICE void interpolate(const Shared& shared, Ranker& ranker) {
    const u64 reach = ranker.facts.range.reach;
    const int from = 64 + bit_length(reach) - 16;
    const u32 scale = (kCells << 16) / (word_of({kMaxKey, reach}, from) + 1);
    ranker.owned().each(
        [&](u32 k) { ranker.words[k] = word_of(own(shared, k), from) * scale >> 16; });
  }

  static FGC_DEVICE void descend(const Shared& shared, Ranker& ranker) {
    const bool one = ranker.cells() <= 1;
    if (one) {
      __syncthreads();
    } else {
      ranker.pick_leaders(ranker.count_members());
    }
    Chunk differing{0, 0};
    ranker.owned().each([&](u32 k) {
      const Chunk slice = own(shared, k);
      const Chunk leader = shared.slice[one ? 0 : ranker.picked(ranker.cell(k))];
      differing = {differing.low | (slice.low ^ leader.low),
                   differing.high | (slice.high ^ leader.high)};
    });
    const int bits = static_cast<int>(block_max<kThreads>(
        differing.high != 0 ? 64 + bit_length(differing.high) : bit_length(differing.low)));
    const int from = max(bits - 32, 0);
    ranker.owned().fill(ranker.words, [&](u32 k) { return word_of(own(shared, k), from); });
    ranker.split_most(ranker.words, bits - from);
    ranker.owned().each([&](u32 k) { ranker.words[k] = ranker.cell(k); });
  }

  // The lists must be empty. Returns false if one got too long. Begins and ends with a barrier.
  static FGC_DEVICE bool list(Shared& shared, const Ranker& ranker) {
    Lists& lists = shared.lists;
    __syncthreads();
    bool crowded = false;
    ranker.owned().each_in_step([&](u32 k, bool owns) {
      if (owns && !crowded) {
        crowded = !enter(shared, Items::item(k), lists.head[ranker.words[k]]);
      }
    });
    return !block_any(crowded);
  }

  // Appends a slice to a list, unless that has an equal one. Returns false if the list is too long.
  static FGC_DEVICE bool enter(Shared& shared, u32 item, u32& head) {
    const Chunk slice = shared.slice[item];
    u32 found = atomicCAS(&head, 0U, item + 1);
    u32 steps = found >> 16 < kLongestList ? 0 : kLongestList;
    found &= 0xffff;
    FGC_NO_UNROLL
    for (; found != 0 && steps < kLongestList && !(shared.slice[found - 1] == slice); ++steps) {
      found = atomicCAS(&shared.lists.next[found - 1], 0U, item + 1);
    }
    if (found == 0) {
      atomicAdd(&head, 1U << 16);
    }
    return steps < kLongestList;
  }

  // Gives the ranker a cell for each distinct slice.
  static FGC_DEVICE void rank(Shared& shared, Ranker& ranker) {
    Lists& lists = shared.lists;
    ranker.set_cells(number(lists), [&](u32 k) {
      const Chunk slice = own(shared, k);
      const u32 head = lists.head[ranker.words[k]];
      u32 smaller = head >> 16;
      FGC_NO_UNROLL
      for (u32 link = head & 0xffff; link != 0; link = lists.next[link - 1]) {
        if (link - 1 != Items::item(k)) {
          const Chunk other = shared.slice[link - 1];
          smaller += other.high < slice.high || (other.high == slice.high && other.low < slice.low);
        }
      }
      return smaller;
    });
  }

  // Returns the sum of the lists' lengths. Ends with a barrier.
  static FGC_DEVICE u32 number(Lists& lists) {
    struct alignas(16) Heads {
      u32 at[Policy::kItems];
    };
    Heads& stored = reinterpret_cast<Heads*>(lists.head)[threadIdx.x];
    Heads heads = stored;
    u32 sum = 0;
    FGC_UNROLL
    for (const u32 head : heads.at) {
      sum += head >> 16;
    }
    Scan scan = block_scan<kThreads>(sum);
    FGC_UNROLL
    for (u32& head : heads.at) {
      const u32 length = head >> 16;
      head = scan.before << 16 | (head & 0xffff);
      scan.before += length;
    }
    stored = heads;
    __syncthreads();
    return scan.total;
  }
};

}  // namespace flaggems_cpp::cuda
