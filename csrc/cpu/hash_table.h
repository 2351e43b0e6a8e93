// An open-addressing table of slice numbers that threads share. Equality is confirmed on the data.
#pragma once

#include <algorithm>

#include "cpu/slice_ops.h"

namespace flaggems_cpp::cpu {

class HashTable {
 public:
  HashTable(const Machine& machine, const SliceView& slices, u32 slots, i64 probe_limit)
      : slices_(slices),
        format_(slices.count, slots),
        probe_limit_(lesser<i64>(probe_limit, slots)),
        slots_(machine.buffer<u32>(slots)) {
    Ranges(machine, slots, 1).each([&](i64 /*task*/, i64 begin, i64 end) {
      std::fill(slots_.get() + begin, slots_.get() + end, kNone);
    });
  }

  const SliceOps& slices() const { return slices_; }
  const SlotFormat& format() const { return format_; }
  u32* slots() const { return slots_.get(); }

  // Calls found(i, slot) for slices [begin, end) of `ops`, until it returns false. The slot holds an
  // equal slice of the table; with kInsert that may be the new one, and is the smaller of the two.
  // It is kNone if there is none, or after too many probes.
  template <bool kInsert, class Found>
  void probe(const SliceOps& ops, i64 begin, i64 end, Found found) const {
    // A batch's slots, and then the slices in them, are fetched together while it stays in L1.
    constexpr i64 kBatch = 64;
    const i64 batch = bounded<i64>(8192 / ops.view().slice_bytes(), 1, kBatch);
    const u64 mask = tuning.hash_mask;
    u64 hashes[kBatch];
    for (; begin < end; begin += batch) {
      const i64 count = lesser(end - begin, batch);
      for (i64 i = 0; i < count; ++i) {
        hashes[i] = ops.hash(ops.view().slice(begin + i)) & mask;
        __builtin_prefetch(&slots_[format_.home(hashes[i])]);
      }
      for (i64 i = 0; i < count; ++i) {
        const u32 entry = at(format_.home(hashes[i])).load(std::memory_order_relaxed);
        __builtin_prefetch(slices_.view().slice(entry == kNone ? 0 : format_.slice(entry)));
      }
      for (i64 i = 0; i < count; ++i) {
        if (!found(begin + i, find<kInsert>(ops, static_cast<u32>(begin + i), hashes[i]))) {
          return;
        }
      }
    }
  }

 private:
  std::atomic_ref<u32> at(u32 slot) const { return std::atomic_ref<u32>(slots_[slot]); }

  template <bool kInsert>
  u32 find(const SliceOps& ops, u32 i, u64 hash) const {
    constexpr auto kRelaxed = std::memory_order_relaxed;
    const u32 own = format_.entry(hash, i);
    u32 slot = format_.home(hash);
    for (i64 probes = 0; probes < probe_limit_; ++probes, slot = format_.next(slot)) {
      u32 entry = at(slot).load(kRelaxed);
      if (entry == kNone && (!kInsert || at(slot).compare_exchange_strong(entry, own, kRelaxed))) {
        return kInsert ? slot : kNone;
      }
      if (format_.may_match(entry, hash) &&
          ops.first_difference(ops.view().slice(i), slices_,
                               slices_.view().slice(format_.slice(entry))) == kSame) {
        while (kInsert && own < entry && !at(slot).compare_exchange_weak(entry, own, kRelaxed)) {
        }
        return slot;
      }
    }
    return kNone;
  }

  SliceOps slices_;
  SlotFormat format_;
  i64 probe_limit_;
  Buffer<u32> slots_;
};

}  // namespace flaggems_cpp::cpu
