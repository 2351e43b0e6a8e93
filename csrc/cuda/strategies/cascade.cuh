// The composite-key cascade: tells apart the slices that share a key, by comparing them with
// pivots.
//
// A tie is a set of slices not yet told apart. Its label is the position at which it would start in
// sorted order. Each round compares the members of every open tie with its pivot, retires those
// equal to it, and ranks the others by (label, where they left the pivot, the next bits).
#pragma once

#include "core/cascade_key.h"
#include "cuda/primitives/warp_list.cuh"
#include "cuda/slices/compare_columns.cuh"
#include "cuda/strategies/bitmap.cuh"
#include "cuda/strategies/packed.cuh"

namespace flaggems_cpp::cuda {

// In the label of a pivot: some member differs. In that of a retired slice: the rest is its pivot.
inline constexpr u32 kFlagged = 1U << 31;

// A key has the label above this many bits.
FGC_INLINE int label_shift(const SliceView& view) {
  return 64 - bit_length(view.count);
}

// Pairs each open slice with its pivot, records where it leaves it, and flags that pivot.
struct PivotPairs {
  Span<u32> label;
  Span<u32> difference;
  Signals* signals;
  // The open slices, as many as the signals say. Without a list all are open, the labels are still
  // group numbers, the pivots are the groups' first slices, and all ties share `shared_chunks`.
  Span<u32> open;
  Span<u32> pivot;
  Span<u32> depth;
  Span<u8> alone;
  u32 shared_chunks;

  FGC_DEVICE SlicePair pair(u32 item) const {
    SlicePair own{item, item, shared_chunks};
    if (open) {
      own = item < signals->open ? SlicePair{open[item], pivot[item], depth[item]} : own;
    } else if (alone[item] == 0) {
      own.other = pivot[label[item] & ~kFlagged];
    }
    own.other = own.other == own.slice ? kNone : own.other;
    return own;
  }

  FGC_DEVICE void reset(u32 item) const { difference[item] = kNone; }

  FGC_DEVICE void differs(u32 item, const SlicePair& own, u32 chunk) const {
    atomicMin(&difference[item], chunk);
    // Reading first, through L1, keeps many slices from queueing on one address.
    if ((label[own.other] & kFlagged) == 0) {
      atomicOr(&label[own.other], kFlagged);
    }
    if (signals->ties_differ == 0) {
      atomicOr(&signals->ties_differ, 1U);
    }
  }

  FGC_DEVICE bool settled(u32 item, i64 chunk) const {
    return static_cast<const volatile u32&>(difference[item]) < chunk;
  }
};

// Turns the grouping by key into labels and pivots, with every slice open.
struct OpenTies {
  static constexpr Traits kTraits{"open ties", kThreads, 6};

  u32 count;
  Span<u32> start;
  Span<u32> first;
  Span<u8> alone;
  Span<u32> label;
  Span<u32> open;
  Span<u32> pivot;
  Signals* signals;

  u32 blocks(u32 full) const { return blocks_for(count, kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    if (grid.thread() == 0) {
      signals->open = count;
    }
    grid_map(
        grid, count,
        [&](u32 slice) {
          const u32 group = label[slice] & ~kFlagged;
          return uint2{start[group] | (label[slice] & kFlagged),
                       alone[slice] != 0 ? slice : first[group]};
        },
        [&](u32 slice, uint2 tie) {
          label[slice] = tie.x;
          pivot[slice] = tie.y;
          open[slice] = slice;
        });
  }
};

// Retires the slices equal to their pivot, and lists the rest of each split tie with new keys.
struct Rekey {
  static constexpr Traits kTraits{"rekey"};
  using Shared = WarpQueues;

  SliceView view;
  u32 count;  // No more are open.
  Span<u32> open;
  Span<u32> pivot;
  Span<u32> difference;
  Span<u32> label;
  Span<u32> ranked;
  Span<u64> keys;
  Span<u32> least_rank;
  Span<u32> pivot_tag;
  Signals* signals;

