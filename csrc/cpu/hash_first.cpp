// The hash-first strategy: finds the groups in a hash table, and then sorts only one slice of each.
#include "cpu/bitmap.h"
#include "cpu/hash_table.h"
#include "cpu/radix_sort.h"
#include "cpu/survey.h"
#include "cpu/tally.h"

namespace flaggems_cpp::cpu {
namespace {

SampleCensus take_census(const Machine& machine, const SliceView& view) {
  const u32 drawn = census_slices(view.count, kMaxU32);
  const SliceOps ops(view);
  std::vector<u32> hashes(2 * u64{drawn});
  for (u32 k = 0; k < drawn; ++k) {
    __builtin_prefetch(view.slice(sampled_slice(k + kPrefetchDistance, view.count)));
    hashes[drawn + k] = ops.hash(view.slice(sampled_slice(k, view.count)), {}) >> 32;
  }
  sort_into(machine.single_threaded(), hashes.data() + drawn, hashes.data(), drawn);
  SampleCensus census{drawn, 0, 0, 0};
  for (u32 begin = 0, end = 0; begin < drawn; begin = end) {
    while (end < drawn && hashes[end] == hashes[begin]) {
      ++end;
    }
    ++census.distinct;
    census.once += end - begin == 1 ? 1 : 0;
    census.twice += end - begin == 2 ? 1 : 0;
  }
  return census;
}

// The first slice of each group, in the table's order.
Groups list_representatives(const Machine& machine, const HashTable& table) {
  const u32* slots = table.slots();
  const Ranges parts(machine, table.format().slots(), 1);
  const std::vector<u32> before = parts.scan([&](i64 begin, i64 end) {
    return static_cast<u32>(end - begin - std::count(slots + begin, slots + end, kNone));
  });
  Groups groups;
  groups.count = before.back();
  groups.first = machine.buffer<u32>(groups.count);
  parts.each([&, first = groups.first.get()](i64 task, i64 slot, i64 /*end*/) {
    for (u32 next = before[task], last = before[task + 1]; next < last; ++slot) {
      first[next] = table.format().slice(slots[slot]);
      next += slots[slot] != kNone ? 1 : 0;
    }
  });
  return groups;
}

// Puts the first slices in order of appearance, or else in sorted order. Returns false if some are
// equal after all, because another thread has changed them.
bool order_representatives(const Machine& machine, const SliceView& view, bool sorted,
                           Groups& groups) {
  u32* const first = groups.first.get();
  Bitmap(machine, view.count, groups.count, [first](i64 group) {
    return first[group];
  }).number(first);
  if (!sorted) {
    return true;
  }
  const SliceView chosen = view.select(first, groups.count);
  Plan plan;
  make_plan(machine, chosen, plan);
  Groups order = group_by_sort(machine, chosen, plan, {nullptr, true, false});
  if (order.count != groups.count) {
    return false;
  }
  Ranges(machine, groups.count, 2).each_item([&](i64 group) {
    order.first[group] = first[order.first[group]];
  });
  groups.first = std::move(order.first);
  groups.nan_free = plan.nan_free;
  return true;
}

}  // namespace

u32 choose_table(const Machine& machine, const SliceView& view, bool sorted) {
  if (!may_hash(tuning, view, sorted)) {
    return 0;
  }
  Plan sketch;
  sketch_plan(view, sketch);
  return hash_slots(tuning, view, sorted, sketch, [&] { return take_census(machine, view); });
}

Groups group_by_hash(const Machine& machine, const SliceView& view, u32 slots, bool sorted,
                     i64* label) {
  const Buffer<u32> memory = machine.buffer<u32>(slots);
  const HashTable table(view, memory.get(), {view.count, slots}, {}, tuning.hash_probes);
  table.clear(machine);
  const Buffer<u32> slot_of = machine.buffer<u32>(view.count);
  std::atomic<bool> full{false};
  Ranges(machine, view.count, 4 * slice_cost(view)).each([&](i64 /*task*/, i64 begin, i64 end) {
    table.probe<true>(table.slices(), begin, end, [&](i64 slice, u32 slot) {
      slot_of[slice] = slot;
      if (slot == kNone) {
        full = true;
      }
      return slot != kNone;
    });
  });
  if (full) {
    return {};
  }
  Groups groups = list_representatives(machine, table);
  if (!order_representatives(machine, view, sorted, groups)) {
    return {};
  }
  u32* const group_at = table.slots();
  Ranges(machine, groups.count, 4).each_item([&](i64 group) {
    group_at[slot_of[groups.first[group]]] = static_cast<u32>(group);
  });
  tally(machine, view.count, {label, false, false}, groups, [&](i64 begin, i64 count, u32* out) {
    for (i64 i = 0; i < count; ++i) {
      out[i] = group_at[slot_of[begin + i]];
    }
  });
  return groups;
}

}  // namespace flaggems_cpp::cpu
