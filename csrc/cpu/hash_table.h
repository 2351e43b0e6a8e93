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
      probe_long<kInsert>(ops, begin, end, found);
    } else if (view.dense() && table.dense() && view.slice_bytes() > 8) {
      // Two loads, which may overlap.
      const auto read = [bytes = view.slice_bytes()](const SliceView& /*of*/, const char* slice) {
        return Chunk{load<u64>(slice), load<u64>(slice + bytes - 8) >> 8 * (kChunkBytes - bytes)};
      };
      probe_short<kInsert>(view, begin, end, read, found);
    } else {
      with_width(min(min(view.grain, table.grain), 8), [&]<class Unit>(Unit /*zero*/) {
        const auto read = [](const SliceView& of, const char* slice) {
          return of.chunk<Unit>(slice, 0);
        };
        probe_short<kInsert>(view, begin, end, read, found);
      });
    }
  }

  // Enters some of the table's own slices, which are known to differ from all in it, unless
  // skips(position).
  template <class Skips>
  void claim(const SliceView& some, i64 begin, i64 end, Skips skips) const {
    each_home(some, begin, end, skips, [](std::atomic_ref<u32> entry, u32 own) {
      u32 vacant = kNone;
      return entry.load(kRelaxed) == kNone && entry.compare_exchange_strong(vacant, own, kRelaxed);
    });
  }

  // Takes some of them out.
  void erase(const SliceView& some, i64 begin, i64 end) const {
    const auto skips = [](u32 /*position*/) { return false; };
    each_home(some, begin, end, skips, [](std::atomic_ref<u32> entry, u32 own) {
      return entry.compare_exchange_strong(own, SlotFormat::kRemoved, kRelaxed);
    });
  }

 private:
  // Calls done(a slot, the slice's entry) from each slice's first slot on, until it returns true.
  template <class Skips, class Done>
  void each_home(const SliceView& some, i64 first, i64 end, Skips skips, Done done) const {
    const auto with_hash = [&](auto hash_of) {
      vectorized<32>([=, format = format_, slots = slots_, mask = tuning.hash_mask] {
        u64 hashes[kBatch];
        for (i64 begin = first; begin < end; begin += kBatch) {
          const i64 count = min(end - begin, kBatch);
          for (i64 i = 0; i < count; ++i) {
            hashes[i] = hash_of(some.slice(begin + i)) & mask;
            __builtin_prefetch(slots + format.home(hashes[i]), 1);
          }
          for (i64 i = 0; i < count; ++i) {
            const u32 own = format.entry(hashes[i], some.source(begin + i));
            u32 slot = format.home(hashes[i]);
            u32 left = skips(some.source(begin + i)) ? 0 : format.slots();
            for (; left != 0 && !done(std::atomic_ref(slots[slot]), own); --left) {
              slot = format.next(slot);
            }
          }
        }
      });
    };
    if (some.chunks() > 1 || some.grain < 4) {
      with_hash([this](const char* slice) { return slices_.hash(slice, seed_); });
    } else {
      with_hash([some, folder = Folder(some.codec), seed = seed_](const char* slice) {
        return finish_hash(hash_chunk(fold(folder, some.chunk<u32>(slice, 0)), 0, seed));
      });
    }
  }

  // A batch's slots, and then the slices in them, are fetched together while it stays in L1.
  static constexpr i64 kBatch = 64;
  static constexpr auto kRelaxed = std::memory_order_relaxed;

  // The table as a value, whose fields atomics do not force the compiler to load again.
  template <bool kInsert>
  struct Prober {
    SlotFormat format;
    i64 limit;
    u32* slots;
    const char* data;
    i64 stride;
    u32 held;

    std::atomic_ref<u32> at(u32 slot) const { return std::atomic_ref(slots[slot]); }

    // A reader takes what has been added since it began for absent.
    bool vacant(u32 entry) const { return format.slice(entry) >= held; }
    const char* slice_in(u32 entry) const { return data + format.slice(entry) * stride; }

    // The entry's slice if it may have this hash, and otherwise any. A branch would be a coin toss.
    const char* candidate(u32 entry, u64 hash) const {
      return slice_in(entry & -(u32{!vacant(entry)} & u32{format.may_match(entry, hash)}));
    }

    template <class Same>
    u32 find(i64 i, u64 hash, Same same) const {
      const u32 own = format.entry(hash, static_cast<u32>(i));
      u32 slot = format.home(hash);
      for (i64 probes = 0; probes < limit; ++probes, slot = format.next(slot)) {
        u32 entry = at(slot).load(kRelaxed);
        if (kInsert ? entry == kNone && at(slot).compare_exchange_strong(entry, own, kRelaxed)
                    : vacant(entry)) {
          return kInsert ? slot : kNone;
        }
        if (format.may_match(entry, hash) && same(slice_in(entry))) {
          while (kInsert && own < entry && !at(slot).compare_exchange_weak(entry, own, kRelaxed)) {
          }
          return slot;
        }
      }
      return kNone;
    }
  };

  template <bool kInsert>
  Prober<kInsert> prober() const {
    const SliceView& view = slices_.view();
    return {format_, probe_limit_, slots_, view.data, view.slice_stride, view.count};
  }

  template <bool kInsert, class Found>
  void probe_long(const SliceOps& ops, i64 begin, i64 end, Found found) const {
    const Prober<kInsert> table = prober<kInsert>();
    const SliceView view = ops.view();
    const i64 batch = clamp<i64>(8192 / view.slice_bytes(), 1, kBatch);
    for (u64 hashes[kBatch]; begin < end; begin += batch) {
      const i64 count = min(end - begin, batch);
      for (i64 i = 0; i < count; ++i) {
        hashes[i] = ops.hash(view.slice(begin + i), seed_) & tuning.hash_mask;
        __builtin_prefetch(&slots_[table.format.home(hashes[i])]);
      }
      for (i64 i = 0; i < count; ++i) {
        const u32 entry = table.at(table.format.home(hashes[i])).load(kRelaxed);
        __builtin_prefetch(table.candidate(entry, hashes[i]));
      }
      for (i64 i = 0; i < count; ++i) {
        const auto same = [&](const char* other) {
          return ops.first_difference(view.slice(begin + i), slices_, other) == kSame;
        };
        if (!found(begin + i, table.find(begin + i, hashes[i], same))) {
          return;
        }
      }
    }
  }

  // Slices of one chunk are read once, by read(their view, slice). Those that their first slot
  // settles take no branch.
  template <bool kInsert, class Read, class Found>
  void probe_short(const SliceView& view, i64 first, i64 end, Read read, Found found) const {
    vectorized<32>([=, table = prober<kInsert>(), held = slices_.view(), seed = seed_,
                    mask = tuning.hash_mask] {
      const Folder folder(view.codec);
      for (i64 begin = first; begin < end; begin += kBatch) {
        const i64 count = min(end - begin, kBatch);
        u64 low[kBatch];
        u64 high[kBatch];
        u64 hashes[kBatch];
        u32 slots[kBatch];
        for (i64 i = 0; i < count; ++i) {
          const Chunk chunk = read(view, view.slice(begin + i));
          low[i] = chunk.low;
          high[i] = chunk.high;
          hashes[i] = finish_hash(hash_chunk(fold(folder, chunk), 0, seed)) & mask;
          slots[i] = table.format.home(hashes[i]);
          __builtin_prefetch(table.slots + slots[i]);
        }
        u32 entries[kBatch];
        const char* others[kBatch];
        for (i64 i = 0; i < count; ++i) {
          entries[i] = table.at(slots[i]).load(kRelaxed);
          others[i] = table.candidate(entries[i], hashes[i]);
          __builtin_prefetch(others[i]);
        }
        u32 open[kBatch];
        i64 left = 0;
        for (i64 i = 0; i < count; ++i) {
          const u32 entry = entries[i];
          const u32 vacant = table.vacant(entry);
          const u32 hit = u32{read(held, others[i]) == Chunk{low[i], high[i]}} & (vacant ^ 1) &
                          u32{table.format.may_match(entry, hashes[i])} &
                          u32{!kInsert || table.format.slice(entry) <= begin + i};
          slots[i] |= -vacant;
          open[left] = static_cast<u32>(i);
          left += (kInsert ? hit : hit | vacant) ^ 1;
        }
        for (i64 k = 0; k < left; ++k) {
          const u32 i = open[k];
          slots[i] = table.find(begin + i, hashes[i], [&](const char* other) {
            return equal(folder, {low[i], high[i]}, read(held, other));
          });
        }
        for (i64 i = 0; i < count; ++i) {
          if (!found(begin + i, slots[i])) {
            return;
          }
        }
      }
    });
  }

  SliceOps slices_;
  SlotFormat format_;
  HashSeed seed_;
  i64 probe_limit_;
  u32* slots_;
};

}  // namespace flaggems_cpp::cpu