  u32 blocks(u32 full) const { return blocks_for(count, kThreads, full); }

  FGC_DEVICE void run(Grid grid, Shared& shared) const {
    const int shift = label_shift(view);
    const CascadeKey cascade_key(view, shift);
    WarpList list(shared, &signals->ranked, [&](u32 slot, const ListEntry& entry) {
      ranked[slot] = entry.a;
      pivot_tag[slot] = kNone;
      keys[slot] = u64{entry.c} << 32 | entry.b;
    });
    grid_for_warps(grid, signals->open, [&](u32 item, bool valid) {
      u32 slice = kNone;
      u64 key = 0;
      if (valid) {
        slice = open[item];
        const u32 other = pivot[item];
        const u32 chunk = difference[item];
        const u32 tie = label[slice] & ~kFlagged;
        key = u64{tie} << shift;
        if (chunk != kNone) {
          key |= cascade_key.of(view, view.slice(slice), view.slice(other), chunk);
        } else if (slice != other) {
          label[slice] = other | kFlagged;
          slice = kNone;
        } else if (label[slice] != tie) {
          least_rank[tie] = kNone;
          key |= cascade_key.of_pivot();
        } else {
          slice = kNone;
        }
      }
      list.push(slice != kNone, {slice, static_cast<u32>(key), static_cast<u32>(key >> 32)});
    });
    list.flush();
  }
};

// An invertible scrambling of item numbers: the smallest tag in a tie is then a random member.
struct TagCode {
  u32 salt;

  FGC_DEVICE u32 tag(u32 item) const { return (item + salt) * 0x9e3779b1U; }
  FGC_DEVICE u32 item(u32 tag) const { return tag * 0x0e8b2f51U - salt; }
};
static_assert(0x9e3779b1U * 0x0e8b2f51U == 1);

// The slices that a round ranks.
struct RankedSlices {
  u32 count;
  int label_shift;
  TagCode code;
  Span<u64> keys;
  Span<u32> rank;
  Span<u32> least_rank;
  Span<u32> pivot_tag;  // It starts as kNone.
};

// Finds each tie's smallest rank, and draws the next pivots. If there are buckets, `rank` holds
// places until then.
struct DrawPivots {
  static constexpr Traits kTraits{"pivots", kThreads, 8};

  RankedSlices slices;
  Buckets buckets;
  Signals* signals;

  u32 blocks(u32 full) const { return blocks_for(slices.count, kThreads, full); }

  FGC_DEVICE u32 rank_at(u32 place) const {
    const u32 b = buckets.bucket_of(place);
    const u32 stored = buckets.slots.rank[buckets.slot_of(place)];
    const u32 position = stored & ~kAloneInBucket;
    const u32 within = position == 0 ? 0 : buckets.table.heads(b) + position - 1;
    return (buckets.table.keys_before(b) + within) | (stored != position ? kAlone : 0);
  }

  // Lowers words[index] to the value, unless the index is kNone. Agreeing within the warp, and
  // reading first through L1, keep many slices from queueing on one address.
  static FGC_DEVICE void lower(Span<u32> words, u32 index, u32 value) {
    if (!warp_any(index != __shfl_sync(kAllLanes, index, 0))) {
      value = warp_min(value);
      index = lane() == 0 ? index : kNone;
    }
    if (index != kNone && value < words[index]) {
      atomicMin(&words[index], value);
    }
  }

