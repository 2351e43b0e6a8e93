// An open-addressing table of slice numbers that threads share. Equality is confirmed on the data.
#pragma once

#include <algorithm>

#include "cpu/slice_ops.h"

namespace flaggems_cpp::cpu {

class HashTable {
 public:
  // It borrows the slots.
  HashTable(const SliceView& slices, u32* slots, SlotFormat format, const HashSeed& seed,
            i64 probe_limit)
      : slices_(slices),
        format_(format),
        seed_(seed),
        probe_limit_(min<i64>(probe_limit, format.slots())),
        slots_(slots) {}

  explicit HashTable(const SliceSet& set)
      : HashTable(set.slices, set.slots, set.format, process_seed(), kMaxU32) {}

  void clear(const Machine& machine) const {
    Ranges(machine, format_.slots(), 1).each([&](i64 /*task*/, i64 begin, i64 end) {
      std::fill(slots_ + begin, slots_ + end, kNone);
    });
  }

  const SliceOps& slices() const { return slices_; }
  const SlotFormat& format() const { return format_; }
  u32* slots() const { return slots_; }

  // Calls found(i, slot) for slices [begin, end) of `ops`, until it returns false. The slot holds
  // an equal slice of the table; with kInsert that may be the new one, and is the smaller of the
  // two. It is kNone if there is none, or after too many probes.
  template <bool kInsert, class Found>
  void probe(const SliceOps& ops, i64 begin, i64 end, Found found) const {
    const SliceView view = ops.view();
    const SliceView table = slices_.view();
    if (view.chunks() > 1) {
      probe_batches<kInsert>(
          begin, end, clamp<i64>(8192 / view.slice_bytes(), 1, kBatch),
          [&](i64 i) { return ops.hash(view.slice(i), seed_); },
          [&](i64 i, const char* other) {
            return ops.first_difference(view.slice(i), slices_, other) == kSame;
          },
          found);
      return;
    }
    // Slices of one chunk are read once, and need no loop.
    with_width(min(min(view.grain, table.grain), 8), [&](auto unit) {
      using Unit = decltype(unit);
      const Folder folder(view.codec);
      const HashSeed seed = seed_;
      u64 low[kBatch];
      u64 high[kBatch];
      probe_batches<kInsert>(
          begin, end, kBatch,
          [&](i64 i) {
            const Chunk chunk = view.chunk<Unit>(view.slice(i), 0);
            low[i % kBatch] = chunk.low;
            high[i % kBatch] = chunk.high;
            return finish_hash(hash_chunk(fold(folder, chunk), 0, seed));
          },
          [&](i64 i, const char* other) {
            return equal(folder, {low[i % kBatch], high[i % kBatch]}, table.chunk<Unit>(other, 0));
          },
          found);
    });
  }

 private:
  static constexpr i64 kBatch = 64;

  // A batch's slots, and then the slices in them, are fetched together while it stays in L1.
  template <bool kInsert, class Hash, class Same, class Found>
  void probe_batches(i64 begin, i64 end, i64 batch, Hash hash_of, Same same, Found found) const {
    constexpr auto kRelaxed = std::memory_order_relaxed;
    // Copies, which atomics do not force the compiler to load again.
    const SlotFormat format = format_;
    const i64 limit = probe_limit_;
    const u32 held = slices_.view().count;
    const u64 mask = tuning.hash_mask;
    const auto at = [slots = slots_](u32 slot) { return std::atomic_ref(slots[slot]); };
    const auto slice_in = [format, data = slices_.view().data,
                           stride = slices_.view().slice_stride](u32 entry) {
      return data + format.slice(entry) * stride;
    };
    const auto find = [&](i64 i, u64 hash) {
      const u32 own = format.entry(hash, static_cast<u32>(i));
      u32 slot = format.home(hash);
      for (i64 probes = 0; probes < limit; ++probes, slot = format.next(slot)) {
        u32 entry = at(slot).load(kRelaxed);
        if (kInsert ? entry == kNone && at(slot).compare_exchange_strong(entry, own, kRelaxed)
                    : format.slice(entry) >= held) {
          return kInsert ? slot : kNone;
        }
        if (format.may_match(entry, hash) && same(i, slice_in(entry))) {
          while (kInsert && own < entry && !at(slot).compare_exchange_weak(entry, own, kRelaxed)) {
          }
          return slot;
        }
      }
      return kNone;
    };
    for (u64 hashes[kBatch]; begin < end; begin += batch) {
      const i64 count = min(end - begin, batch);
      for (i64 i = 0; i < count; ++i) {
        hashes[i] = hash_of(begin + i) & mask;
        __builtin_prefetch(&slots_[format.home(hashes[i])]);
      }
      for (i64 i = 0; i < count; ++i) {
        const u32 entry = at(format.home(hashes[i])).load(kRelaxed);
        const u32 used = -static_cast<u32>(entry != kNone);  // A branch would be a coin toss.
        __builtin_prefetch(slice_in(entry & used));
      }
      for (i64 i = 0; i < count; ++i) {
        if (!found(begin + i, find(begin + i, hashes[i]))) {
          return;
        }
      }
    }
  }

  SliceOps slices_;
  SlotFormat format_;
  HashSeed seed_;
  i64 probe_limit_;
  u32* slots_;
};

}  // namespace flaggems_cpp::cpu
