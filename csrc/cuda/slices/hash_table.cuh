// An open-addressing table of slice numbers, in which equality is always confirmed on the data.
#pragma once

#include "cuda/primitives/cache.cuh"
#include "cuda/slices/team.cuh"

namespace flaggems_cpp::cuda {

struct HashTable {
  Span<u32> slots;  // Filled with kNone before the first insertion.
  SlotFormat format;
  u64 hash_mask;
  u32 probe_limit;

  // Returns, in the team's leader, the position of a slice of `table` equal to slice i of `view`.
  // With kInsert it returns a slot, which may be new, and whose entry becomes the smaller of the
  // two. Returns kNone if there is none, or after probe_limit slots. Sets `nan` as Team::hash does.
  template <bool kInsert, class Unit>
  FGC_DEVICE u32 probe(const Team<Unit>& team, const SliceView& table, const SliceView& view, u32 i,
                       bool active, bool& nan, const HashSeed& seed = {}) const {
    const char* slice = active ? view.slice(i) : nullptr;
    Probe state = start(team.hash(view, slice, seed, active, nan), kInsert ? i : 0);
    u32 found = kNone;
    while (warp_any(active)) {
      const u32 entry = team.from_leader(
          active && team.leads() ? candidate<kInsert>(state, table, found) : kNone);
      active = entry != kNone;
      const char* other = active ? table.slice(format.slice(entry)) : nullptr;
      const bool same = team.template first_difference<false>(
                            view, slice, table, other, 0, view.chunks(), active, nan) == kMaxKey;
      if (active && same) {
        found = team.leads() ? accept<kInsert>(state, entry) : kNone;
        active = false;
      }
      advance(state);
    }
    return found;
  }

  // The same for slices of one chunk, which a thread keeps in registers.
  template <bool kInsert, class Unit>
  FGC_DEVICE u32 probe_short(const Folder& folder, const SliceView& table, Chunk chunk, u32 i,
                             bool& nan, const HashSeed& seed = {}) const {
    // Integers have a copy of their own, since folding would be half of their instructions.
    return folder.folds() ? probe_folded<kInsert, Unit>(folder, table, chunk, i, nan, seed)
                          : probe_folded<kInsert, Unit>(Folder({8, Kind::kUnsigned, 0}), table,
                                                        chunk, i, nan, seed);
  }

  // Enters slice i without a look at the others, none of which is to count as equal to it.
  FGC_DEVICE void claim(u64 hash, u32 i) const {
    Probe state = start(hash, i);
    while (state.left != 0 && atomicCAS(&slots[state.slot], kNone, state.own) != kNone) {
      advance(state);
    }
  }

  FGC_DEVICE void erase(u64 hash, u32 i) const {
    Probe state = start(hash, i);
    while (state.left != 0 &&
           atomicCAS(&slots[state.slot], state.own, SlotFormat::kRemoved) != state.own) {
      advance(state);
    }
  }

  // The first slice of `table` that may have this hash, or kNone.
  FGC_DEVICE u32 first_candidate(u64 hash, const SliceView& table) const {
    Probe state = start(hash, 0);
    const u32 entry = search(state, table.count);
    return entry == kNone ? kNone : format.slice(entry);
  }

 private:
  struct Probe {
    u32 own;  // The entry that the slice would have.
    u32 slot;
    u32 left;
  };

  FGC_DEVICE Probe start(u64 hash, u32 i) const {
    return {format.entry(hash & hash_mask, i), format.home(hash & hash_mask), probe_limit};
  }

  FGC_DEVICE void advance(Probe& state) const {
    state.slot = format.next(state.slot);
    --state.left;
  }

  template <bool kInsert, class Unit>
  FGC_DEVICE u32 probe_folded(const Folder& folder, const SliceView& table, Chunk chunk, u32 i,
                              bool& nan, const HashSeed& seed) const {
    chunk = fold_noting_nan(folder, chunk, nan);
    u32 found = kNone;
    for (Probe state = start(finish_hash(hash_chunk(chunk, 0, seed)), kInsert ? i : 0);;
         advance(state)) {
      const u32 entry = candidate<kInsert>(state, table, found);
      if (entry == kNone) {
        return found;
      }
      const char* const other = table.data + format.slice(entry) * table.slice_stride;
      // A search is quicker if the slots stay in L2 than if the slices do.
      if (equal(folder, chunk,
                kInsert ? table.chunk<Unit>(other, 0) : short_slice_once<Unit>(table, other))) {
        return accept<kInsert>(state, entry);
      }
    }
  }

  // Moves on to an entry with the slice's fingerprint and returns it, or kNone. If it inserts the
  // slice on the way, `inserted` gets the slot.
  template <bool kInsert>
  FGC_DEVICE u32 candidate(Probe& state, const SliceView& table, u32& inserted) const {
    return kInsert ? insert(state, inserted) : search(state, table.count);
  }

  FGC_DEVICE u32 insert(Probe& state, u32& inserted) const {
    for (; state.left != 0; advance(state)) {
      // Reading through L1 spares frequent slices a queue. A stale entry is an equal slice or
      // kNone, which the exchange corrects.
      u32 entry = slots[state.slot];
      if (entry == kNone) {
        entry = atomicCAS(&slots[state.slot], kNone, state.own);
        inserted = entry == kNone ? state.slot : kNone;
      }
      if (entry == kNone || format.may_match(entry, state.own)) {
        return entry;
      }
    }
    return kNone;
  }

  // Four slots at a time, since a warp waits for its longest search. An
  // entry for a slice from `held` on counts as empty.
  FGC_DEVICE u32 search(Probe& state, u32 held) const {
    FGC_NO_UNROLL
    while (state.left != 0) {
      const uint4 four = slots.as<uint4>()[state.slot / 4];
      const u32 entries[] = {four.x, four.y, four.z, four.w};
      u32 stop = 4;
      u32 entry = kNone;
      FGC_UNROLL
      for (u32 k = 4; k-- != 0;) {
        if (k >= state.slot % 4 &&
            (format.slice(entries[k]) >= held || format.may_match(entries[k], state.own))) {
          stop = k;
          entry = entries[k];
        }
      }
      if (stop != 4) {
        state.slot = state.slot / 4 * 4 + stop;
        return format.slice(entry) < held ? entry : kNone;
      }
      state.left -= min(state.left, 4 - state.slot % 4);
      state.slot = format.next(state.slot | 3);
    }
    return kNone;
  }

  template <bool kInsert>
  FGC_DEVICE u32 accept(const Probe& state, u32 entry) const {
    if (kInsert && state.own < entry) {
      atomicMin(&slots[state.slot], state.own);
    }
    return kInsert ? state.slot : format.slice(entry);
  }
};

}  // namespace flaggems_cpp::cuda
