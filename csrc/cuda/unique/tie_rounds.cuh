// The cascade's rounds, which grow a tree of the distinct slices.
//
// A *tie* is a set of slices not yet told apart, and its *pivot* a random member. A round compares
// every open slice with its pivot. Those that equal it retire. Each other one gets a key: the
// pivot, where the slice left it, and the next bits. Slices with the same key are a new tie, which
// they find in a hash table, so a round sorts nothing. Every pivot is a *node*, whose parent is the
// pivot in its key. The roots are the first slices of the groups that the cascade was given.
//
// Each round retires at least the pivots, and their being random makes the expected number of
// rounds logarithmic in that of the slices, whatever their length.
#pragma once

#include "cuda/primitives/warp_list.cuh"
#include "cuda/slices/compare.cuh"
#include "cuda/unique/tie_runs.cuh"
#include "cuda/unique/tie_tree.cuh"

namespace flaggems_cpp::cuda {

// An invertible scrambling of slice numbers. The smallest tag in a tie is then a random member.
struct TagCode {
  static constexpr u32 kMask = kMaxU32 >> 1;  // So that no tag is kNone.

  u32 salt;

  FGC_DEVICE u32 tag(u32 slice) const { return (slice + salt) * 0x9e3779b1U & kMask; }
  FGC_DEVICE u32 slice(u32 tag) const { return (tag * 0x0e8b2f51U - salt) & kMask; }
};
static_assert(0x9e3779b1U * 0x0e8b2f51U == 1);

struct TieTree : TieArrays {
  static constexpr u64 kRootKey = kMaxKey;

  u32 slices;
  int parent_shift;  // A key has the parent above this many bits.
  CascadeKey cascade_key;
  RunKey run_key;  // For round 0.
  TagCode code;
  // A slice's group; then while it is open its slot in the table; in the end the node that it
  // equals.
  Span<u32> label;
  Span<u32> first;
  Span<u8> alone;       // If wanted: the slices that are known to equal the first of their group.
  Span<u8> has_copies;  // Per node. It takes over the same bytes after the first comparison.
  u32 shared_chunks;    // Those at the start of a slice on which each group agrees.
  CascadeSignals* signals;

  // Per slice: the first chunk in which it differs from its pivot, or kNone.
  FGC_INLINE Span<u32> difference() const { return wide.as<u32>(); }
  // Per slice, up to round 1 and if runs count: the chunk in which its run ends.
  FGC_DEVICE Span<u32> run_end() const { return open; }

  // The list of a round from 1 on. In round 0 all slices are open.
  FGC_DEVICE Span<u32> open_in(u32 round) const {
    return round % 2 == 0 ? open : wide.as<u32>().from(slices);
  }
  FGC_DEVICE u32 slice_at(u32 round, u32 item) const {
    return round == 0 ? item : open_in(round)[item];
  }
  FGC_DEVICE u32 pivot_of(u32 round, u32 slice) const {
    return round == 0 ? first[label[slice]] : code.slice(table[label[slice]]);
  }

  FGC_DEVICE u64 key_under(u32 parent, u64 below) const {
    return u64{parent} << parent_shift | below;
  }
  FGC_DEVICE u32 parent_in(u64 key) const { return static_cast<u32>(key >> parent_shift); }
  FGC_DEVICE u64 below_parent(u64 key) const { return key & low_mask(parent_shift); }
};

// The pairs of a round, as slices/compare.cuh takes them.
struct PivotPairs {
  // In place of a round: each pivot that has copies is paired with itself, from which only a NaN
  // differs.
  static constexpr u32 kNanRound = kNone;
  static constexpr bool kAnyDifference = false;

  TieTree tree;
  u32 round;

  FGC_DEVICE bool differ_soon() const { return round != 0 && round != kNanRound; }

  FGC_DEVICE u32 slice_at(u32 item) const {
    return round == kNanRound ? item : tree.slice_at(round, item);
  }