  FGC_DEVICE void run(Grid grid) const {
    if (grid.thread() == 0) {
      signals->ranked = 0;
      signals->open = 0;
    }
    grid_for_warps(grid, slices.count, [&](u32 item, bool valid) {
      u32 rank = kAlone;
      u32 tie = kNone;
      if (valid) {
        tie = static_cast<u32>(slices.keys[item] >> slices.label_shift);
        rank = buckets.count != 0 ? rank_at(slices.rank[item]) : slices.rank[item];
        slices.rank[item] = rank;
      }
      lower(slices.least_rank, tie, rank & ~kAlone);
      lower(slices.pivot_tag, (rank & kAlone) == 0 ? rank : kNone, slices.code.tag(item));
    });
  }
};

// Moves the ranked slices' labels on, and lists those that are still tied.
struct Reopen {
  static constexpr Traits kTraits{"reopen"};
  using Shared = WarpQueues;

  RankedSlices slices;
  CascadeKey cascade_key;
  Span<u32> ranked;
  Span<u32> label;
  Span<u32> open;
  Span<u32> pivot;
  Span<u32> depth;
  Span<u32> difference;
  Signals* signals;

  u32 blocks(u32 full) const { return blocks_for(slices.count, kThreads, full); }

  FGC_DEVICE void run(Grid grid, Shared& shared) const {
    WarpList list(shared, &signals->open, [&](u32 slot, const ListEntry& entry) {
      open[slot] = entry.a;
      pivot[slot] = entry.b;
      depth[slot] = entry.c;
      difference[slot] = kNone;
    });
    grid_for_warps(grid, slices.count, [&](u32 item, bool valid) {
      const u32 rank = valid ? slices.rank[item] : kAlone;
      ListEntry entry{};
      if (valid) {
        const u64 key = slices.keys[item];
        const u32 tie = static_cast<u32>(key >> slices.label_shift);
        entry = {ranked[item],
                 (rank & kAlone) != 0 ? kNone : ranked[slices.code.item(slices.pivot_tag[rank])],
                 static_cast<u32>(cascade_key.chunk_of(key & low_mask(slices.label_shift)))};
        label[entry.a] = tie + (rank & ~kAlone) - slices.least_rank[tie];
      }
      list.push((rank & kAlone) == 0, entry);
    });
    list.flush();
  }
};

// Gives each retired slice its pivot's label, and marks the labels in use. No pivot ever retires.
struct MarkLabels {
  static constexpr Traits kTraits{"mark", kThreads, 6};

  u32 count;
  Span<u32> label;
  Bitmap bitmap;

