// index_of: builds a hash table over one set of slices and probes it with another.
#include "cuda/hash_table.cuh"
#include "cuda/launch.cuh"
#include "cuda/tuning.h"

namespace flaggems_cpp::cuda {
namespace {

constexpr u32 kLookupThreads = 256;

struct LookupTask {
  SliceView table;
  SliceView view;  // The slices to insert or to look up.
  HashTable slots;
  bool equal_nan;
  i64* positions;
};

// A team owns one slice.
template <bool kInsert, class Unit>
__global__ void __launch_bounds__(kLookupThreads)
    probe_kernel(const __grid_constant__ LookupTask task) {
  const Team<Unit> team(task.view);
  const u64 warp_index = u64{blockIdx.x} * (kLookupThreads / 32) + warp();
  const u64 i = warp_index * team.per_warp() + team.index();
  const bool active = i < task.view.count;
  bool nan = false;
  u32 slot = kNone;
  if (task.view.chunks() > 1) {
    slot = task.slots.probe<kInsert>(team, task.table, task.view, static_cast<u32>(i), active, nan);
  } else if (active) {
    const Chunk chunk = task.view.chunk<Unit>(task.view.slice(static_cast<u32>(i)), 0);
    slot = task.slots.probe_short<kInsert, Unit>(Folder(task.view.codec), task.table, chunk,
                                                 static_cast<u32>(i), nan);
  }
  if constexpr (!kInsert) {
    const bool matchless = team.any(nan) && !task.equal_nan;
    if (active && team.leads()) {
      task.positions[i] =
          matchless || slot == kNone ? -1 : i64{task.slots.format.slice(task.slots.slots[slot])};
    }
  }
}

template <bool kInsert>
void probe(const Device& device, LookupTask task) {
  const u64 threads = u64{task.view.count} << team_shift(task.view);
  const u32 blocks = static_cast<u32>(ceil_div<u64>(threads, kLookupThreads));
  task.view.grain = task.table.grain = lesser(task.view.grain, task.table.grain);
  with_grain(task.view.grain, [&](auto unit) {
    launch<probe_kernel<kInsert, decltype(unit)>>(device, {blocks, kLookupThreads}, task);
  });
}

}  // namespace

void index_of(Context& context, const Device& device, const SliceView& queries,
              const SliceView& table, bool equal_nan, i64* positions) {
  context.announce(Strategy::kHash);
  const u32 slots = SlotFormat::slots_for_all(table.count);
  const Buffer<u32> memory(context, slots);
  check(cudaMemsetAsync(memory.get(), 0xff, slots * sizeof(u32), device.stream),
        "clearing the hash table");
  const HashTable hash_table{memory.get(), SlotFormat(table.count, slots),
                             static_cast<u64>(tuning.hash_mask), slots};
  probe<true>(device, {table, table, hash_table, equal_nan, nullptr});
  probe<false>(device, {table, queries, hash_table, equal_nan, positions});
}

}  // namespace flaggems_cpp::cuda
