// merge_groups: joins pairs of items in one cooperative kernel, and numbers the sets by their
// roots.
#include "core/union_find.h"
#include "cuda/grid.cuh"
#include "cuda/launch.cuh"
#include "cuda/mailbox.h"

namespace flaggems_cpp::cuda {
namespace {

constexpr u64 kInRange = 1;
constexpr u64 kOutOfRange = 2;

// Loads go through L1, where a large set's root stays; link() corrects what is stale.
struct DeviceParents {
  u32* parent;

  FGC_DEVICE u32 get(u32 item) const { return parent[item]; }
  FGC_DEVICE void set(u32 item, u32 to) const { parent[item] = to; }
  FGC_DEVICE u32 link(u32 root, u32 to) const { return atomicCAS(parent + root, root, to); }
};

struct MergeTask {
  Pairs pairs;
  u32 items;
  u32* parent;
  u32* block_sums;
  u32* out_of_range;
  i64* labels;
  u64* mailbox;
};

__global__ void __launch_bounds__(kThreads, 1)
    merge_kernel(const __grid_constant__ MergeTask task) {
  start_grid(nullptr, task.mailbox);
  grid_for(task.items, [&](u32 item) { task.parent[item] = item; });
  if (grid_thread() == 0) {
    *task.out_of_range = 0;
  }
  grid_barrier(Stage::kClear);

  const UnionFind sets(DeviceParents{task.parent});
  with_width(task.pairs.view.codec.width, [&](auto zero) {
    for (i64 pair = grid_thread(); pair < task.pairs.count(); pair += grid_threads()) {
      const u64 a = task.pairs.item<decltype(zero)>(0, pair);
      const u64 b = task.pairs.item<decltype(zero)>(1, pair);
      if (a < task.items && b < task.items) {
        sets.join(static_cast<u32>(a), static_cast<u32>(b));
      } else {
        *task.out_of_range = 1;
      }
    }
  });
  grid_barrier(Stage::kInsert);
  report(*task.out_of_range != 0 ? kOutOfRange : kInRange);

  grid_scan(
      task.block_sums, task.items,
      [&](u32 item) -> u32 { return task.parent[item] == item ? 1 : 0; },
      [&](u32 item, u32 before, u32 is_root) {
        if (is_root != 0) {
          task.labels[item] = before;
        }
      });
  grid_barrier(Stage::kScan);
  grid_for(task.items, [&](u32 item) {
    if (const u32 root = sets.find(item); root != item) {
      task.labels[item] = task.labels[root];
    }
  });
}

}  // namespace

bool merge_groups(Context& context, const Device& device, const Pairs& pairs, u32 items,
                  i64* labels) {
  const Buffer<u32> scratch(context, u64{items} + kMaxBlocks + 1);
  u32* const block_sums = scratch.get() + items;
  const i64 work = ceil_div<i64>(greater<i64>(pairs.count(), items), kThreads);
  u32 blocks = static_cast<u32>(bounded<i64>(work, 1, lesser(device.multiprocessors, kMaxBlocks)));
  Mailbox mailbox(device.stream);
  const MergeTask task{
      pairs, items, scratch.get(), block_sums, block_sums + kMaxBlocks, labels, mailbox.address()};
  while (!launch<merge_kernel>(device, {blocks, kThreads, sizeof(BlockState), Launch::kCooperative},
                               task)) {
    blocks /= 2;
  }
  mailbox.expect();
  return mailbox.wait() == kInRange;
}

}  // namespace flaggems_cpp::cuda
