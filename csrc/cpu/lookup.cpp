// Sets of slices: building one, searching it, and adding to it.
#include "cpu/copy.h"
#include "cpu/hash_table.h"

namespace flaggems_cpp::cpu {
namespace {

// A set of the view's slices whose table is scratch, and still empty.
struct ScratchSet {
  ScratchSet(const Machine& machine, const SliceView& view, bool equal_nan)
      : memory(machine.buffer<u32>(SlotFormat::slots_for_all(view.count))),
        set{view, memory.get(), {view.count, SlotFormat::slots_for_all(view.count)}, equal_nan} {
    HashTable(set).clear(machine);
  }

  Buffer<u32> memory;
  SliceSet set;
};

// Enters the set's slices from `first` on, and calls entered(how many later it is, slot) for each.
template <class Entered>
void enter(const Machine& machine, const SliceSet& set, u32 first, Entered entered) {
  const HashTable table(set);
  Ranges(machine, set.slices.count - first, 4 * slice_cost(set.slices))
      .each([&](i64 /*task*/, i64 begin, i64 end) {
        table.probe<true>(table.slices(), first + begin, first + end, [&](i64 slice, u32 slot) {
          entered(slice - first, slot);
          return true;
        });
      });
}

// Writes the position of each query where `queries` has it in its data.
void find(const Machine& machine, const SliceSet& set, const SliceView& queries, i64* positions) {
  const HashTable table(set);
  const SliceOps ops(queries);
  const bool nan_differs = set.nan_differs();
  Ranges(machine, queries.count, 4 * slice_cost(queries))
      .each([&](i64 /*task*/, i64 begin, i64 end) {
        table.probe<false>(ops, begin, end, [&](i64 query, u32 slot) {
          const bool absent = slot == kNone || (nan_differs && ops.holds_nan(queries.slice(query)));
          positions[queries.source(query)] = absent ? -1 : i64{set.format.slice(set.slots[slot])};
          return true;
        });
      });
}

// The first slice of the batch that equals each.
Buffer<u32> first_occurrences(const Machine& machine, const SliceView& batch, bool equal_nan) {
  const ScratchSet own(machine, batch, equal_nan);
  Buffer<u32> first = machine.buffer<u32>(batch.count);
  enter(machine, own.set, 0, [&](i64 slice, u32 slot) { first[slice] = slot; });
  const SliceOps ops(batch);
  Ranges(machine, batch.count, 4).each_item([&](i64 slice) {
    const bool alone = own.set.nan_differs() && ops.holds_nan(batch.slice(slice));
    first[slice] = alone ? slice : own.set.format.slice(own.set.slots[first[slice]]);
  });
  return first;
}

// The slices of the view for which keep(their place in its data) holds. `list` gets those places.
template <class Keep>
SliceView filter(const Machine& machine, const SliceView& view, u32* list, Keep keep) {
  const Ranges parts(machine, view.count, 2);
  const std::vector<u32> before = parts.scan([&](i64 begin, i64 end) {
    u32 kept = 0;
    for (i64 i = begin; i < end; ++i) {
      kept += keep(view.source(i)) ? 1 : 0;
    }
    return kept;
  });
  parts.each([&](i64 task, i64 i, i64 /*end*/) {
    for (u32 next = before[task], last = before[task + 1]; next < last; ++i) {
      list[next] = view.source(i);
      next += keep(view.source(i)) ? 1 : 0;
    }
  });
  return view.select(list, before.back());
}

// Enters some of a set's own slices, but for its holes and those that nothing can equal.
void claim(const Machine& machine, const SliceSet& set, const SliceView& some, const Holes& holes) {
  const HashTable table(set);
  const auto skips = [&, holes, nan_differs = set.nan_differs()](u32 position) {
    return holes.have(position) ||
           (nan_differs && table.slices().holds_nan(set.slices.slice(position)));
  };
  Ranges(machine, some.count, 4 * slice_cost(some)).each([&](i64 /*task*/, i64 begin, i64 end) {
    table.claim(some, begin, end, skips);
  });
}

// Copies slices into a set's own memory.
void store(const Machine& machine, const SliceView& from, const SliceView& to) {
  const auto copy_in = [&](i64 parts, i64 bytes) {
    with_copy(bytes, [&](auto copy) {
      Ranges(machine, from.count, slice_cost(from)).each_item([&](i64 i) {
        for (i64 part = 0; part < parts; ++part) {
          copy(const_cast<char*>(to.slice(i)) + part * bytes,
               from.slice(i) + part * from.element_stride);
        }
      });
    });
  };
  from.dense() ? copy_in(1, from.slice_bytes()) : copy_in(from.length, from.codec.width);
}

// Enters the whole batch in the set's spare room, where readers do not look. One search then finds
// each slice in the set or earlier in the batch, and the new ones move up. No buffer is allocated
// once the table has changed.
void add_within_room(const Machine& machine, const SliceSet& set, const SliceView& batch,
                     Room& room, const Added& added) {
  const u32 held = set.slices.count;
  i64* const positions = added.positions;
  const Buffer<u32> slots = machine.buffer<u32>(batch.count);
  const Buffer<u32> list = machine.buffer<u32>(batch.count);
  const Buffer<u32> places = machine.buffer<u32>(batch.count);
  SliceView spare = set.slices;
  spare.data = set.slices.slice(held);
  store(machine, batch, spare);
  SliceSet all = set;
  all.slices.count += batch.count;
  enter(machine, all, held, [&](i64 i, u32 slot) { slots[i] = slot; });
  const Ranges whole(machine, batch.count, 4);
  whole.each_item([&](i64 i) { positions[i] = set.format.slice(set.slots[slots[i]]); });
  const SliceView fresh =
      filter(machine, batch, list.get(), [&](u32 i) { return positions[i] == held + i; });
  // The first of each new kind leaves its place in the stead of its slot.
  Ranges(machine, fresh.count, 4).each_item([&](i64 k) {
    const u32 i = fresh.source(k);
    const std::atomic_ref entry(set.slots[slots[i]]);
    slots[i] = places[k] = set.holes.for_newcomer(k, held);
    entry.store(entry.load(std::memory_order_relaxed) - (held + i) + places[k],
                std::memory_order_relaxed);
  });
  whole.each_item([&](i64 i) {
    if (added.fresh != nullptr) {
      added.fresh[i] = positions[i] >= held;
    }
    positions[i] = positions[i] >= held ? slots[positions[i] - held] : positions[i];
  });
  store(machine, fresh, set.slices.select(places.get(), fresh.count));
  room.make(fresh.count);
}

}  // namespace

void index_of(Context& context, const Device& device, const SliceView& queries,
              const SliceView& table, bool equal_nan, i64* positions) {
  context.announce(Strategy::kHash);
  const Machine machine{context, device};
  const ScratchSet known(machine, table, equal_nan);
  enter(machine, known.set, 0, [](i64 /*slice*/, u32 /*slot*/) {});
  find(machine, known.set, queries, positions);
}

void find_in(Context& context, const Device& device, const SliceSet& set, const SliceView& queries,
             i64* positions) {
  find({context, device}, set, queries, positions);
}

void add_to(Context& context, const Device& device, const SliceSet& set, const SliceView& batch,
            Room& room, const Added& added) {
  i64* const positions = added.positions;
  const Machine machine{context, device};
  const u32 held = set.slices.count;
  if (batch.count <= set.capacity - held && !set.nan_differs()) {
    add_within_room(machine, set, batch, room, added);
    return;
  }
  const Buffer<u32> first = first_occurrences(machine, batch, set.equal_nan);
  const Buffer<u32> distinct_list = machine.buffer<u32>(batch.count);
  Buffer<u32> fresh_list;
  SliceView fresh =
      filter(machine, batch, distinct_list.get(), [&](u32 i) { return first[i] == i; });
  if (held > 0) {
    find(machine, set, fresh, positions);
    fresh_list = machine.buffer<u32>(fresh.count);
    fresh = filter(machine, fresh, fresh_list.get(), [&](u32 i) { return positions[i] < 0; });
  }
  if (added.fresh != nullptr) {
    Ranges(machine, batch.count, 2).each_item([&](i64 i) {
      added.fresh[i] = held == 0 || positions[first[i]] < 0;
    });
  }
  const Buffer<u32> places = machine.buffer<u32>(fresh.count);
  Ranges(machine, fresh.count, 2).each_item([&](i64 k) {
    positions[fresh.source(k)] = places[k] = set.holes.for_newcomer(k, held);
  });
  Ranges(machine, batch.count, 2).each_item([&](i64 i) {
    if (first[i] != i) {
      positions[i] = positions[first[i]];
    }
  });
  if (fresh.count == 0) {
    return;
  }
  const SliceSet grown = room.make(fresh.count);
  if (grown.slots != set.slots) {
    HashTable(grown).clear(machine);
    claim(machine, grown, grown.slices.select(nullptr, held), set.holes);
  }
  const SliceView newcomers = grown.slices.select(places.get(), fresh.count);
  store(machine, fresh, newcomers);
  claim(machine, grown, newcomers, {});
}

void erase_from(Context& context, const Device& device, const SliceSet& set, const Holes& gone) {
  const Machine machine{context, device};
  const SliceView some = set.slices.select(gone.positions, gone.count);
  Ranges(machine, some.count, 4 * slice_cost(some)).each([&](i64 /*task*/, i64 begin, i64 end) {
    HashTable(set).erase(some, begin, end);
  });
}

void rebuild_set(Context& context, const Device& device, const SliceSet& set) {
  const Machine machine{context, device};
  HashTable(set).clear(machine);
  claim(machine, set, set.slices, set.holes);
}

}  // namespace flaggems_cpp::cpu
