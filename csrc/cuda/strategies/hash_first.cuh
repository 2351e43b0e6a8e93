// The hash-first strategy: finds the groups in a hash table, and then sorts only one slice of each.
#pragma once

#include "cuda/slices/hash_table.cuh"
#include "cuda/strategies/sorted.cuh"

namespace flaggems_cpp::cuda {

struct Insertion {
  SliceView view;
  HashTable table;
  Span<u32> slot_of;  // Per slice.
  Flag full;          // Whoever finds the table so gives up.
  Flag nan;
};

// A team owns a slice.
template <class Unit>
struct InsertLong : Insertion {
  static constexpr Traits kTraits{"insert"};

  u32 blocks(u32 most) const {
    return blocks_for(u64{view.count} << team_shift(view), kThreads, most);
  }

  FGC_DEVICE void run(Grid grid) const {
    const Team<Unit> team(view);
    const u32 step = grid.warps() * team.per_warp();
    bool nan_seen = false;
    for (u32 i = grid.spread_warp() * team.per_warp() + team.index(); i - team.index() < view.count;
         i += step) {
      const u32 slot = table.probe<true>(team, view, view, i, i < view.count, nan_seen);
      const bool owns = i < view.count && team.leads();
      if (warp_any(owns && slot == kNone)) {
        full.raise_if(true);
        break;
      }
      if (owns) {
        slot_of[i] = slot;
      }
    }
    nan.raise_if(nan_seen);
  }
};

// A thread owns slices of one chunk, and reads each while it probes for the one before.
template <class Unit>
struct InsertShort : Insertion {
  static constexpr Traits kTraits{"insert", kThreads, 6};

  u32 blocks(u32 most) const { return blocks_for(view.count, kThreads, most); }

  FGC_DEVICE void run(Grid grid) const {
    const Folder folder(view.codec);
    const auto read = [&](u32 i) {
      return chunk_once<Unit>(view, view.data + min(i, view.count - 1) * view.slice_stride, 0);
    };
    bool nan_seen = false;
    u32 i = grid.spread_thread();
    for (Chunk next = read(i); i < view.count; i += grid.threads()) {
      const Chunk chunk = next;
      next = read(i + grid.threads());
      const u32 slot = table.probe_short<true, Unit>(folder, view, chunk, i, nan_seen);
      if (slot == kNone) {
        full.raise_if(true);
        break;
      }
      slot_of[i] = slot;
    }
    nan.raise_if(nan_seen);
  }
};

// The scan that lists the table's entries.
struct Entries {
  using Answer = Outcome;

  HashTable table;
  u32 count;
  Span<u32> representatives;
  Span<u32> slot_of;
  Flag full;
  Flag nan;

  FGC_DEVICE u32 value(u32 slot) const { return ~table.slots[slot]; }
  static FGC_DEVICE u32 weight(u32 inverted) { return min(inverted, 1U); }
  FGC_DEVICE Outcome answer(u32 total) const { return {total, full.raised(), nan.raised(), false}; }
  FGC_DEVICE void put(u32 slot, u32 before, u32 inverted) const {
    if (inverted != 0) {
      representatives[before] = table.format.slice(~inverted);
      slot_of[before] = slot;
    }
  }
};

// Replaces each entry by its group's number in sorted order, and starts off the groups.
struct NumberEntries {
  static constexpr Traits kTraits{"renumber", kThreads, 6};

  u32 count;
  Span<u32> representatives;
  Span<u32> slot_of;
  Span<u32> group_of;
  Span<u32> table;
  Span<u32> first;
  Span<u32> size;

  u32 blocks(u32 full) const { return blocks_for(count, kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    grid_map(
        grid, count,
        [&](u32 item) { return uint4{group_of[item], slot_of[item], representatives[item], 0}; },
        [&](u32 item, uint4 found) {
          table[found.y] = found.x;
          first[found.x] = found.z;
          size[item] = 0;
        });
  }
};

// Marks each entry's slice, or once the marks are numbered replaces the entry by its number.
struct VisitEntries {
  static constexpr Traits kTraits{"entries", kThreads, 6};

  HashTable table;
  Bitmap firsts;
  bool numbered;

  u32 blocks(u32 full) const { return blocks_for(table.format.slots(), kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    grid_map(
        grid, table.format.slots(), [&](u32 slot) { return table.slots[slot]; },
        [&](u32 slot, u32 entry) {
          if (entry != kNone && numbered) {
            table.slots[slot] = firsts.rank(table.format.slice(entry));
          } else if (entry != kNone) {
            firsts.mark(table.format.slice(entry));
          }
        });
  }
};

struct TableRanks {
  Span<u32> table;

  FGC_DEVICE u32 of(u32 slot) const { return table[slot]; }
};

// Groups in the order requested. Fails if the table overflows.
template <class Run>
FGC_SIDE_DRIVER Groups group_by_hash(Run& run, Work work, u32 slots) {
  const Job& job = work.job;
  const Scratch& scratch = job.scratch;
  const HashScratch& hash = job.hash;
  const auto table = [&] {
    return HashTable{hash.table, SlotFormat(work.count, slots),
                     static_cast<u64>(job.limits.hash_mask),
                     min(static_cast<u32>(job.limits.hash_probes), slots)};
  };
  const Flag full{&job.signals()->table_full};
  const Bitmap firsts = Bitmap::of(scratch.marks, work.count);
  announce(run, work, Strategy::kHash);
  enter(run, work, phase::kHash);
  run(Fill{hash.table, slots, kNone});
  if (work.wants_appearance()) {
    run.beside(firsts.clear());
  }
  with_grain(job.view.grain, [&](auto unit) {
    if (job.view.chunks() == 1) {
      run(InsertShort<decltype(unit)>{{job.view, table(), scratch.label, full, job.nan()}});
    } else {
      run(InsertLong<decltype(unit)>{{job.view, table(), scratch.label, full, job.nan()}});
    }
  });
  if (work.wants_appearance()) {
    run(VisitEntries{table(), firsts, false});
    start_scan(run, Marks{firsts.words, firsts.count, full, job.nan(), scratch.first, scratch.size},
               job.common.sums);
    run(VisitEntries{table(), firsts, true});
  } else {
    start_scan(run, Entries{table(), slots, hash.representatives, hash.slot_of, full, job.nan()},
               job.common.sums);
  }
  const Outcome outcome = run.template answer<Outcome>();
  if (outcome.failed) {
    return {};
  }
  Groups groups{.count = outcome.groups,
                .strategy = Strategy::kHash,
                .nan = outcome.nan,
                .by_appearance = work.wants_appearance()};
  if (!groups.by_appearance) {
    // The count changes only if another stream has changed the slices.
    groups.count = group_sorted(run, Work{job, outcome.groups, true}, {}).count;
    enter(run, work, phase::kHash);
    run(NumberEntries{outcome.groups, hash.representatives, hash.slot_of, hash.nested.label,
                      hash.table, scratch.first, scratch.size});
  }
  counted(run, work, groups);
  const LabelSink sink = work.sink(groups);
  if (sink || work.wants_sizes()) {
    run(Tally<TableRanks, Run::kWidestBlock>{{hash.table},
                                             scratch.label,
                                             work.count,
                                             sink,
                                             scratch.size.only_if(work.wants_sizes()),
                                             {}});
  }
  return groups;
}

}  // namespace flaggems_cpp::cuda
