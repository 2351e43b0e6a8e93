// A merge sort of slice numbers, a kernel for each level.
//
// CUB's is faster, but the one in CUDA 13.0 reads a level's partitions before it waits for the
// kernel that writes them, and fails on a GPU that is shared.
#include "cuda/primitives/fill.cuh"
#include "cuda/runtime/launcher.cuh"
#include "cuda/unique/lean.h"

namespace flaggems_cpp::cuda {
namespace {

// Merges pairs of sorted runs. A thread owns stretches of the result, and finds by a binary search
// where each starts in the two runs.
struct MergeSlices {
  static constexpr Traits kTraits{kThreads, 6};
  static constexpr u32 kLongestStretch = 16;

  SliceView view;
  u32 length;      // Of a run.
  Span<u32> from;  // Without it the slices are in input order.
  Span<u32> to;

  FGC_INLINE u32 stretch() const { return 2 * min(length, kLongestStretch / 2); }
  u32 blocks(u32 full) const { return blocks_for(view.count, stretch() * kThreads, full); }

  FGC_DEVICE u32 at(u32 i) const { return from ? from[i] : i; }
  FGC_DEVICE bool precedes(u32 i, u32 j) const { return slice_precedes(view, at(i), at(j)); }

  FGC_DEVICE void run(Grid grid) const {
    grid_for(grid, ceil_div(view.count, stretch()), [&](u32 k) {
      const u32 begin = k * stretch();
      const u32 left = begin / 2 / length * length * 2;
      const u32 right = min(left + length, view.count);
      const u32 end = min(right + length, view.count);
      // The result before `begin` takes the left run up to i, and the rest from the right one.
      u32 i = max(left, begin - min(begin, end - right));
      for (u32 last = min(begin, right); i < last;) {
        const u32 middle = i + (last - i) / 2;
        const bool taken = precedes(middle, right + (begin - middle - 1));
        i = taken ? middle + 1 : i;
        last = taken ? last : middle;
      }
      u32 j = right + (begin - i);
      for (u32 next = begin; next < min(begin + stretch(), end); ++next) {
        to[next] = at(j == end || (i < right && precedes(i, j)) ? i++ : j++);
      }
    });
  }
};

// If another stream changes the slices, threads can disagree and lose some numbers. Three passes
// then put the input order in the result's place, so that later stages still meet each slice once.
struct KeepEverySlice {
  static constexpr Traits kTraits{};
  enum class Pass : u8 { kInvert, kCheck, kRepair };

  Pass pass;
  u32 count;
  Span<u32> order;
  Span<u32> position;  // It starts as any numbers below the count.
  Flag lost;

  u32 blocks(u32 full) const { return blocks_for(count, kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    grid_for(grid, pass != Pass::kRepair || lost.raised() ? count : 0, [&](u32 i) {
      if (pass == Pass::kInvert) {
        position[order[i]] = i;
      } else if (pass == Pass::kCheck) {
        lost.raise_if(order[position[i]] != i);
      } else {
        order[i] = i;
      }
    });
  }
};

}  // namespace

Buffer<u32> merge_sort_slices(Context& context, const Device& device, const SliceView& view) {
  Buffer<u32> order(context, view.count);
  Buffer<u32> spare(context, view.count);
  const Buffer<u32> signal(context, 1);
  const auto span = [&](const Buffer<u32>& buffer) { return Span<u32>(buffer.get(), view.count); };
  Launcher run(device, {signal.get(), 1});
  run(Fill{span(spare), view.count, 0});
  run(MergeSlices{view, 1, {}, span(order)});
  for (u32 length = 2; length < view.count; length *= 2) {
    run(MergeSlices{view, length, span(order), span(spare)});
    std::swap(order, spare);
  }
  using enum KeepEverySlice::Pass;
  for (const auto pass : {kInvert, kCheck, kRepair}) {
    run(KeepEverySlice{pass, view.count, span(order), span(spare), {signal.get()}});
  }
  return order;
}

}  // namespace flaggems_cpp::cuda
