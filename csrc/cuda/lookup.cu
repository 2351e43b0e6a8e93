// index_of: builds a hash table over one set of slices and probes it with another.
#include "cuda/backend.h"
#include "cuda/primitives/loops.cuh"
#include "cuda/runtime/launcher.cuh"
#include "cuda/slices/hash_table.cuh"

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

template <bool kInsert>
void probe(Launcher& run, Lookup task) {
  task.view.grain = task.table.grain = min(task.view.grain, task.table.grain);
  with_grain(task.view.grain, [&](auto unit) { run(Probe<kInsert, decltype(unit)>{task}); });
}

}  // namespace

void index_of(Context& context, const Device& device, const SliceView& queries,
              const SliceView& table, bool equal_nan, i64* positions) {
  context.announce(Strategy::kHash);
  const u32 slots = SlotFormat::slots_for_all(table.count);
  const Buffer<u32> memory(context, slots);
  const HashTable hash_table{{memory.get(), slots}, SlotFormat(table.count, slots),
                             static_cast<u64>(tuning.hash_mask), slots};
  Launcher run(tuned(device));
  run(Fill{hash_table.slots, slots, kNone});
  probe<true>(run, {table, table, hash_table, equal_nan, {}});
  probe<false>(run, {table, queries, hash_table, equal_nan, {positions, queries.count}});
}

}  // namespace flaggems_cpp::cuda
