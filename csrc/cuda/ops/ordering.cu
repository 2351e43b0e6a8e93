// Sorts the members of each group by a score.
#include "cuda/backend.h"
#include "cuda/groups/segmented_sort.cuh"
#include "cuda/runtime/arena.h"
#include "cuda/runtime/launcher.cuh"

namespace flaggems_cpp::cuda {
namespace {

// Lanes are sorted together until they have this many members, which fill the GPU.
constexpr i64 kMembersAtOnce = 1 << 21;

template <class Raw>
struct FinishPicks : Ordering {
  static constexpr Traits kTraits{kThreads, 8};

  u32 blocks(u32 /*full*/) const { return blocks_for(cells(), kThreads, 1 << 22); }

  FGC_DEVICE void run(Grid grid) const {
    for (i64 cell = grid.thread(); cell < cells(); cell += grid.threads()) {
      finish<Raw>(cell);
    }
  }
};

template <class Raw>
void sort_lanes(Launcher run, const SegmentedSort& sort, BatchEntries runs, BatchEntries spare) {
  run(RankShortGroups<Raw>{sort});
  if (sort.members.count > kShortGroup) {
    run(SortChunks<Raw>{sort, runs});
  }
  for (u64 length = MergeTile::kSize; length < sort.members.count; length *= 2) {
    run(MergeChunks{sort, static_cast<u32>(length), runs, spare});
    std::swap(runs, spare);
  }
  if (sort.cells() != 0 && sort.first_lane + sort.lane_count == sort.lanes()) {
    run(FinishPicks<Raw>{sort});
  }
}

}  // namespace

void order_groups(Context& context, const Device& device, const Ordering& job) {
  const u32 count = job.members.count;
  const u32 together = static_cast<u32>(clamp<i64>(kMembersAtOnce / count, 1, job.lanes()));
  SegmentedSort sort{job};
  sort.whole.capacity = together * (count / kShortGroup);
  sort.parts.capacity = together * (count / (MergeTile::kSize / 2));
  BatchEntries runs[2];
  Span<u32> counts;
  Span<u32> last;
  Ledger ledger;
  const Buffer<char> memory = allocate_scratch<1>(context, ledger, [&](Arena<1>& arena) {
    arena.place(counts, "counts", 2, kAlways);
    arena.place(sort.whole.chunks, "whole", sort.whole.capacity, kAlways);
    arena.place(sort.parts.chunks, "parts", sort.parts.capacity, kAlways);
    arena.place(last, "last", job.wanted == Ordering::Wanted::kMedian ? job.cells() : 0, kAlways);
    for (BatchEntries& entries : runs) {
      const u32 length = count > MergeTile::kSize ? together * count : 0;
      arena.place(entries.code, "code", length, kAlways);
      arena.place(entries.slice, "tie", length, kAlways);
    }
  });
  sort.whole.count = counts;
  sort.parts.count = counts.from(1);
  sort.last = last.data();
  for (; sort.first_lane < job.lanes(); sort.first_lane += together) {
    sort.lane_count = static_cast<u32>(min<i64>(together, job.lanes() - sort.first_lane));
    with_width(job.scores.codec.width, [&]<class Raw>(Raw /*zero*/) {
      sort_lanes<Raw>(Launcher(device, {counts.data(), 2}), sort, runs[0], runs[1]);
    });
  }
}

}  // namespace flaggems_cpp::cuda
