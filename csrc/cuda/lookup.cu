// index_of: builds a hash table over one set of slices and probes it with another.
#include "cuda/backend.h"
#include "cuda/primitives/loops.cuh"
#include "cuda/runtime/launcher.cuh"
#include "cuda/slices/hash_table.cuh"
#include "cuda/slices/long_lookup.cuh"
#include "cuda/tuning.h"

namespace flaggems_cpp::cuda {
namespace {

struct Lookup {
  SliceView table;
  SliceView view;  // The slices to insert or to look up. It has the table's grain.
  HashTable slots;
  bool equal_nan;
  Span<i64> positions;
};

// A team owns one slice, so the grid is as large as it takes.
template <bool kInsert, class Unit>
struct Probe : Lookup {
  static constexpr Traits kTraits{"probe"};

  u32 blocks(u32 /*full*/) const {
    return blocks_for(u64{view.count} << team_shift(view), kThreads, kMaxU32);
  }

  FGC_DEVICE void run(Grid grid) const {
    const Team<Unit> team(view);
    const u64 own = (u64{grid.block} * Grid::kWarps + warp()) * team.per_warp() + team.index();
    const bool active = own < view.count;
    const u32 i = static_cast<u32>(own);
    bool nan = false;
    u32 slot = kNone;
    if (view.chunks() > 1) {
      slot = slots.probe<kInsert>(team, table, view, i, active, nan);
    } else if (active) {
      slot = slots.probe_short<kInsert, Unit>(Folder(view.codec), table,
                                              view.chunk<Unit>(view.slice(i), 0), i, nan);
    }
    if constexpr (!kInsert) {
      const bool matchless = team.any(nan) && !equal_nan;
      if (active && team.leads()) {
        positions[i] = matchless || slot == kNone ? -1 : i64{slots.format.slice(slots.slots[slot])};
      }
    }
  }
};

void look_up(Launcher& run, Context& context, const SliceView& queries, const SliceView& table,
             bool equal_nan, Span<i64> positions) {
  const u32 slots = SlotFormat::slots_for_all(table.count);
  const Buffer<u32> memory(context, slots);
  const HashTable hash_table{{memory.get(), slots},
                             SlotFormat(table.count, slots),
                             static_cast<u64>(tuning.hash_mask),
                             slots};
  run(Fill{hash_table.slots, slots, kNone});
  with_grain(table.grain, [&](auto unit) {
    run(Probe<true, decltype(unit)>{{table, table, hash_table, equal_nan, {}}});
    run(Probe<false, decltype(unit)>{{table, queries, hash_table, equal_nan, positions}});
  });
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
    run(HashParts<decltype(unit)>{table, table_sums, {}, mask});
    run(HashParts<decltype(unit)>{queries, query_sums, holds_nan, mask});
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
  SliceView views[] = {queries, table};
  views[0].grain = views[1].grain = min(queries.grain, table.grain);
  Launcher run(device);
  const bool few_and_long = table.slice_bytes() >= tuning.long_slice_bytes &&
                            min(queries.count, table.count) < run.blocks() * Grid::kWarps &&
                            table.chunks() < kNone;
  (few_and_long ? look_up_long : look_up)(run, context, views[0], views[1], equal_nan,
                                          {positions, queries.count});
}

}  // namespace flaggems_cpp::cuda
