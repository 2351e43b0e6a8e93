// The hash-first strategy: finds the groups in a hash table, and then sorts only one slice of each.
#pragma once

#include "cuda/hash_table.cuh"
#include "cuda/sort.cuh"

namespace flaggems_cpp::cuda::inline FGC_SHAPE {

struct CensusMemory {
  u32 slot[2 * kCensusSlices];
};

template <class Unit>
FGC_STAGE void hash_sample(u32 drawn) {
  const SliceView& view = work().view;
  const Team<Unit> team(view);
  for (u32 base = spread_warp() * team.per_warp(); base < drawn;
       base += grid_warps() * team.per_warp()) {
    const u32 k = base + team.index();
    bool nan = false;
    const u64 hash = team.hash(view, view.slice(sampled_slice(k, view.count)), k < drawn, nan);
    if (k < drawn && team.leads()) {
      control().census[k] = static_cast<u32>(hash);
    }
  }
}

// Hashes a sample with the grid; each block then counts the repeats for itself.
FGC_STAGE SampleCensus take_census() {
  const u32 drawn = census_slices(work().view.count, kCensusSlices);
  with_grain(work().view.grain, [&](auto unit) { hash_sample<decltype(unit)>(drawn); });
  u32* slots = stage_memory<CensusMemory>().slot;
  for (u32 slot = threadIdx.x; slot < 2 * kCensusSlices; slot += kThreads) {
    slots[slot] = 0;
  }
  grid_barrier(Stage::kCensus);

  // A slot holds a hash above three bits: seen once, twice, and more often.
  u32 seen[3] = {};
  for (u32 k = threadIdx.x; k < drawn; k += kThreads) {
    const u32 hash = control().census[k];
    const u32 entry = hash << 3 | 1;
    u32 slot = scale_to(hash, 2 * kCensusSlices);
    u32 old = 0;
    while ((old = atomicCAS(&slots[slot], 0U, entry)) != 0 && (old ^ entry) >> 3 != 0) {
      slot = (slot + 1) % (2 * kCensusSlices);
    }
    if (old == 0) {
      ++seen[0];
    } else if ((old & 2) == 0 && (atomicOr(&slots[slot], 2U) & 2) == 0) {
      ++seen[1];
    } else if ((old & 4) == 0 && (atomicOr(&slots[slot], 4U) & 4) == 0) {
      ++seen[2];
    }
  }
  const u32 distinct = block_sum(seen[0]);
  const u32 repeated = block_sum(seen[1]);
  return {drawn, distinct, distinct - repeated, repeated - block_sum(seen[2])};
}

// Sorting the representatives needs lanes of its own, which must fit beside the table.
FGC_DEVICE u32 most_sorted_slots(u32 slices) {
  return greater(slices / 5 * 3, 1U);
}

// The slots to hash the slices into, or 0 if sorting promises better. Expects a sketched plan.
FGC_DEVICE u32 choose_table() {
  const Job& job = work().job;
  const SliceView& view = job.view;
  const KeyPlan& sketch = block_state().plan;
  const bool sorted = job.request.sorted;
  const u32 all = SlotFormat::slots_for_all(view.count);
  if (job.tuning.forced() == Strategy::kHash) {
    return sorted ? most_sorted_slots(view.count) : all;
  }
  if (sketch.complete && sketch.bits <= job.bitmap_bits) {
    return 0;
  }
  const bool is_short = view.slice_bytes() <= job.tuning.hash_unsorted_bytes;
  if (!sorted && is_short && all <= job.table_slots) {
    return all;
  }
  // Short complete keys are cheap and need no comparison; long strided slices are slow to compare.
  if ((sketch.complete && view.length <= 2 * kFewColumns) ||
      view.count < job.tuning.hash_min_slices || !(is_short || view.dense())) {
    return 0;
  }
  const SampleCensus census = take_census();
  const u64 likely = census.likely_groups();
  if (likely * job.tuning.hash_group_size > view.count || 4 * likely > job.table_slots) {
    return 0;
  }
  return static_cast<u32>(lesser<u64>(2 * census.most_groups(view.count) + 64,
                                      lesser(most_sorted_slots(view.count), job.table_slots)));
}

// The table borrows the lanes from moved_key on, and leaves the rest of them in `arena`.
FGC_DEVICE HashTable place_table(u32 slots, Arena& arena) {
  const Job& job = work().job;
  arena = Arena(job.lanes.moved_key);
  return {global(arena.take<u32>(slots)), SlotFormat(job.view.count, slots),
          static_cast<u64>(job.tuning.hash_mask),
          lesser(static_cast<u32>(job.tuning.hash_probes), slots)};
}

// A team owns a slice, and gives up when it finds the table full.
template <class Unit>
FGC_STAGE void insert_slices_by(u32 slots) {
  const SliceView& view = work().view;
  Arena arena(nullptr);
  const HashTable table = place_table(slots, arena);
  const Team<Unit> team(view);
  const u32 step = grid_warps() * team.per_warp();
  bool nan = false;
  for (u32 i = spread_warp() * team.per_warp() + team.index(); i - team.index() < view.count;
       i += step) {
    const u32 slot = table.probe<true>(team, view, view, i, i < view.count, nan);
    const bool owns = i < view.count && team.leads();
    if (warp_any(owns && slot == kNone)) {
      control().table_full = 1;
      break;
    }
    if (owns) {
      global(work().lanes.label)[i] = slot;
    }
  }
  note_nan(nan);
}

// A thread owns slices of one chunk, and reads each while it probes for the one before.
template <class Unit>
FGC_STAGE void insert_short_slices(u32 slots) {
  const SliceView view = work().view;
  Arena arena(nullptr);
  const HashTable table = place_table(slots, arena);
  const Folder folder(view.codec);
  const auto read = [&](u32 i) {
    return chunk_once<Unit>(view, view.data + lesser(i, view.count - 1) * view.slice_stride, 0);
  };
  bool nan = false;
  u32 i = 32 * spread_warp() + lane();
  for (Chunk next = read(i); i < view.count; i += grid_threads()) {
    const Chunk chunk = next;
    next = read(i + grid_threads());
    const u32 slot = table.probe_short<true, Unit>(folder, view, chunk, i, nan);
    if (slot == kNone) {
      control().table_full = 1;
      break;
    }
    global(work().lanes.label)[i] = slot;
  }
  note_nan(nan);
}

// Leaves each slice's slot in lanes.label. Returns false if the table overflowed.
FGC_DEVICE bool insert_slices(u32 slots) {
  Arena arena(nullptr);
  u32* const table = place_table(slots, arena).slots;
  grid_for(slots, [&](u32 slot) { table[slot] = kNone; });
  grid_barrier(Stage::kClear);
  with_grain(work().view.grain, [&](auto unit) {
    if (work().view.chunks() == 1) {
      insert_short_slices<decltype(unit)>(slots);
    } else {
      insert_slices_by<decltype(unit)>(slots);
    }
  });
  grid_barrier(Stage::kInsert);
  return control().table_full == 0;
}

// Narrows the work to one slice of each group, whose slots it notes in the job's lanes.size.
FGC_STAGE void select_representatives(u32 slots) {
  Arena arena(nullptr);
  const HashTable table = place_table(slots, arena);
  u32* const representatives = global(arena.take<u32>(slots));
  u32* const slot_of = global(work().lanes.size);
  const u32 groups = grid_scan(
      control().block_sums, slots,
      [&](u32 slot) -> u32 { return table.slots[slot] != kNone ? 1 : 0; },
      [&](u32 slot, u32 before, u32 used) {
        if (used != 0) {
          representatives[before] = table.format.slice(table.slots[slot]);
          slot_of[before] = slot;
        }
      });
  counted(Strategy::kHash, groups);
  update([&](Work& w) {
    w.view = w.view.select(representatives, groups);
    w.lanes = Lanes::carve(arena, groups);
    w.sink = {w.lanes.label, nullptr, kNone, false, false};
  });
  grid_barrier(Stage::kScan);
}

// Replaces each entry of the table by its group's number in sorted order, and notes first slices.
FGC_DEVICE u32 number_sorted(u32 slots) {
  select_representatives(slots);
  group_sorted(-1, false);
  grid_barrier(Stage::kLabel);
  const Lanes& lanes = work().job.lanes;
  Arena arena(nullptr);
  const HashTable table = place_table(slots, arena);
  const u32* group_of = global(work().lanes.label);
  const u32* slot_of = global(lanes.size);
  const u32* representatives = global(work().view.subset);
  grid_map(
      work().view.count,
      [&](u32 item) { return uint4{group_of[item], slot_of[item], representatives[item], 0}; },
      [&](u32 /*item*/, uint4 found) {
        table.slots[found.y] = found.x;
        global(lanes.first)[found.x] = found.z;
      });
  return work().view.count;
}

// Likewise in order of first appearance, which needs no sort.
FGC_STAGE u32 number_by_appearance(u32 slots) {
  Arena arena(nullptr);
  const HashTable table = place_table(slots, arena);
  u32* const first = global(work().lanes.first);
  const Bitmap bitmap(arena.take<uint2>(0), work().view.count);
  const auto each_entry = [&](auto f) {
    grid_map(
        slots, [&](u32 slot) { return table.slots[slot]; },
        [&](u32 slot, u32 entry) {
          if (entry != kNone) {
            f(slot, table.format.slice(entry));
          }
        });
  };
  bitmap.clear();
  grid_barrier(Stage::kClear);
  each_entry([&](u32 /*slot*/, u32 slice) { bitmap.mark(slice); });
  grid_barrier(Stage::kMark);
  const u32 groups = bitmap.number();
  counted(Strategy::kHash, groups);
  grid_barrier(Stage::kScan);
  bitmap.list(first);
  each_entry([&](u32 slot, u32 slice) { table.slots[slot] = bitmap.rank(slice); });
  return groups;
}

// Groups in the order requested. Returns false, with nothing done, if the table overflowed.
FGC_STAGE bool group_by_hash(u32 slots) {
  if (!insert_slices(slots)) {
    return false;
  }
  const u32 groups = work().job.request.sorted ? number_sorted(slots) : number_by_appearance(slots);
  update([&](Work& w) {
    w.view = w.job.view;
    w.lanes = w.job.lanes;
    w.sink = LabelSink::of(w.job, true, w.job.may_split());
    w.found(groups, Strategy::kHash, true, false);
  });
  grid_barrier(Stage::kRegroup);
  u32* const size = global(work().lanes.size);
  grid_for(groups, [&](u32 group) { size[group] = 0; });
  grid_barrier(Stage::kClear);

  Arena arena(nullptr);
  const u32* group_at = place_table(slots, arena).slots;
  const u32* slot_of = global(work().lanes.label);
  tally(size, nullptr, [&](u32 slice) { return group_at[slot_of[slice]]; });
  return true;
}

}  // namespace flaggems_cpp::cuda::inline FGC_SHAPE
