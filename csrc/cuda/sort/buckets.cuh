// The buckets of a sample sort in global memory, and the stages that add up their sizes.
//
// Bucket b holds the keys from splitter b up to the next one, in slots of its
// own. If some splitter is so frequent that its copies would crowd their bucket, the sort *counts
// copies*: the keys that equal a splitter are then only counted, and take no slot.
#pragma once

#include "cuda/primitives/block.cuh"
#include "cuda/primitives/cache.cuh"
#include "cuda/primitives/loops.cuh"
#include "cuda/primitives/outcome.h"
#include "cuda/sort/bucket_shape.h"

namespace flaggems_cpp::cuda {

// In a slot's rank: no other key is equal.
inline constexpr u32 kAloneInBucket = 1U << 15;

// The keys that a bucket, or a bin of several, may hold.
struct KeyRange {
  u64 splitter;
  u64 reach;  // The largest offset from that.

  // Otherwise a key's low word tells all of it.
  FGC_DEVICE bool wide() const { return reach > kMaxU32; }
};

// Arrays with an entry per slot.
struct KeySlots {
  Span<u32> low;   // The key's low word,
  Span<u32> high;  // and its high word, if the range is wide.
  Span<u32> tag;   // The key's number, if wanted.

  // Gets the keys of the slots first + k * kStep, as far as those lie within `count` of the first.
  // The others are the range's first.
  template <u32 kStep, u32 kKeys>
  FGC_DEVICE void load(u32 first, u32 count, const KeyRange& range, u64 (&key)[kKeys]) const {
    const u32 base = static_cast<u32>(range.splitter);
    u32 word[kKeys];
    load_strided<kStep>(low, first, count, word, base);
    if (range.wide()) {
      u32 upper[kKeys];
      load_strided<kStep>(high, first, count, upper, static_cast<u32>(range.splitter >> 32));
      FGC_UNROLL
      for (u32 k = 0; k < kKeys; ++k) {
        key[k] = u64{upper[k]} << 32 | word[k];
      }
      return;
    }
    FGC_UNROLL
    for (u32 k = 0; k < kKeys; ++k) {
      key[k] = range.splitter + (word[k] - base);
    }
  }
};

// The codes that follow a key, where those have moved with it.
struct TailSlots {
  Span<u32> high;
  Span<u32> low;  // If they are more than four bytes.

  // Like KeySlots::load(). The others are zero.
  template <u32 kStep, u32 kKeys>
  FGC_DEVICE void load(u32 first, u32 count, u64 (&tail)[kKeys]) const {
    u32 upper[kKeys];
    u32 lower[kKeys];
    load_strided<kStep>(high, first, count, upper);
    load_strided<kStep>(low, first, low ? count : 0, lower);
    FGC_UNROLL
    for (u32 k = 0; k < kKeys; ++k) {
      tail[k] = u64{upper[k]} << 32 | lower[k];
    }
  }
};

// Ranking replaces the keys, tags and tails by entries for the bucket's groups, from its first slot
// on and with the copies first. A group's tag is the smallest of its members'.
struct Slots : KeySlots {
  TailSlots tail;
  Span<Chunk> whole;  // In the place of the words of both: each key above its tail.
  Span<u16> rank;     // Within the bucket.
  Span<u16> size;     // Of a group; 0 for the copies.

  FGC_INLINE bool has_tails() const { return whole || tail.high; }

  // Like load(), for slots that have tails.
  template <u32 kStep, u32 kKeys>
  FGC_DEVICE void load_whole(u32 first, u32 count, const KeyRange& range,
                             Chunk (&slice)[kKeys]) const {
    if (whole) {
      FGC_UNROLL
      for (u32 k = 0; k < kKeys; ++k) {
        slice[k] = k * kStep < count ? whole[u64{first} + k * kStep] : Chunk{0, 0};
      }
      return;
    }
    u64 keys[kKeys];
    u64 tails[kKeys];
    tail.load<kStep>(first, count, tails);
    load<kStep>(first, count, range, keys);
    FGC_UNROLL
    for (u32 k = 0; k < kKeys; ++k) {
      slice[k] = {tails[k], keys[k]};
    }
  }

  FGC_DEVICE void store_whole(u64 slot, const KeyRange& range, Chunk slice) const {
    if (whole) {
      whole[slot] = slice;
      return;
    }
    low[slot] = static_cast<u32>(slice.high);
    if (range.wide()) {
      high[slot] = static_cast<u32>(slice.high >> 32);
    }
    tail.high[slot] = static_cast<u32>(slice.low >> 32);
    if (tail.low) {
      tail.low[slot] = static_cast<u32>(slice.low);
    }
  }

  // Has L2 fetch the keys and any tails of some slots. A block calls this.
  template <u32 kBlockThreads>
  FGC_DEVICE void prefetch_keys(u32 first, u32 count, const KeyRange& range) const {
    if (whole) {
      prefetch_range<kBlockThreads>(whole, first, count);
      return;
    }
    prefetch_range<kBlockThreads>(low, first, count);
    prefetch_range<kBlockThreads>(high, first, range.wide() ? count : 0);
    prefetch_range<kBlockThreads>(tail.high, first, tail.high ? count : 0);
    prefetch_range<kBlockThreads>(tail.low, first, tail.low ? count : 0);
  }
};

// Arrays with an entry per bucket, in one buffer.
struct BucketTable {
  static constexpr u32 kWords = 9;

