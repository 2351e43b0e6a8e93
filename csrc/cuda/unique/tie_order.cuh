// Numbers the nodes of the cascade's tree in sorted order.
//
// Sorting the nodes by key puts each node's children side by side and in order, with the node's own
// place somewhere among them. A scan over the sizes of their subtrees tells how many nodes come
// before each child within its parent's subtree. Adding those up along the way to the root gives
// its group.
#pragma once

#include "cuda/outputs/tally.cuh"
#include "cuda/primitives/scan.cuh"
#include "cuda/sort/merge_sort.cuh"
#include "cuda/unique/tie_rounds.cuh"

namespace flaggems_cpp::cuda {

// The merges go back and forth between two sets of the tree's arrays.
FGC_DEVICE BatchEntries nodes_after(const TieTree& tree, u32 merges) {
  return merges % 2 == 0 ? BatchEntries{tree.wide, tree.open} : BatchEntries{tree.keys, tree.nodes};
}

struct NodeKeys {
  const TieTree& tree;

  FGC_DEVICE MergeEntry entry(u32 i, u32 /*in_batch*/) const {
    const u32 node = tree.nodes[i];
    return {tree.keys[node], node};
  }
};

// Sorts a few nodes by comparing all pairs, which unlike sorting a tile is work for many blocks. A
// block owns 32 nodes at a time, each lane one of them, and each warp a share of the others.
struct RankFewNodes {
  struct Shared {
    MergeTile others;
    u32 smaller[Grid::kWarps][32];
  };

  const TieTree& tree;
  u32 count;

  FGC_DEVICE void run(Grid grid, Shared& shared) const {
    const BatchEntries sorted = nodes_after(tree, 0);
    for (u32 first = 32 * grid.block; first < count; first += 32 * grid.blocks) {
      const MergeEntry own = entry(first + lane());
      u32 smaller = 0;
      for (u32 done = 0; done < count; done += MergeTile::kSize) {
        smaller += count_smaller(shared.others, own, done);
      }
      shared.smaller[warp()][lane()] = smaller;
      __syncthreads();
      if (first + threadIdx.x < min(first + 32, count)) {
        FGC_UNROLL
        for (u32 w = 1; w < Grid::kWarps; ++w) {
          smaller += shared.smaller[w][lane()];
        }
        sorted.code[smaller] = own.code;
        sorted.slice[smaller] = own.slice;
      }
    }
  }

 private:
  FGC_DEVICE MergeEntry entry(u32 i) const { return NodeKeys{tree}.entry(min(i, count - 1), 0); }

  // Among the warp's share of a tile of nodes from `first` on. Begins with a barrier.
  FGC_DEVICE u32 count_smaller(MergeTile& others, const MergeEntry& own, u32 first) const {
    const u32 size = min(count - first, MergeTile::kSize);
    MergeEntry held[MergeTile::kEach];
    FGC_UNROLL
    for (u32 k = 0; k < MergeTile::kEach; ++k) {
      held[k] = entry(first + k * kThreads + threadIdx.x);
    }
    __syncthreads();
    FGC_UNROLL
    for (u32 k = 0, i = threadIdx.x; k < MergeTile::kEach; ++k, i += kThreads) {
      others.code(i) = i < size ? held[k].code : kMaxKey;
      others.slice(i) = i < size ? held[k].slice : kNone;
    }
    __syncthreads();
    u32 smaller = 0;
    FGC_NO_UNROLL
    for (u32 run = warp(); run * MergeTile::kEach < size; run += Grid::kWarps) {
      const MergeTile::Held other = others.take(run);
      FGC_UNROLL
      for (u32 k = 0; k < MergeTile::kEach; ++k) {
        smaller +=
            other.code[k] < own.code || (other.code[k] == own.code && other.slice[k] < own.slice);
      }
    }
    return smaller;
  }
};

// A thread owns slices, and adds each node to all its ancestors. Lanes at the same one share an
// atomic.
FGC_DEVICE void count_descendants(Grid grid, const TieTree& tree) {
  grid_for_warps(grid, tree.slices, [&](u32 i, bool valid) {
    for (u64 key = valid && tree.label[i] == i ? tree.keys[i] : TieTree::kRootKey;
         warp_any(key != TieTree::kRootKey);) {
      const u32 ancestor = key != TieTree::kRootKey ? tree.parent_in(key) : kNone;
      key = ancestor != kNone ? tree.keys[ancestor] : key;
      const u32 peers = __match_any_sync(kAllLanes, ancestor);
      if (ancestor != kNone && count_below(peers, lane()) == 0) {
        atomicAdd(&tree.descendants[ancestor], static_cast<u32>(__popc(peers)));
      }
    }
  });
}

// The items of the scan: the roots in the order of their groups, and then the sorted nodes. Its
// sums may wrap, since only their differences count.
struct Subtrees {
  const TieTree& tree;
  u32 roots;
  u32 count;
  BatchEntries sorted;
  // Per node, in the arrays that the sort is done with.
  Span<u32> parent;
  Span<u32> sum;              // Before its subtree, and one more if that follows the parent.
  Span<u32> sum_at_children;  // Before its first child's,
  Span<u32> sum_at_self;      // and after that of the last child that precedes it.

  FGC_DEVICE Subtrees(const TieTree& tree, u32 roots, const CascadeStep& step)
      : tree(tree),
        roots(roots),
        count(roots + step.count),
        sorted(nodes_after(tree, step.round)),
        parent(nodes_after(tree, step.round + 1).slice),
        sum(tree.table),
        sum_at_children(nodes_after(tree, step.round + 1).code.as<u32>()),
        sum_at_self(sum_at_children.from(tree.slices)) {}

  FGC_DEVICE u32 node_at(u32 i) const {
    return i < roots ? tree.first[i] : sorted.slice[i - roots];
  }
  FGC_DEVICE u32 value(u32 i) const { return tree.descendants[node_at(i)] + 1; }

  FGC_DEVICE void put(u32 i, u32 before, u32 size) const {
    if (i >= count) {
      return;
    }
    const u32 node = node_at(i);
    const Side own = side_at(i);
    parent[node] = own.parent;
    sum[node] = before + (own.follows ? 1 : 0);
    if (i < roots) {
      return;
    }
    if (side_at(i - 1).parent != own.parent) {
      sum_at_children[own.parent] = before;
      if (own.follows) {
        sum_at_self[own.parent] = before;
      }
    }
    if (const Side next = side_at(i + 1);
        !own.follows && (next.parent != own.parent || next.follows)) {
      sum_at_self[own.parent] = before + size;
    }
  }

  // After the scan.
  FGC_DEVICE u32 group_of(u32 node) const {
    u32 group = tree.descendants[node] != 0 ? sum_at_self[node] - sum_at_children[node] : 0;
    for (u32 above = parent[node]; above != kNone; node = above, above = parent[node]) {
      group += sum[node] - sum_at_children[above];
    }
    return group + sum[node];
  }

 private:
  struct Side {
    u32 parent;
    bool follows;  // The node is greater than that.
  };

  FGC_DEVICE Side side_at(u32 i) const {
    if (i < roots || i >= count) {
      return {kNone, false};
    }
    const u64 key = sorted.code[i - roots];
    return {tree.parent_in(key), tree.below_parent(key) >= tree.cascade_key.of_pivot()};
  }
};

}  // namespace flaggems_cpp::cuda
