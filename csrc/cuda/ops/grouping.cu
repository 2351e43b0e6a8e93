// Makes a grouping from ids, and finds each member's place in one.
#include "cuda/backend.h"
#include "cuda/groups/near_groups.cuh"
#include "cuda/primitives/cache.cuh"
#include "cuda/primitives/scan.cuh"
#include "cuda/runtime/arena.h"
#include "cuda/sort/label_sort.cuh"

namespace flaggems_cpp::cuda {
namespace {

template <class Raw>
struct LabelIds : GroupingIds {
  static constexpr Traits kTraits{kThreads, 8};

  Span<u32> labels;
  Span<u32> too_large;  // A word, if that is checked.

  u32 blocks(u32 full) const { return blocks_for(max(count, groups), 2 * kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    grid_map(
        grid, count, [&](u32 slice) { return *ids.at<Raw>(0, slice, 0); },
        [&](u32 slice, Raw id) {
          const Label own = label(id);
          labels[slice] = own.group;
          store_output(inverse + slice, inverse_of(own.group));
          if (own.too_large && too_large) {
            atomicOr(&too_large[0], 1U);
          }
        });
    grid_for(grid, groups, [&](u32 group) { store_output(numbers + group, group); });
  }
};

// A block owns a stretch of positions.
struct PlaceMembers : Placing {
  static constexpr Traits kTraits{kThreads, 8};
  static constexpr u32 kStretch = 8 * kThreads;
  using Shared = NearGroups;

  u32 blocks(u32 /*full*/) const { return ceil_div(members.count, kStretch); }

  FGC_DEVICE void run(Grid grid, Shared& near) const {
    const Entries own{grid.block * kStretch, min((grid.block + 1) * kStretch, members.count)};
    const Entries among = near.find(members, own.begin, own.end - 1);
    block_for(own.size(), [&](u32 i) { place(own.begin + i, among); });
  }
};

}  // namespace

bool group_ids(Context& context, const Device& device, const GroupingIds& job) {
  LabelScratch radix;
  Span<u32> sums;
  Span<u32> too_large;
  Ledger ledger;
  const Buffer<char> memory = allocate_scratch<1>(context, ledger, [&](Arena<1>& arena) {
    arena.place(too_large, "too_large", job.checked ? 1 : 0, kAlways);
    arena.place(sums, "sums", kScanSums, kAlways);
    radix.place(arena, job.count, kAlways);
  });
  // The first pass writes the other items.
  const Span<u32> labels = radix.items[1].label;
  Launcher run(device, {too_large.data(), job.checked ? 1U : 0U});
  with_width(job.ids.codec.width,
             [&]<class Raw>(Raw /*zero*/) { run(LabelIds<Raw>{job, labels, too_large}); });
  if (job.checked) {
    run.start_asking(ReadWord{too_large.data()});
  }
  const OffsetSink offsets{{job.offsets, job.groups + 1}, job.groups + 1};
  sort_by_label(run, {labels, job.count, job.groups, {job.order, job.count}, offsets}, radix, sums);
  return !job.checked || run.answer<u32>() == 0;
}

void place_members(Context& /*context*/, const Device& device, const Placing& job) {
  Launcher{device}(PlaceMembers{job});
}

}  // namespace flaggems_cpp::cuda
