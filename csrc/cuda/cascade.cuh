// The composite-key cascade: tells apart the slices that share a key, by comparing them with
// pivots.
//
// A tie is a set of slices not yet told apart. Its label is the position at which it would start in
// sorted order. Each round compares the members of every open tie with its pivot, retires those
// equal to it, and ranks the others by (label, where they left the pivot, the next bits).
#pragma once

#include "core/cascade_key.h"
#include "cuda/bitmap.cuh"
#include "cuda/compare.cuh"
#include "cuda/warp_list.cuh"

namespace flaggems_cpp::cuda::inline FGC_SHAPE {

// In the label of a pivot: some member differs. In that of a retired slice: the rest is its pivot.
inline constexpr u32 kFlagged = 1U << 31;

// The lanes under the names of their use here.
struct CascadeLanes {
  u32* label;       // Per slice.
  u32* open;        // Per open slice: its number,
  u32* pivot;       // its pivot,
  u32* depth;       // the chunks that its tie shares,
  u64* difference;  // and the first chunk in which it differs from the pivot.
  u32* ranked;      // Per slice to be ranked: its number,
  u64* key;         // its key,
  u32* rank;        // and its rank.
  u32* least_rank;  // Per label: the smallest rank in the tie.
  u32* pivot_tag;   // Per rank: a random member.

  static FGC_DEVICE CascadeLanes get() {
    const Lanes& lanes = work().lanes;
    return {global(lanes.label),       global(lanes.size),
            global(lanes.result),      global(lanes.place),
            global(lanes.moved_key),   global(lanes.first),
            global(lanes.key),         global(reinterpret_cast<u32*>(lanes.moved_key)),
            global(lanes.bucket_size), global(lanes.bucket_first)};
  }
};

// Records where each slice leaves its pivot, and flags that pivot.
struct Differences {
  static FGC_DEVICE void reset(u32 item) { CascadeLanes::get().difference[item] = kMaxKey; }

  static FGC_DEVICE void differs(u32 item, const SlicePair& pair, u64 chunk) {
    const CascadeLanes own = CascadeLanes::get();
    atomicMin(&own.difference[item], chunk);
    // Reading first, through L1, keeps many slices from queueing on one address.
    if ((own.label[pair.other] & kFlagged) == 0) {
      atomicOr(&own.label[pair.other], kFlagged);
    }
    if (control().ties_differ == 0) {
      atomicOr(&control().ties_differ, 1U);
    }
  }

