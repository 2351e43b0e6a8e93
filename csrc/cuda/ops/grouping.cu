// Makes a grouping from ids, and finds each member's place in one.
#include "cuda/backend.h"
#include "cuda/groups/near_groups.cuh"
#include "cuda/runtime/arena.h"
#include "cuda/sort/radix_sort.cuh"

namespace flaggems_cpp::cuda {
namespace {

template <class Raw>
struct LabelIds : GroupingIds {
  static constexpr Traits kTraits{kThreads, 8};

  Span<u32> labels;
  Span<u32> too_large;  // A word, if that is checked.

  u32 blocks(u32 full) const { return blocks_for(count, 2 * kThreads, full); }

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
  }
};

// A thread owns a few groups, and searches the sorted labels for their starts side by side.
struct SearchOffsets : GroupingIds {
  static constexpr Traits kTraits{kThreads, 8};
  static constexpr u32 kInFlight = 4;

  Span<u32> sorted;

  u32 blocks(u32 full) const { return blocks_for(groups + 1, kInFlight * kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    const u32 step = grid.threads();
    for (u64 first = grid.thread(); first <= groups; first += u64{kInFlight} * step) {
      u32 below[kInFlight] = {};
      for (u32 left = count + 1; left > 1; left -= left / 2) {
        FGC_UNROLL
        for (u32 k = 0; k < kInFlight; ++k) {
          below[k] += sorted[below[k] + left / 2 - 1] < first + k * step ? left / 2 : 0;
        }
      }
      FGC_UNROLL
      for (u32 k = 0; k < kInFlight; ++k) {
        const u64 group = first + k * step;
        if (group <= groups) {
          offsets[group] = below[k];
        }
        if (group < groups) {
          numbers[group] = static_cast<i64>(group);
        }
      }
    }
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
  RadixScratch radix;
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
  const Span<u32> sorted =
      sort_by_label(run, labels, job.count, job.groups, radix, sums, {job.order, job.count});
  run(SearchOffsets{job, sorted});
  return !job.checked || run.answer<u32>() == 0;
}

void place_members(Context& /*context*/, const Device& device, const Placing& job) {
  Launcher{device}(PlaceMembers{job});
}

}  // namespace flaggems_cpp::cuda
