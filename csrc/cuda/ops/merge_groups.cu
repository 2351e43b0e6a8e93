// merge_groups: joins pairs of items in a union-find, and numbers the sets by their roots.
#include "core/union_find.h"
#include "cuda/backend.h"
#include "cuda/primitives/loops.cuh"
#include "cuda/primitives/scan.cuh"
#include "cuda/runtime/arena.h"
#include "cuda/runtime/launcher.cuh"

namespace flaggems_cpp::cuda {
namespace {

// Loads go through L1, where a large set's root stays; link() corrects what is stale.
struct Forest {
  Span<u32> parent;
  u32 count;
  Flag out_of_range;

  FGC_DEVICE u32 get(u32 item) const { return parent[item]; }
  FGC_DEVICE void set(u32 item, u32 to) const { parent[item] = to; }
  FGC_DEVICE u32 link(u32 root, u32 to) const { return atomicCAS(&parent[root], root, to); }

  // Threads that link the pairs of a chain at the same time make one long path. If each then moves
  // its item up to the root, past where the others have moved theirs, every step halves the path.
  FGC_DEVICE void lift(u32 item) const {
    for (u32 above = get(item), next = 0; (next = get(above)) != above; above = next) {
      set(item, next);
    }
  }
};

struct Plant {
  static constexpr Traits kTraits{};

  Forest forest;

  u32 blocks(u32 full) const { return blocks_for(forest.count, kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    grid_for(grid, forest.count, [&](u32 item) { forest.set(item, item); });
    if (grid.thread() == 0) {
      *forest.out_of_range.word = 0;
    }
  }
};

// A thread owns pairs.
struct Join {
  static constexpr Traits kTraits{};

  Forest forest;
  Pairs pairs;

  u32 blocks(u32 full) const { return blocks_for(pairs.count(), kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    const UnionFind sets(forest);
    with_width(pairs.view.codec.width, [&](auto zero) {
      for (i64 pair = grid.thread(); pair < pairs.count(); pair += grid.threads()) {
        const u64 a = pairs.item<decltype(zero)>(0, pair);
        const u64 b = pairs.item<decltype(zero)>(1, pair);
        if (a < forest.count && b < forest.count) {
          const u32 linked = sets.join(static_cast<u32>(a), static_cast<u32>(b));
          if (linked != kNone) {
            forest.lift(linked);
          }
        } else {
          forest.out_of_range.raise_if(true);
        }
      }
    });
  }
};

// The scan that labels the roots. It answers whether all items were in range.
struct Roots : Forest {
  using Answer = u32;

  Span<i64> labels;

  FGC_DEVICE u32 value(u32 item) const { return parent[item] == item ? 1 : 0; }
  FGC_DEVICE u32 answer(u32 /*total*/) const { return out_of_range.raised() ? 0 : 1; }
  FGC_DEVICE void put(u32 item, u32 before, u32 is_root) const {
    if (is_root != 0) {
      labels[item] = before;
    }
  }
};

struct SpreadLabels {
  static constexpr Traits kTraits{};

  Forest forest;
  Span<i64> labels;

  u32 blocks(u32 full) const { return blocks_for(forest.count, kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    const UnionFind sets(forest);
    grid_for(grid, forest.count, [&](u32 item) {
      if (const u32 root = sets.find(item); root != item) {
        labels[item] = labels[root];
      }
    });
  }
};

}  // namespace

bool merge_groups(Context& context, const Device& device, const Pairs& pairs, u32 items,
                  i64* labels) {
  Ledger ledger;
  Span<u32> parent;
  Span<u32> sums;
  Span<u32> signal;
  const Buffer<char> scratch = allocate_scratch<1>(context, ledger, [&](Arena<1>& arena) {
    arena.place(parent, "parent", items, kAlways);
    arena.place(sums, "sums", kScanSums, kAlways);
    arena.place(signal, "signal", 1, kAlways);
  });
  const Forest forest{parent, items, {signal.data()}};
  Launcher run(device);
  run(Plant{forest});
  run(Join{forest, pairs});
  scan_asking(run, Roots{forest, {labels, items}}, sums);
  run(SpreadLabels{forest, {labels, items}});
  return run.answer<u32>() != 0;
}

}  // namespace flaggems_cpp::cuda