  static FGC_DEVICE bool settled(u32 item, i64 chunk) {
    const volatile u64* difference = CascadeLanes::get().difference;
    return difference[item] < static_cast<u64>(chunk);
  }
};

// Compares the open slices with their pivots. In the first round all are open, the labels are still
// group numbers, and the pivot is the first slice with the same key.
FGC_STAGE void compare_with_pivots(u32 open, bool first_round) {
  compare_pairs<Differences>(open, false, [first_round](u32 item) {
    const CascadeLanes own = CascadeLanes::get();
    SlicePair pair{};
    if (first_round && global(work().lanes.bucket)[item] != 0) {
      pair = {item, item, 0};
    } else if (first_round) {
      pair = {item, global(work().lanes.first)[own.label[item] & ~kFlagged],
              static_cast<u32>(block_state().plan.exact * work().view.codec.width / kChunkBytes)};
    } else {
      pair = {own.open[item], own.pivot[item], own.depth[item]};
    }
    pair.other = pair.other == pair.slice ? kNone : pair.other;
    return pair;
  });
}

// Turns the grouping by key into labels and pivots, with every slice open.
FGC_STAGE void open_ties() {
  const Lanes& lanes = work().lanes;
  const CascadeLanes own = CascadeLanes::get();
  const u32* size = global(lanes.size);
  const u32* first = global(lanes.first);
  u32* start = global(lanes.bucket_first);
  grid_scan(
      control().block_sums, work().groups.count, [&](u32 group) { return size[group]; },
      [&](u32 group, u32 before, u32 /*size*/) { start[group] = before; });
  grid_barrier(Stage::kScan);
  const u16* alone = global(lanes.bucket);
  grid_map(
      work().view.count,
      [&](u32 slice) {
        const u32 group = own.label[slice] & ~kFlagged;
        return uint2{start[group] | (own.label[slice] & kFlagged),
                     alone[slice] != 0 ? slice : first[group]};
      },
      [&](u32 slice, uint2 tie) {
        own.label[slice] = tie.x;
        own.pivot[slice] = tie.y;
        own.open[slice] = slice;
      });
  grid_barrier(Stage::kRegroup);
}

// Retires the slices equal to their pivot, and lists the rest of each split tie with new keys.
FGC_STAGE u32 rekey(u32 open) {
  const SliceView& view = work().view;
  const CascadeLanes own = CascadeLanes::get();
  const int label_shift = 64 - bit_length(view.count);
  const CascadeKey keys(view, label_shift);
  if (grid_thread() == 0) {
    control().open = 0;
  }
  WarpList list(&control().ranked, [&](u32 slot, const ListEntry& entry) {
    own.ranked[slot] = entry.a;
    own.key[slot] = u64{entry.c} << 32 | entry.b;
  });
  grid_for_warps(open, [&](u32 item, bool valid) {
    u32 slice = kNone;
    u64 key = 0;
    if (valid) {
      slice = own.open[item];
      const u32 pivot = own.pivot[item];
      const u64 difference = own.difference[item];
      const u32 label = own.label[slice] & ~kFlagged;
      key = u64{label} << label_shift;
      if (difference != kMaxKey) {
        key |= keys.of(view, view.slice(slice), view.slice(pivot), static_cast<i64>(difference));
      } else if (slice != pivot) {
        own.label[slice] = pivot | kFlagged;
        slice = kNone;
      } else if (own.label[slice] != label) {
        own.least_rank[label] = kNone;
        key |= keys.of_pivot();
      } else {
        slice = kNone;
      }
    }
    list.push(slice != kNone, {slice, static_cast<u32>(key), static_cast<u32>(key >> 32)});
  });
  list.flush();
  grid_barrier(Stage::kRekey);
  return control().ranked;
}

// Ranks the listed slices, moves their labels on, and opens the ties that remain.
FGC_STAGE u32 split_ties(u32 ranked, u32 round) {
  update([&](Work& w) {
    w.task = {w.lanes.key, ranked, 64, w.lanes.size, {scramble(round) | 1}};
    w.task.out.result = w.lanes.result;
    w.task.out.tag = w.lanes.bucket_first;
  });
  const RankReader ranks(rank_keys(), false);

  const SliceView& view = work().view;
  const CascadeLanes own = CascadeLanes::get();
  const int label_shift = 64 - bit_length(view.count);
  ranks.for_each_key(ranked, [&](u32 item, u32 rank) {
    own.rank[item] = rank;
    u32* least = &own.least_rank[own.key[item] >> label_shift];
    if ((rank & ~kAlone) < *least) {
      atomicMin(least, rank & ~kAlone);
    }
  });
  if (grid_thread() == 0) {
    control().ranked = 0;
  }
  grid_barrier(Stage::kLabel);

  const CascadeKey keys(view, label_shift);
  WarpList list(&control().open, [&](u32 slot, const ListEntry& entry) {
    own.open[slot] = entry.a;
    own.pivot[slot] = entry.b;
    own.depth[slot] = entry.c;
  });
  grid_for_warps(ranked, [&](u32 item, bool valid) {
    const u32 rank = valid ? own.rank[item] : kAlone;
    ListEntry entry{};
    if (valid) {
      const u64 key = own.key[item];
      const u32 label = static_cast<u32>(key >> label_shift);
      entry.a = own.ranked[item];
      entry.b =
          (rank & kAlone) != 0 ? kNone : own.ranked[work().task.code.item(own.pivot_tag[rank])];
      entry.c = static_cast<u32>(lesser<i64>(keys.chunk_of(key & low_mask(label_shift)), kNone));
      own.label[entry.a] = label + (rank & ~kAlone) - own.least_rank[label];
    }
    list.push((rank & kAlone) == 0, entry);
  });
  list.flush();
  grid_barrier(Stage::kRegroup);
  return control().open;
}

// The final labels are in order but have gaps, which a bitmap closes.
FGC_STAGE void close_gaps() {
  const u32 count = work().view.count;
  const Bitmap bitmap(work().lanes.place, count);
  const u32* label = global(work().lanes.label);
  u32* key = global(work().lanes.result);
  bitmap.clear();
  grid_barrier(Stage::kClear);
  grid_map(
      count,
      [&](u32 slice) {
        const u32 own = label[slice];
        return (own & kFlagged) != 0 ? label[own & ~kFlagged] | kFlagged : own;
      },
      [&](u32 slice, u32 resolved) {
        key[slice] = resolved & ~kFlagged;
        if ((resolved & kFlagged) == 0) {
          bitmap.mark(resolved);
        }
      });
  grid_barrier(Stage::kMark);
  group_by_bitmap(count, Strategy::kCascade, false);
}

// Refines a grouping by incomplete keys, with labels. If the slices that share a key are all equal,
// as they usually are, that grouping stands.
FGC_STAGE void cascade() {
  compare_with_pivots(work().view.count, true);
  if (control().ties_differ == 0) {
    return;
  }
  open_ties();
  for (u32 round = 1, open = work().view.count;; ++round) {
    const u32 ranked = rekey(open);
    open = ranked == 0 ? 0 : split_ties(ranked, round);
    if (open == 0) {
      break;
    }
    compare_with_pivots(open, false);
  }
  close_gaps();
}

}  // namespace flaggems_cpp::cuda::inline FGC_SHAPE
