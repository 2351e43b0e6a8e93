// The hash-first strategy: finds the groups in a hash table, and then sorts only one slice of each.
#include "cuda/outputs/tally.cuh"
#include "cuda/slices/hash_table.cuh"
#include "cuda/unique/strategies.cuh"

namespace flaggems_cpp::cuda {
namespace {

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
  static constexpr Traits kTraits{};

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
  static constexpr Traits kTraits{kThreads, 6};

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
struct TableEntries {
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
  static constexpr Traits kTraits{kThreads, 6};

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
  static constexpr Traits kTraits{kThreads, 6};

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

void insert_slices(Launcher& run, const Insertion& insertion) {
  run(Fill{insertion.table.slots, insertion.table.format.slots(), kNone});
  with_grain(insertion.view.grain, [&]<class Unit>(Unit /*unit*/) {
    if (insertion.view.chunks() == 1) {
      run(InsertShort<Unit>{insertion});
    } else {
      run(InsertLong<Unit>{insertion});
    }
  });
}

// Both replace each entry of the table by its group, and start off the groups' lists.
Outcome number_by_appearance(Launcher& run, const Work& work, const Insertion& inserted) {
  const Scratch& scratch = work.scratch();
  const Bitmap firsts = Bitmap::of(scratch.marks, work.count);
  run(firsts.clear());
  run(VisitEntries{inserted.table, firsts, false});
  scan_asking(
      run,
      Marks{firsts.words, firsts.count, inserted.full, inserted.nan, scratch.first, scratch.size},
      work.job.common.sums);
  run(VisitEntries{inserted.table, firsts, true});
  return run.answer<Outcome>();
}

// NOLINTNEXTLINE(misc-no-recursion): nested work is never hashed.
Outcome number_in_sorted_order(Launcher& run, const Work& work, const Insertion& inserted,
                               const std::optional<Plan>& sketch) {
  const Job& job = work.job;
  const HashScratch& hash = job.hash;
  scan_asking(run,
              TableEntries{inserted.table, inserted.table.format.slots(), hash.representatives,
                           hash.slot_of, inserted.full, inserted.nan},
              job.common.sums);
  auto outcome = run.answer<Outcome>();
  if (!outcome.failed) {
    const u32 entries = outcome.groups;
    const Groups sorted = find_groups(run, Work{job, entries, true, sketch ? &*sketch : nullptr});
    enter(run, work, phase::kHash);
    run(NumberEntries{entries, hash.representatives, hash.slot_of, hash.nested.label, hash.table,
                      job.scratch.first, job.scratch.size});
    // The count changes only if another stream has changed the slices.
    outcome.groups = awaited(run, sorted).count.most;
  }
  return outcome;
}

}  // namespace

// NOLINTNEXTLINE(misc-no-recursion): a nested call never hashes.
std::optional<Groups> group_by_hash(Launcher& run, const Work& work, u32 slots,
                                    const std::optional<Plan>& sketch) {
  const Job& job = work.job;
  const Scratch& scratch = job.scratch;
  const HashTable table{job.hash.table, SlotFormat(work.count, slots),
                        static_cast<u64>(job.limits.hash_mask),
                        min(static_cast<u32>(job.limits.hash_probes), slots)};
  const Insertion insertion{
      job.view, table, scratch.label, {&job.signals()->table_full}, job.nan()};
  work.announce(Strategy::kHash);
  enter(run, work, phase::kHash);
  insert_slices(run, insertion);
  const Outcome outcome = work.wants_appearance()
                              ? number_by_appearance(run, work, insertion)
                              : number_in_sorted_order(run, work, insertion, sketch);
  if (outcome.failed) {
    return std::nullopt;
  }
  const Groups groups{.count = outcome.groups, .order = work.wanted_order(), .nan = outcome.nan};
  const LabelSink sink = work.sink(groups);
  const Span<u32> size = scratch.size.only_if(work.wants_sizes());
  if (sink || size) {
    run(Tally<GroupsByTable, kMostThreads>{{table.slots}, scratch.label, work.count, sink, size, {}}
            .roomy(run.shared_bytes()));
  }
  return groups;
}

}  // namespace flaggems_cpp::cuda