  FGC_DEVICE SlicePair pair(u32 item) const {
    const u32 slice = slice_at(item);
    if (round == kNanRound) {
      return {slice, tree.has_copies[slice] != 0 ? slice : kNone, 0};
    }
    if (round == 0 && tree.alone && tree.alone[slice] != 0) {
      return {slice, kNone, 0};
    }
    const u32 pivot = tree.pivot_of(round, slice);
    const i64 from = round == 0 ? tree.shared_chunks
                     : round == 1 && tree.run_key.usable()
                         ? tree.run_end()[slice]
                         : tree.cascade_key.chunk_of(tree.below_parent(tree.keys[slice]));
    return {slice, pivot != slice ? pivot : kNone, static_cast<u32>(from)};
  }

  // A split leaves the later rounds reset.
  FGC_DEVICE void reset(u32 item) const {
    if (round == 0) {
      tree.difference()[item] = kNone;
    }
  }

  FGC_DEVICE void differs(u32 /*item*/, const SlicePair& own, u32 chunk) const {
    atomicMin(&tree.difference()[own.slice], chunk);
    // Reading first, through L1, keeps many slices from queueing on one address.
    if (round == 0 && tree.signals->differs == 0) {
      atomicOr(&tree.signals->differs, 1U);
    }
  }

  FGC_DEVICE bool settled(u32 item, i64 chunk) const {
    return static_cast<const volatile u32&>(tree.difference()[slice_at(item)]) < chunk;
  }
};

// The steps between the comparisons. In all of them a thread owns slices.
struct TieRounds {
  struct Shared {
    WarpQueues opened;
    WarpQueues nodes;
  };

  const TieTree& tree;
  const SliceView& view;

  FGC_DEVICE void plant(Grid grid, bool compared) const {
    grid_for(grid, TieArrays::slots_for(tree.slices), [&](u32 slot) { tree.table[slot] = kNone; });
    grid_for(grid, tree.slices, [&](u32 slice) {
      tree.descendants[slice] = 0;
      tree.has_copies[slice] = 0;
      if (!compared) {
        tree.difference()[slice] = kNone;
      }
    });
    if (compared && tree.run_key.usable()) {
      with_grain(view.grain, [&]<class Unit>(Unit /*unit*/) { measure_runs<Unit>(grid); });
    }
  }

  FGC_DEVICE void split(Grid grid, Shared& shared, const CascadeStep& step,
                        bool notes_copies) const {
    WarpList opened(shared.opened, &tree.signals->opened, tree.open_in(step.round + 1));
    WarpList nodes(shared.nodes, &tree.signals->nodes, tree.nodes);
    grid_for_warps(grid, step.count, [&](u32 item, bool valid) {
      const u32 slice = valid ? tree.slice_at(step.round, item) : kNone;
      const u32 pivot = valid ? tree.pivot_of(step.round, slice) : kNone;
      const u32 chunk = valid ? tree.difference()[slice] : kNone;
      u64 key = TieTree::kRootKey;
      if (chunk != kNone) {
        u32* const end =
            step.round == 0 && tree.run_key.usable() ? &tree.run_end()[slice] : nullptr;
        key = tree.key_under(pivot, with_width(view.codec.width, [&]<class Raw>(Raw /*zero*/) {
                               return tree.run_key.of<Raw>(view, view.slice(slice),
                                                           view.slice(pivot), chunk, end);
                             }));
        tree.difference()[slice] = kNone;
      } else if (notes_copies && pivot != slice && tree.has_copies[pivot] == 0) {
        tree.has_copies[pivot] = 1;
      }
      if (chunk != kNone || (valid && pivot == slice && step.round == 0)) {
        tree.keys[slice] = key;
      }
      const u32 slot = join_tie(slice, key, step.round);
      if (valid) {
        tree.label[slice] = chunk != kNone ? slot : pivot;
      }
      opened.push(chunk != kNone, slice);
      nodes.push(valid && pivot == slice && step.round != 0, slice);
    });
    opened.flush();
    nodes.flush();
  }