  Span<u32> words;
  u32 stride;  // Even.

  FGC_DEVICE u64& splitter(u32 b) const { return words.as<u64>()[b]; }
  FGC_DEVICE u32& fill(u32 b) const { return words[2 * stride + b]; }
  FGC_DEVICE u32& copies(u32 b) const { return words[3 * stride + b]; }
  FGC_DEVICE u32& first_copy(u32 b) const { return words[4 * stride + b]; }
  FGC_DEVICE u32& groups(u32 b) const { return words[5 * stride + b]; }
  FGC_DEVICE u32& groups_before(u32 b) const { return words[6 * stride + b]; }
  FGC_DEVICE u32& keys_before(u32 b) const { return words[7 * stride + b]; }

  FGC_INLINE Span<u32> fills() const { return words.from(2 * stride); }
  // Those of a first pass that a second follows.
  FGC_INLINE Span<u32> bin_fills() const { return words.from(8 * stride); }
};

struct Buckets {
  Slots slots;
  BucketTable table;
  u32 count;
  u32 capacity;
  int key_bits;
  Flag counts_copies;
  // A bucket overflowed, or a slice did not fit a guessed plan. Nothing is valid then.
  Flag failed;
  // The groups' keys and tails do not tell their values.
  Flag undecodable{};
  u32* tickets = nullptr;  // By which blocks take buckets to rank.

  FGC_DEVICE u32 first_slot(u32 b) const { return b * capacity; }

  // That of `buckets` buckets from b on, by their ends().
  FGC_DEVICE KeyRange range(u32 b, u32 buckets, const Chunk& ends) const {
    const u64 last =
        b + buckets == count ? low_mask(key_bits) : ends.high - (ends.high != ends.low ? 1 : 0);
    return {ends.low, last - ends.low};
  }

  FGC_DEVICE KeyRange range(u32 b, u32 buckets = 1) const {
    return range(b, buckets, ends(b, buckets));
  }

  FGC_DEVICE Chunk ends(u32 b, u32 buckets) const {
    return {table.splitter(b), table.splitter(min(b + buckets, count - 1))};
  }

  // Readies the table for a partition.
  template <u32 kBlockThreads>
  FGC_DEVICE void empty(GridOf<kBlockThreads> grid) const {
    grid_for(grid, count, [&](u32 b) {
      table.fill(b) = 0;
      table.bin_fills()[b] = 0;
      table.copies(b) = 0;
      table.first_copy(b) = kNone;
    });
    if (grid.thread() == 0) {
      table.splitter(0) = 0;
      *tickets = 0;
    }
  }
};

// Calls put(b, the sum of the earlier values) for every bucket with one block. Returns the total.
template <class Value, class Put>
FGC_DEVICE u32 scan_buckets(u32 count, Value value, Put put) {
  constexpr u32 kEach = 4;
  u32 total = 0;
  FGC_NO_UNROLL
  for (u32 base = 0; base < count; base += kEach * kMostThreads) {
    const u32 first = base + kEach * threadIdx.x;
    u32 values[kEach];
    u32 sum = 0;
    FGC_UNROLL
    for (u32 k = 0; k < kEach; ++k) {
      values[k] = first + k < count ? value(first + k) : 0;
      sum += values[k];
    }
    const Scan scan = block_scan<kMostThreads>(sum);
    sum = total + scan.before;
    FGC_UNROLL
    for (u32 k = 0; k < kEach; ++k) {
      if (first + k < count) {
        put(first + k, sum);
      }
      sum += values[k];
    }
    total += scan.total;
  }
  return total;
}

// Fills the table's keys_before, after a partition.
struct SumKeys {
  static constexpr Traits kTraits{kMostThreads, 1, Scope::kOneBlock};

  Buckets buckets;

  FGC_DEVICE void run(GridOf<kMostThreads> /*grid*/) const {
    const BucketTable& table = buckets.table;
    scan_buckets(
        buckets.count, [&](u32 b) { return table.fill(b) + table.copies(b); },
        [&](u32 b, u32 before) { table.keys_before(b) = before; });
  }
};

// Fills the table's groups_before, after RankGroups.
struct SumGroups {
  static constexpr Traits kTraits{kMostThreads, 1, Scope::kOneBlock};
  using Answer = Outcome;

  Buckets buckets;
  Flag nan;

  FGC_DEVICE void run(GridOf<kMostThreads> /*grid*/, Reply<Answer> reply) const {
    const BucketTable& table = buckets.table;
    Outcome outcome{0, buckets.failed.raised(), nan.raised(), buckets.counts_copies.raised(),
                    buckets.undecodable.raised()};
    outcome.groups = scan_buckets(
        outcome.failed ? 0 : buckets.count, [&](u32 b) { return table.groups(b); },
        [&](u32 b, u32 before) { table.groups_before(b) = before; });
    reply.send(outcome);
  }
};

}  // namespace flaggems_cpp::cuda
