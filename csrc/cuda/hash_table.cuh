// An open-addressing table of slice numbers, in which equality is always confirmed on the data.
#pragma once

#include "cuda/team.cuh"

namespace flaggems_cpp::cuda {

struct HashTable {
  u32* slots;  // Filled with kNone before the first insertion.
  SlotFormat format;
  u64 hash_mask;
  u32 probe_limit;

  // Returns, in the team's leader, the slot that holds a slice of `table` equal to slice i of
  // `view`. With kInsert that may be a new one, and the entry becomes the smaller of the two.
  // Returns kNone if there is none, or after probe_limit slots. Sets `nan` as Team::hash does.
  template <bool kInsert>
  FGC_DEVICE u32 probe(const Team& team, const SliceView& table, const SliceView& view, u32 i,
                       bool active, bool& nan) const {
    const char* slice = active ? view.slice(i) : nullptr;
    const u64 hash = team.hash(view, slice, active, nan) & hash_mask;
    const u32 own = format.entry(hash, i);
    u32 slot = format.home(hash);
    u32 found = kNone;
    for (u32 probes = 0; warp_any(active); slot = format.next(slot), ++probes) {
      u32 entry = kNone;
      for (; active && team.leads() && probes < probe_limit; slot = format.next(slot), ++probes) {
        // Reading through L1 spares frequent slices a queue. A stale entry is an equal slice or
        // kNone, which the exchange corrects.
        entry = global(slots)[slot];
        if (kInsert && entry == kNone) {
          entry = atomicCAS(global(slots) + slot, kNone, own);
          found = entry == kNone ? slot : kNone;
        }
        if (entry == kNone || format.may_match(entry, hash)) {
          break;
        }
        entry = kNone;
      }
      entry = team.from_leader(entry);
      active = entry != kNone;
      const char* other = active ? table.slice(format.slice(entry)) : nullptr;
      bool unused = false;
      const bool same = team.first_difference(view, slice, table, other, 0, view.chunks(), active,
                                              unused) == kMaxKey;
      if (active && same) {
        if (kInsert && team.leads() && own < entry) {
          atomicMin(global(slots) + slot, own);
        }
        found = slot;
        active = false;
      }
    }
    return found;
  }
};

}  // namespace flaggems_cpp::cuda
