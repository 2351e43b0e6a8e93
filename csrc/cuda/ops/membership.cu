// Marks the elements that occur among others.
#include "cuda/backend.h"
#include "cuda/primitives/loops.cuh"
#include "cuda/runtime/launcher.cuh"
#include "cuda/tuning.h"

namespace flaggems_cpp::cuda {
namespace {

constexpr u32 kElementBatch = 8;

// Compares each element with all of at most kThreads tests.
template <class Raw>
struct CompareWithAll {
  static constexpr Traits kTraits{kThreads, 6};

  struct Shared {
    Word<Raw> test[kThreads];
  };

  Membership job;

  u32 blocks(u32 /*full*/) const { return ceil_div(job.elements.count, kElementBatch * kThreads); }

  FGC_DEVICE void run(Grid grid, Shared& shared) const {
    const SliceView& view = job.elements;
    const Span<bool> found(job.found, view.count);
    const u32 first = grid.block * kElementBatch * kThreads + threadIdx.x;
    Word<Raw> code[kElementBatch];
    bool equal[kElementBatch] = {};
    FGC_UNROLL
    for (u32 k = 0; k < kElementBatch; ++k) {
      code[k] =
          load<Raw>(view.data + min(first + k * kThreads, view.count - 1) * view.slice_stride);
    }
    block_for(job.tests.count,
              [&](u32 t) { shared.test[t] = job.tests.template code<Raw>(job.tests.slice(t), 0); });
    __syncthreads();
    FGC_UNROLL
    for (Word<Raw>& own : code) {
      own = view.codec.template encode<Raw>(own);
    }
    for (u32 t = 0; t < job.tests.count; ++t) {
      const Word<Raw> test = shared.test[t];
      FGC_UNROLL
      for (u32 k = 0; k < kElementBatch; ++k) {
        equal[k] |= code[k] == test;
      }
    }
    FGC_UNROLL
    for (u32 k = 0; k < kElementBatch; ++k) {
      if (const u32 i = first + k * kThreads; i < view.count) {
        found[i] = (equal[k] && !view.codec.is_nan(code[k])) != job.invert;
      }
    }
  }
};

struct MarkFound {
  static constexpr Traits kTraits{kThreads, 8};

  Span<i64> positions;
  Span<bool> found;
  u32 count;
  bool invert;

  u32 blocks(u32 full) const { return blocks_for(count, 4 * kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    grid_map(
        grid, count, [&](u32 i) { return positions[i]; },
        [&](u32 i, i64 position) { found[i] = (position >= 0) != invert; });
  }
};

}  // namespace

void mark_members(Context& context, const Device& device, const Membership& job) {
  Launcher run(device);
  const u32 count = job.elements.count;
  if (job.tests.count <= min<i64>(tuning.few_tests, kThreads)) {
    context.announce(Strategy::kAllPairs);
    with_width(job.tests.codec.width, [&](auto zero) { run(CompareWithAll<decltype(zero)>{job}); });
    return;
  }
  const Buffer<i64> positions(context, count);
  index_of(context, device, job.elements, job.tests, false, positions.get());
  run(MarkFound{{positions.get(), count}, {job.found, count}, count, job.invert});
}

}  // namespace flaggems_cpp::cuda
