// The buckets of a sample sort in global memory, and the stages that add up their sizes.
//
// Bucket b holds the keys from splitter b up to the next one, as offsets from it, in slots of its
// own. If some splitter is so frequent that its copies would crowd their bucket, the sort *counts
// copies*: the keys that equal a splitter are then only counted, and take no slot.
#pragma once

#include "cuda/primitives/block.cuh"
#include "cuda/primitives/loops.cuh"
#include "cuda/primitives/outcome.h"
#include "cuda/sort/bucket_shape.h"

namespace flaggems_cpp::cuda {

// In a slot's rank: no other key is equal.
inline constexpr u32 kAloneInBucket = 1U << 15;

// Arrays with an entry per slot. Ranking replaces `low`, `high` and `tag` by entries for the
// bucket's groups, from its first slot on and with the copies first.
struct Slots {
  Span<u32> low;   // The offset's low word,
  Span<u32> high;  // and its high word, if the bucket is wide.
  Span<u32> tag;   // The key's number; for a group, the smallest.
  Span<u16> rank;  // Within the bucket.
  Span<u16> size;  // Of a group; 0 for the copies.
};

// Arrays with an entry per bucket, in one buffer.
struct BucketTable {
  static constexpr u32 kWords = 8;

  Span<u32> words;
  u32 stride;  // Even.

  FGC_DEVICE u64& splitter(u32 b) const { return words.as<u64>()[b]; }
  FGC_DEVICE u32& fill(u32 b) const { return words[2 * stride + b]; }
  FGC_DEVICE u32& copies(u32 b) const { return words[3 * stride + b]; }
  FGC_DEVICE u32& first_copy(u32 b) const { return words[4 * stride + b]; }
  FGC_DEVICE u32& groups(u32 b) const { return words[5 * stride + b]; }
  FGC_DEVICE u32& groups_before(u32 b) const { return words[6 * stride + b]; }
  FGC_DEVICE u32& keys_before(u32 b) const { return words[7 * stride + b]; }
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

  FGC_DEVICE u32 first_slot(u32 b) const { return b * capacity; }
  FGC_DEVICE u32 copies_offset() const { return capacity - 1; }

  // The largest offset that a key in the bucket can have.
  FGC_DEVICE u64 reach(u32 b) const {
    const u64 own = table.splitter(b);
    if (b + 1 == count) {
      return low_mask(key_bits) - own;
    }
    const u64 next = table.splitter(b + 1);
    return next == own ? 0 : next - own - 1;
  }
  FGC_DEVICE bool wide(u32 b) const { return reach(b) > kMaxU32; }

  // A key's place says where the partition put it: its bucket above its offset in the slots.
  FGC_DEVICE int offset_bits() const { return bit_length(capacity - 1); }
  FGC_DEVICE u32 place(u32 b, u32 offset) const { return b << offset_bits() | offset; }
  FGC_DEVICE u32 bucket_of(u32 place) const { return place >> offset_bits(); }
  FGC_DEVICE u32 slot_of(u32 place) const {
    return first_slot(bucket_of(place)) + (place & ((1U << offset_bits()) - 1));
  }

  // Readies the table for a partition.
  template <u32 kBlockThreads>
  FGC_DEVICE void empty(GridOf<kBlockThreads> grid) const {
    grid_for(grid, count, [&](u32 b) {
      table.fill(b) = 0;
      table.copies(b) = 0;
      table.first_copy(b) = kNone;
    });
    if (grid.thread() == 0) {
      table.splitter(0) = 0;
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
    Outcome outcome{0, buckets.failed.raised(), nan.raised(), buckets.counts_copies.raised()};
    outcome.groups = scan_buckets(
        outcome.failed ? 0 : buckets.count, [&](u32 b) { return table.groups(b); },
        [&](u32 b, u32 before) { table.groups_before(b) = before; });
    reply.send(outcome);
  }
};

}  // namespace flaggems_cpp::cuda
