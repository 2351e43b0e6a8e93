// One bucket in the hands of one block: what the stages that rank buckets have in common.
#pragma once

#include "cuda/primitives/cache.cuh"
#include "cuda/sort/buckets.cuh"
#include "cuda/sort/trie.cuh"

namespace flaggems_cpp::cuda {

// The part of each slice that its key leaves out.
struct Tails {
  SliceView view;
  Flag nan;
};

// Sorts the bucket's keys into the trie's cells.
template <class Policy>
class BucketRanker : public Trie<Policy> {
 public:
  using Base = Trie<Policy>;
  using Base::kThreads;

  // Small enough to fetch for the next bucket while this one is ranked.
  struct Facts {
    u32 fill;
    u32 copies;
    KeyRange range;

    static FGC_DEVICE Facts of(const Buckets& buckets, u32 b) {
      return {buckets.table.fill(b), buckets.table.copies(b), buckets.range(b)};
    }
  };

  FGC_DEVICE BucketRanker(typename Base::Memory& memory, const Buckets& buckets, u32 b,
                          const Facts& own)
      : Base(memory, own.fill), facts(own), first_slot(buckets.first_slot(b)) {
    FGC_ASSERT(own.fill < buckets.capacity);
  }

  // The first split. Registers hold 32 bits of each key at a time, so a wide bucket is read twice.
  FGC_DEVICE void split_keys(const Slots& slots) {
    this->split_numbers(
        words, facts.range.splitter, bit_length(facts.range.reach),
        [&](u32 k) { return slots.low[slot(k)]; }, [&](u32 k) { return slots.high[slot(k)]; });
  }

  // In 64 bits, so that k becomes a constant offset from one address.
  FGC_DEVICE u64 slot(u32 k) const { return u64{first_slot + threadIdx.x} + k * kThreads; }
  FGC_DEVICE bool wide() const { return facts.range.wide(); }
  FGC_DEVICE u32 has_copies() const { return min(facts.copies, 1U); }

  FGC_DEVICE void load(Span<u32> array) {
    this->owned().fill(words, [&](u32 k) { return array[slot(k)]; });
  }

  // Tells apart the slices that share a key by their tails in the input, four bytes at a time. Only
  // tied slices are read; they are listed first, so that whole warps do that.
  FGC_DEVICE void split_by_tails(const Tails& tails, int first_byte, Span<u32> tags) {
    if (this->all_alone()) {
      return;
    }
    this->count_members();
    u32 tied = 0;
    this->owned().each([&](u32 k) { tied |= (this->size_of(this->cell(k)) > 1 ? 1U : 0U) << k; });
    const Scan listed = block_scan<kThreads>(__popc(tied));
    u32* const list = this->memory().cells.value;
    // Calls f(k, its entry in the list) for the tied keys.
    const auto each_tied = [&](auto f) {
      u32* entry = list + listed.before;
      FGC_UNROLL
      for (u32 k = 0; k < Policy::kItems; ++k) {
        if ((tied >> k & 1) != 0) {
          f(k, *entry++);
        }
      }
    };
    FGC_NO_UNROLL
    for (int byte = first_byte; byte < tails.view.slice_bytes() && !this->all_alone(); byte += 4) {
      __syncthreads();
      each_tied([&](u32 k, u32& entry) { entry = static_cast<u32>(slot(k)); });
      __syncthreads();
      with_width(tails.view.codec.width, [&](auto zero) {
        read_tails<decltype(zero)>(tails, tags, list, listed.total, byte);
      });
      __syncthreads();
      FGC_UNROLL
      for (u32& word : words) {
        word = 0;
      }
      each_tied([&](u32 k, u32 entry) { words[k] = entry; });
      this->split(words, 32, 0);
    }
  }

  Facts facts;
  u32 first_slot;
  typename Base::Words words;  // After split_keys() the offsets, unless the bucket is wide.

 private:
  // Replaces each slot in the list by four bytes of its slice's codes, from `byte` on.
  template <class Raw>
  static FGC_DEVICE void read_tails(const Tails& tails, Span<u32> tags, u32* list, u32 count,
                                    int byte) {
    constexpr int kWidth = sizeof(Raw);
    constexpr int kCodes = kWidth < 4 ? 4 / kWidth : 1;
    const SliceView& view = tails.view;
    const int last = static_cast<int>(view.length) - 1;
    bool nan = false;
    const auto tail_at = [&](u32 i) {
      const char* slice = view.slice(tags[list[i]]);
      u64 codes = 0;
      FGC_UNROLL
      for (int c = 0; c < kCodes; ++c) {
        const u64 code = view.code<Raw>(slice, min(byte / kWidth + c, last));
        nan |= code == static_cast<Raw>(kMaxKey);
        codes = codes << (8 * kWidth % 64) | code;
      }
      return static_cast<u32>(kWidth == 8 && byte % 8 == 0 ? codes >> 32 : codes);
    };
    FGC_NO_UNROLL
    for (u32 i = threadIdx.x; i < count; i += 2 * kThreads) {
      const u32 other = i + kThreads < count ? i + kThreads : i;
      const uint2 found{tail_at(i), tail_at(other)};
      list[i] = found.x;
      list[other] = found.y;
    }
    tails.nan.raise_if(nan && view.codec.kind == Kind::kFloat);
  }
};

// Calls f(b, its ranker) for the block's buckets, unless the sort has failed. No stage that ranks
// raises that flag, so all threads agree on it. Some buckets take longer, so after its first two a
// block takes them by ticket. There is a barrier between two calls.
template <class Policy, class F>
FGC_DEVICE void for_each_bucket(GridOf<Policy::kThreads> grid, TrieMemory<Policy>& memory,
                                const Buckets& buckets, F f) {
  using Ranker = BucketRanker<Policy>;
  if (grid.block >= buckets.count || buckets.failed.raised()) {
    return;
  }
  // The last bucket goes first. Like the first it is open at one end, which may make it slow.
  const auto bucket_of = [&](u32 turn) { return (turn == 0 ? buckets.count : turn) - 1; };
  auto next = Ranker::Facts::of(buckets, bucket_of(grid.block));
  FGC_NO_UNROLL
  for (u32 turn = grid.block, ahead = turn + grid.blocks; turn < buckets.count;) {
    const auto facts = next;
    u32 ticket = 0;
    if (ahead < buckets.count) {
      ticket = threadIdx.x == 0 ? atomicAdd(buckets.tickets, 1U) : 0;
      next = Ranker::Facts::of(buckets, bucket_of(ahead));
      // Buckets are rarely much fuller or emptier than their neighbours.
      buckets.slots.prefetch_keys<Policy::kThreads>(buckets.first_slot(bucket_of(ahead)),
                                                    facts.fill, facts.range);
    }
    Ranker ranker(memory, buckets, bucket_of(turn), facts);
    f(bucket_of(turn), ranker);
    turn = ahead;
    ahead = turn < buckets.count ? 2 * grid.blocks + block_or<Policy::kThreads>(ticket) : kNone;
  }
}

}  // namespace flaggems_cpp::cuda
