// Groups the members of a table by a sort of their rows.
#include "cuda/backend.h"
#include "cuda/primitives/scan.cuh"
#include "cuda/runtime/arena.h"
#include "cuda/sort/label_sort.cuh"
#include "cuda/tuning.h"

namespace flaggems_cpp::cuda {
namespace {

// A member without a row gets the label after the last.
struct LabelMembers : Subscripts {
  static constexpr Traits kTraits{kThreads, 8};

  Span<u32> labels;

  u32 blocks(u32 full) const { return blocks_for(count, 2 * kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    grid_map(
        grid, count, [&](u32 member) { return row_of(member); },
        [&](u32 member, u32 row) { labels[member] = min(row, rows); });
  }
};

// The scan over the starts of groups.
struct RowGroups : Subscripts {
  Span<u32> sorted;
  u32 groups = 0;
  GroupOutputs out{};

  FGC_DEVICE u32 value(u32 i) const { return i == 0 || sorted[i] != sorted[i - 1] ? 1 : 0; }
  FGC_DEVICE void put(u32 i, u32 before, u32 starts) const {
    if (starts != 0) {
      out.offsets[before] = i;
      write_indices(sorted[i], reinterpret_cast<i64*>(out.values) + before, groups);
    }
    if (i == 0) {
      out.offsets[groups] = count;
    }
  }
};

// Between the two stages of that scan.
struct CountRowGroups : RowGroups {
  static constexpr Traits kTraits{kThreads, 1, Scope::kOneBlock};
  using Answer = u32;

  Span<u32> sums;
  u32 summed;

  FGC_DEVICE void run(Grid /*grid*/, Reply<Answer> reply) const {
    u32 own = 0;
    block_for(summed, [&](u32 block) { own += sums[block]; });
    const u32 total = block_sum(own);
    reply.send(sorted[count - 1] == rows ? 0 : total);
  }
};

}  // namespace

u32 group_by_row(Context& context, const Device& device, const Subscripts& job, i64* order) {
  if (job.count <= tuning.small_slices) {
    return 0;
  }
  LabelScratch radix;
  Span<u32> sums;
  Ledger ledger;
  const Buffer<char> memory = allocate_scratch<1>(context, ledger, [&](Arena<1>& arena) {
    arena.place(sums, "sums", kScanSums, kAlways);
    radix.place(arena, job.count, kAlways);
  });
  Launcher run(device);
  const Span<u32> labels = radix.items[1].label;
  run(LabelMembers{job, labels});
  RowGroups found{
      job, sort_by_label(run, {labels, job.count, job.rows, {order, job.count}}, radix, sums)};
  run(AddUp<RowGroups>{found, sums});
  found.groups = run.ask(CountRowGroups{found, sums, scan_blocks(job.count)});
  if (found.groups != 0) {
    found.out = context.allocate_outputs(found.groups);
    run(Number<RowGroups>{{}, found, sums});
  }
  return found.groups;
}

}  // namespace flaggems_cpp::cuda
