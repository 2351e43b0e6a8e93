// Sets of slices: building one, searching it, and adding to it.
#include "cuda/backend.h"
#include "cuda/primitives/fill.cuh"
#include "cuda/runtime/launcher.cuh"
#include "cuda/slices/long_lookup.cuh"
#include "cuda/slices/set_stages.cuh"

namespace flaggems_cpp::cuda {
namespace {

// The view, read in units that also suit the other one.
SliceView with_common_grain(SliceView view, const SliceView& other) {
  view.grain = min(view.grain, other.grain);
  return view;
}

void clear(Launcher& run, const SliceSet& set) {
  run(Fill{{set.slots, set.format.slots()}, set.format.slots(), kNone});
}

void enter(Launcher& run, const SliceSet& set) {
  with_owner(set.slices, [&]<class Own>(Own* /*kind*/) {
    run(Enter<Own>{{set.slices}, {set, set.slices.grain}});
  });
}

void find(Launcher& run, const SliceSet& set, const SliceView& queries, Span<i64> positions,
          Span<u32> by_slot = {}) {
  const SliceView view = with_common_grain(queries, set.slices);
  with_owner(view, [&]<class Own>(Own* /*kind*/) {
    run(Find<Own>{{view}, {set, view.grain}, positions, by_slot});
  });
}

// The memory of a set that owns its slices.
template <class Own, class Unit = typename Own::Grain>
Span<Unit> rows_of(const SliceSet& set) {
  return {reinterpret_cast<Unit*>(const_cast<char*>(set.slices.data)),
          set.capacity * (set.slices.slice_bytes() / sizeof(Unit))};
}

// Makes a set of the queries, and goes through the table once. Most of its slices are not in the
// set, and an emptier one tells that sooner.
void look_up_few(Launcher& run, Context& context, const SliceView& queries, const SliceView& table,
                 bool equal_nan, Span<i64> positions) {
  const u32 slots =
      SlotFormat::slots_for_all(max(queries.count, min(4 * queries.count, 1U << 14))) / 4 * 4 + 4;
  const Buffer<u32> memory(context, 2 * u64{slots});
  const SliceSet set{queries, memory.get(), {queries.count, slots}, equal_nan};
  const Span<u32> by_slot(memory.get() + slots, slots);
  run(Fill{{memory.get(), 2 * u64{slots}}, 2 * slots, kNone});
  enter(run, set);
  with_owner(table, [&]<class Own>(Own* /*kind*/) {
    run(NoteFirsts<Own>{{table}, {set, table.grain}, by_slot});
  });
  find(run, set, queries, positions, by_slot);
}

void look_up(Launcher& run, Context& context, const SliceView& queries, const SliceView& table,
             bool equal_nan, Span<i64> positions) {
  if (table.count >= tuning.large_table_slices && queries.count <= table.count / 8) {
    look_up_few(run, context, queries, table, equal_nan, positions);
    return;
  }
  const u32 slots = SlotFormat::slots_for_all(table.count);
  const Buffer<u32> memory(context, slots);
  const SliceSet set{table, memory.get(), {table.count, slots}, equal_nan};
  clear(run, set);
  enter(run, set);
  find(run, set, queries, positions);
}

void look_up_long(Launcher& run, Context& context, const SliceView& queries, const SliceView& table,
                  bool equal_nan, Span<i64> positions) {
  Ledger ledger;
  Span<u64> query_sums;
  Span<u64> table_sums;
  Span<u32> holds_nan;
  Span<u8> differs;
  Span<u32> unused_nan;
  const Buffer<char> scratch = allocate_scratch<1>(context, ledger, [&](Arena<1>& arena) {
    arena.place(query_sums, "query_sums", queries.count, kAlways);
    arena.place(table_sums, "table_sums", table.count, kAlways);
    arena.place(holds_nan, "holds_nan", equal_nan ? 0 : queries.count, kAlways);
    arena.place(differs, "differs", queries.count, kAlways);
    arena.place(unused_nan, "unused_nan", 1, kAlways);
  });
  run(Fill{query_sums.as<u32>(), 2 * queries.count, 0});
  run(Fill{table_sums.as<u32>(), 2 * table.count, 0});
  run(Fill{holds_nan, holds_nan ? queries.count : 0, 0});
  const u64 mask = static_cast<u64>(tuning.hash_mask);
  with_grain(table.grain, [&](auto unit) {
    run(HashParts<decltype(unit)>{table, table_sums, {}, mask, process_seed()});
    run(HashParts<decltype(unit)>{queries, query_sums, holds_nan, mask, process_seed()});
  });
  // A view is read through a cache that assumes no writer since the kernel began.
  run.wait_for_all();
  const auto view_of = [](Span<u64> sums, u32 count) {
    return SliceView::of(sums.data(), count, 1, sizeof(u64), sizeof(u64),
                         {sizeof(u64), Kind::kUnsigned, 0});
  };
  look_up(run, context, view_of(query_sums, queries.count), view_of(table_sums, table.count), true,
          positions);
  const Matches matches{{differs}, positions, holds_nan};
  compare_pairs(run, {queries, table, queries.count, false, {unused_nan.data()}}, matches);
  with_grain(table.grain, [&](auto unit) {
    run(SettleMatches<decltype(unit)>{queries, table, matches, query_sums, table_sums});
  });
}

}  // namespace

void index_of(Context& context, const Device& device, const SliceView& queries,
              const SliceView& table, bool equal_nan, i64* positions) {
  context.announce(Strategy::kHash);
  Launcher run(device);
  const bool few_and_long = table.slice_bytes() >= tuning.long_slice_bytes &&
                            min(queries.count, table.count) < run.blocks() * Grid::kWarps &&
                            table.chunks() < kNone;
  (few_and_long ? look_up_long : look_up)(run, context, with_common_grain(queries, table),
                                          with_common_grain(table, queries), equal_nan,
                                          {positions, queries.count});
}

void find_in(Context& /*context*/, const Device& device, const SliceSet& set,
             const SliceView& queries, i64* positions) {
  Launcher run(device);
  find(run, set, queries, {positions, queries.count});
}

void add_to(Context& context, const Device& device, const SliceSet& set, const SliceView& batch,
            Room& room, i64* positions) {
  const u32 held = set.slices.count;
  const u32 slots = SlotFormat::slots_for_all(batch.count);
  Ledger ledger;
  Span<u32> batch_slots;
  Span<u32> sums;
  const Buffer<char> scratch = allocate_scratch<1>(context, ledger, [&](Arena<1>& arena) {
    arena.place(batch_slots, "batch_slots", slots, kAlways);
    arena.place(sums, "sums", kScanSums, kAlways);
  });
  const SliceView view = with_common_grain(batch, set.slices);
  const SliceSet batch_set{view, batch_slots.data(), {view.count, slots}, set.equal_nan};
  const Sifted sifted{{batch_set, view.grain}, {positions, view.count}};
  Launcher run(device);
  clear(run, batch_set);
  with_owner(view,
             [&]<class Own>(Own* /*kind*/) { run(Sift<Own>{{view}, {set, view.grain}, sifted}); });
  scan_asking(run, Newcomers{sifted, view.count, held}, sums);
  const auto append = [&](const SliceSet& to) {
    with_owner(view, [&]<class Own>(Own* /*kind*/) {
      run(Append<Own>{{view}, {to, view.grain}, rows_of<Own>(to), sifted, held});
    });
  };
  // With room for the whole batch, the GPU need not wait for the host to learn how much is new.
  const bool fits = view.count <= set.capacity - held;
  if (fits) {
    append(set);
  }
  const u32 added = run.answer<u32>();
  if (added == 0) {
    return;
  }
  const SliceSet grown = room.make(added);
  if (grown.slots != set.slots) {
    clear(run, grown);
    if (const SliceView old = with_common_grain(set.slices, grown.slices); held > 0) {
      with_owner(old, [&]<class Own>(Own* /*kind*/) {
        run(Move<Own>{{old}, {grown, old.grain}, rows_of<Own>(grown)});
      });
    }
  }
  if (!fits) {
    append(grown);
  }
}

}  // namespace flaggems_cpp::cuda
