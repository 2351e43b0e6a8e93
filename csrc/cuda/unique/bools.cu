// Unique bools: the number of true ones tells everything.
#include "cuda/primitives/block.cuh"
#include "cuda/primitives/cache.cuh"
#include "cuda/runtime/launcher.cuh"
#include "cuda/slices/elements.cuh"
#include "cuda/unique/elements.h"

namespace flaggems_cpp::cuda {
namespace {

struct CountTrue {
  static constexpr Traits kTraits{kThreads, 6};

  SliceView view;
  Span<u32> sums;  // Per block.
  u32 parts;

  u32 blocks(u32 /*full*/) const { return parts; }

  FGC_DEVICE void run(Grid grid) const {
    const u32 chunks = whole_chunks(view);
    const Folder folder({1, Kind::kBool, 0});
    u32 sum = 0;
    map_strided(
        grid.thread(), grid.threads(), chunks,
        [&](u32 c) { return load<Chunk>(view.data + u64{c} * kChunkBytes); },
        [&](u32 /*c*/, Chunk chunk) {
          sum += __popcll(folder.fold_bools(chunk.low)) + __popcll(folder.fold_bools(chunk.high));
        });
    map_strided<8>(
        chunks * kChunkBytes + grid.thread(), grid.threads(), view.count,
        [&](u32 i) { return load<u8>(view.data + i * view.slice_stride); },
        [&](u32 /*i*/, u8 byte) { sum += byte != 0 ? 1 : 0; });
    sum = block_sum(sum);
    if (threadIdx.x == 0) {
      sums[grid.block] = sum;
    }
  }
};

struct WriteBools {
  static constexpr Traits kTraits{kThreads, 8};
  using Answer = u32;

  SliceView view;
  Span<u32> sums;
  u32 parts;
  Span<bool> values;
  Span<i64> counts;   // If wanted,
  Span<i64> inverse;  // and likewise.

  u32 blocks(u32 full) const { return inverse ? blocks_for(view.count, 8 * kThreads, full) : 1; }

  FGC_DEVICE void run(Grid grid, Reply<Answer> reply) const {
    u32 trues = 0;
    map_strided(
        threadIdx.x, kThreads, parts, [&](u32 part) { return sums[part]; },
        [&](u32 /*part*/, u32 sum) { trues += sum; });
    trues = block_sum(trues);
    const u32 groups = trues == 0 || trues == view.count ? 1 : 2;
    reply.send(groups);
    grid_for(grid, groups, [&](u32 group) {
      const bool value = group + 1 == groups && trues != 0;
      values[group] = value;
      if (counts) {
        counts[group] = value ? trues : view.count - trues;
      }
    });
    map_strided<8>(
        grid.thread(), grid.threads(), inverse ? view.count : 0,
        [&](u32 i) { return load<u8>(view.data + i * view.slice_stride); },
        [&](u32 i, u8 byte) { store_output(&inverse[i], byte != 0 ? groups - 1 : 0); });
  }
};

}  // namespace

u32 unique_bools(Context& context, const Device& device, const SliceView& view,
                 const Request& request) {
  Launcher run(device);
  const u32 parts = blocks_for(view.count, kChunkBytes * kThreads, run.blocks());
  const Buffer<u32> memory(context, parts);
  const Span<u32> sums(memory.get(), parts);
  run(CountTrue{view, sums, parts});
  const GroupOutputs out = context.allocate_outputs(2);
  return run.ask(WriteBools{view,
                            sums,
                            parts,
                            {reinterpret_cast<bool*>(out.values), 2},
                            {out.counts, 2},
                            {request.inverse, view.count}});
}

}  // namespace flaggems_cpp::cuda
