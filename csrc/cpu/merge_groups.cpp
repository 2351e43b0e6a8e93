// merge_groups: joins pairs of items on all threads, and numbers the sets by their roots.
#include "core/union_find.h"
#include "cpu/parallel.h"

namespace flaggems_cpp::cpu {
namespace {

struct SharedParents {
  u32* parent;

  u32 get(u32 item) const { return std::atomic_ref(parent[item]).load(std::memory_order_relaxed); }
  void set(u32 item, u32 to) const {
    std::atomic_ref(parent[item]).store(to, std::memory_order_relaxed);
  }
  u32 link(u32 root, u32 to) const {
    std::atomic_ref(parent[root]).compare_exchange_strong(root, to, std::memory_order_relaxed);
    return root;
  }
};

// Joins pairs [begin, end), in batches whose parents and grandparents are fetched together.
template <class Raw>
bool join_pairs(const Pairs& pairs, i64 begin, i64 end, u32 items, SharedParents parents) {
  constexpr i64 kBatch = 64;
  const UnionFind sets(parents);
  for (u32 batch[2 * kBatch]; begin < end; begin += kBatch) {
    const i64 count = 2 * min(end - begin, kBatch);
    for (i64 i = 0; i < count; ++i) {
      const u64 item = pairs.item<Raw>(static_cast<int>(i % 2), begin + i / 2);
      if (item >= items) {
        return false;
      }
      batch[i] = static_cast<u32>(item);
      __builtin_prefetch(parents.parent + item);
    }
    for (i64 i = 0; i < count; ++i) {
      __builtin_prefetch(parents.parent + parents.get(batch[i]));
    }
    for (i64 i = 0; i < count; i += 2) {
      sets.join(batch[i], batch[i + 1]);
    }
  }
  return true;
}

}  // namespace

bool merge_groups(Context& context, const Device& device, const Pairs& pairs, u32 items,
                  i64* labels) {
  const Machine machine{context, device};
  const Buffer<u32> parent = machine.buffer<u32>(items);
  Ranges(machine, items, 1).each_item([&](i64 item) { parent[item] = static_cast<u32>(item); });
  std::atomic<bool> in_range{true};
  Ranges(machine, pairs.count(), 16).each([&](i64 /*task*/, i64 begin, i64 end) {
    with_width(pairs.view.codec.width, [&](auto zero) {
      if (!join_pairs<decltype(zero)>(pairs, begin, end, items, {parent.get()})) {
        in_range = false;
      }
    });
  });
  // A parent comes before its child, so its label is known by then.
  for (u32 item = 0, groups = 0; item < items; ++item) {
    parent[item] = parent[item] == item ? groups++ : parent[parent[item]];
    labels[item] = parent[item];
  }
  return in_range;
}

}  // namespace flaggems_cpp::cpu