  // The copies of a pivot that holds a NaN lie right beside it. The sort keeps their input order.
  FGC_DEVICE void split_nans(Grid grid, Shared& shared) const {
    WarpList nodes(shared.nodes, &tree.signals->nodes, tree.nodes);
    grid_for_warps(grid, tree.slices, [&](u32 slice, bool valid) {
      const u32 pivot = valid ? tree.label[slice] : slice;
      const bool parts = pivot != slice && tree.difference()[pivot] != kNone;
      if (parts) {
        tree.keys[slice] =
            tree.key_under(pivot, tree.cascade_key.of_pivot() - (slice < pivot ? 1 : 0));
        tree.label[slice] = slice;
      }
      nodes.push(parts, slice);
    });
    nodes.flush();
  }

 private:
  // A lane looks whether its slice's run fills a chunk, and then the warp follows those that do.
  template <class Unit>
  FGC_DEVICE void measure_runs(Grid grid) const {
    const u32 batch = clamp(tree.slices / (2 * grid.warps()), 1U, 32U);
    const u32 last = static_cast<u32>(view.chunks() - 1);
    grid_for_runs(grid, tree.slices, batch, [&](u32 slice, bool valid) FGC_INLINED_LAMBDA {
      u32 end = valid ? tree.difference()[slice] : kNone;
      Chunk repeated{};
      if (end < last) {
        repeated.low = repeated.high = run_before(view, view.slice(slice), end);
      }
      const bool goes_on = end < last && equal(Folder(view.codec),
                                               view.chunk<Unit>(view.slice(slice), end), repeated);
      for (u32 lanes = warp_ballot(goes_on); lanes != 0; lanes &= lanes - 1) {
        const int own = __ffs(static_cast<int>(lanes)) - 1;
        const u32 begin = __shfl_sync(kAllLanes, end, own);
        const u64 word = __shfl_sync(kAllLanes, repeated.low, own);
        const u32 found =
            end_of_run<Unit>(view, view.slice(__shfl_sync(kAllLanes, slice, own)), {word, word},
                             begin + 1, begin + min(last - begin, u32{kMostRunChunks}));
        end = lane() == static_cast<u32>(own) ? found : end;
      }
      if (end != kNone) {
        tree.run_end()[slice] = end;
      }
    });
  }

  // Returns the slot of the tie that has this key, if it is not kRootKey. Whole warps call this. Of
  // the lanes with one key a random one stands for pivot, so that a large tie does not queue up.
  FGC_DEVICE u32 join_tie(u32 slice, u64 key, u32 round) const {
    const u32 peers = __match_any_sync(kAllLanes, key);
    const u32 lowest = __shfl_sync(kAllLanes, slice, __ffs(static_cast<int>(peers)) - 1);
    const bool stands = count_below(peers, lane()) ==
                        scale_to(scramble(lowest + round + tree.code.salt), __popc(peers));
    const u32 slot = stands && key != TieTree::kRootKey ? insert(slice, key) : kNone;
    return __shfl_sync(kAllLanes, slot, __ffs(static_cast<int>(warp_ballot(stands) & peers)) - 1);
  }

  // The table never fills up: it has more slots than there are slices, and each tie has a new
  // pivot.
  FGC_DEVICE u32 insert(u32 slice, u64 key) const {
    const u32 slots = TieArrays::slots_for(tree.slices);
    const u32 tag = tree.code.tag(slice);
    __threadfence();  // Whoever finds the tag finds the key.
    for (u32 slot = scale_to(static_cast<u32>(finish_hash(key + tree.code.salt) >> 32), slots);;
         slot = slot + 1 == slots ? 0 : slot + 1) {
      u32 held = static_cast<const volatile u32&>(tree.table[slot]);
      held = held == kNone ? atomicCAS(&tree.table[slot], kNone, tag) : held;
      if (held == kNone) {
        return slot;
      }
      if (static_cast<const volatile u64&>(tree.keys[tree.code.slice(held)]) == key) {
        if (tag < held) {
          atomicMin(&tree.table[slot], tag);
        }
        return slot;
      }
    }
  }
};

}  // namespace flaggems_cpp::cuda