  u32 blocks(u32 full) const { return blocks_for(count, kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    grid_map(
        grid, count,
        [&](u32 slice) {
          const u32 own = label[slice];
          return (own & kFlagged) != 0 ? label[own & ~kFlagged] | kFlagged : own;
        },
        [&](u32 slice, u32 resolved) {
          if ((resolved & kFlagged) != 0) {
            label[slice] = resolved & ~kFlagged;
          } else {
            bitmap.mark(resolved);
          }
        });
  }
};

// Compares all slices with the first of their group, of which there are `groups`.
template <class Run>
FGC_DRIVER void compare_with_firsts(Run& run, Work work, [[maybe_unused]] u32 groups,
                                    u32 shared_chunks) {
  const Job& job = work.job;
  const Scratch& scratch = work.scratch();
  const SliceView view = work.view();
  const PivotPairs pairs{scratch.label, scratch.difference, job.signals(), {},
                         scratch.first, scratch.depth,      scratch.flag,  shared_chunks};
  if constexpr (!Run::kResident) {
    const u32 staged = staged_elements(job.limits, view, run.shared_bytes());
    if (may_compare_columns(job.limits, view, work.count - groups, staged)) {
      const i64 row = i64{shared_chunks} * kChunkBytes / view.codec.width;
      run(ListOthers<PivotPairs>{view, pairs, row, scratch.pivot, job.seed,
                                 &job.signals()->equal_pairs});
      if (i64{100} * run.ask(Peek{job.signals()}).equal_pairs >=
          job.limits.equal_columns_percent * kSampledPairs) {
        with_width(view.codec.width, [&]<class Raw>(Raw /*zero*/) {
          run(CompareColumns<PivotPairs, Raw>{view, pairs, row, scratch.pivot, staged, job.nan()});
        });
        return;
      }
    }
  }
  compare_pairs(run, {view, view, work.count, false, job.nan()}, pairs);
}

// Compares up to `count` open slices with their pivots.
template <class Run>
FGC_DRIVER void compare_with_pivots(Run& run, Work work, u32 count) {
  const Scratch& scratch = work.scratch();
  compare_pairs(run, {work.view(), work.view(), count, false, work.job.nan(), true},
                PivotPairs{scratch.label, scratch.difference, work.job.signals(), scratch.open,
                           scratch.pivot, scratch.depth, scratch.flag, 0});
}

// Ranks the `count` listed slices, and opens the ties that remain.
template <class Run>
FGC_DRIVER void split_ties(Run& run, const Work& work, u32 count, u32 round) {
  const Job& job = work.job;
  const Scratch& scratch = work.scratch();
  const int shift = label_shift(work.view());
  const auto slices = [&] {
    return RankedSlices{count,
                        shift,
                        {scramble(job.seed + round)},
                        scratch.keys,
                        scratch.rank,
                        scratch.least_rank,
                        scratch.pivot_tag};
  };
  enter(run, work, phase::kRerank);
  Sort sort{};
  if (count <= job.limits.few_keys) {
    run(AllPairs{count, {scratch.keys}, {}, 0, {}, scratch.rank, true, {}});
  } else {
    sort = sort_plain_keys(run, work, {count, 64, {scratch.keys}}, scratch.rank,
                           [](auto policy, const Buckets& buckets) {
                             return RankPositions<decltype(policy)>{buckets};
                           });
  }
  run(DrawPivots{slices(), sort.buckets(scratch.sort), job.signals()});
  enter(run, work, phase::kReopen);
  run(Reopen{slices(), CascadeKey(job.view, shift), scratch.ranked, scratch.label, scratch.open,
             scratch.pivot, scratch.depth, scratch.difference, job.signals()});
}

// Refines groups that are tied. If the slices that share a key are all equal, as they usually are,
// the groups stand.
template <class Run>
FGC_SIDE_DRIVER Groups cascade(Run& run, Work work, Groups groups, u32 shared_chunks) {
  const Job& job = work.job;
  const Scratch& scratch = work.scratch();
  enter(run, work, phase::kOpen);
  compare_with_firsts(run, work, groups.count, shared_chunks);
  if (const Peek::Answer seen = run.ask(Peek{job.signals()}); seen.ties_differ == 0) {
    groups.tied = false;
    groups.nan = seen.nan != 0;
    return groups;
  }
  start_scan(run, Starts{scratch.size, scratch.start, groups.count + 1}, job.common.sums);
  run(OpenTies{work.count, scratch.start, scratch.first, scratch.flag, scratch.label, scratch.open,
               scratch.pivot, job.signals()});
  run.template answer<u32>();
  // No more slices are open than were ranked, which spares the driver a look at their number.
  FGC_NO_UNROLL
  for (u32 round = 1, open = work.count; open != 0; ++round) {
    enter(run, work, phase::kRekey);
    if (round > 1) {
      compare_with_pivots(run, work, open);
    }
    run(Rekey{work.view(), open, scratch.open, scratch.pivot, scratch.difference, scratch.label,
              scratch.ranked, scratch.keys, scratch.least_rank, scratch.pivot_tag, job.signals()});
    open = run.ask(Peek{job.signals()}).ranked;
    if (open != 0) {
      split_ties(run, work, open, round);
    }
  }

  // The final labels are in order but have gaps, which a bitmap closes.
  enter(run, work, phase::kBitmap);
  const Bitmap bitmap = Bitmap::of(scratch.bitmap, work.count);
  run(bitmap.clear());
  run(MarkLabels{work.count, scratch.label, bitmap});
  return number_marked(run, work, bitmap.count, Strategy::kCascade, false, run.stamp());
}

}  // namespace flaggems_cpp::cuda
