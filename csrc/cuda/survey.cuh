// Surveys the leading columns and makes the key plan, which every block keeps in shared memory.
#pragma once

#include "core/row_hash.h"
#include "cuda/work.cuh"

namespace flaggems_cpp::cuda {

struct SurveyMemory {
  ColumnRange thread[kThreads];
  ColumnRange column[kPlanColumns];
};

FGC_DEVICE ColumnRange warp_merge(const ColumnRange& range) {
  return {warp_min(range.low), warp_max(range.high), warp_or(range.varying)};
}

// A thread owns one column of every `step`-th slice from `begin`; slice_at maps those numbers.
template <class Raw, class SliceAt>
FGC_DEVICE ColumnRange survey_column(const SliceView& view, u32 column, u32 begin, u32 end,
                                     u32 step, SliceAt slice_at) {
  using W = Word<Raw>;
  constexpr u32 kBatch = 8;
  const W reference = view.code<Raw>(view.slice(0), column);
  const char* base = view.data + column * view.element_stride;
  W low = reference;
  W high = reference;
  W varying = 0;
  for (u32 i = begin; i < end; i += kBatch * step) {
    W raw[kBatch];
    FGC_UNROLL
    for (u32 k = 0; k < kBatch; ++k) {
      raw[k] = load<Raw>(base + slice_at(lesser(i + k * step, end - 1)) * view.slice_stride);
    }
    FGC_UNROLL
    for (const W element : raw) {
      const W code = view.codec.encode<Raw>(element);
      low = lesser(low, code);
      high = greater(high, code);
      varying |= code ^ reference;
    }
  }
  return {low, high, varying};
}

// Surveys this block's share, one of `blocks`, of `slices` slices into SurveyMemory::column.
template <class SliceAt>
FGC_DEVICE void survey_block(const SliceView& view, u32 columns, u32 slices, u32 block, u32 blocks,
                             SliceAt slice_at) {
  auto& memory = stage_memory<SurveyMemory>();
  const u32 rows = kThreads / columns;
  const bool down = view.column_major();
  const u32 column = down ? threadIdx.x / rows : threadIdx.x % columns;
  const u32 row = down ? threadIdx.x % rows : threadIdx.x / columns;
  if (threadIdx.x < rows * columns) {
    memory.thread[column * rows + row] = with_width(view.codec.width, [&](auto zero) {
      return survey_column<decltype(zero)>(view, column, block * rows + row, slices, blocks * rows,
                                           slice_at);
    });
  }
  __syncthreads();
  for (u32 c = warp(); c < columns; c += kWarps) {
    ColumnRange range = ColumnRange::empty();
    for (u32 r = lane(); r < rows; r += 32) {
      range.merge(memory.thread[c * rows + r]);
    }
    range = warp_merge(range);
    if (lane() == 0) {
      memory.column[c] = range;
    }
  }
  __syncthreads();
}

FGC_DEVICE void plan_from_ranges(const SliceView& view, u32 columns) {
  KeyPlan& plan = block_state().plan;
  if (threadIdx.x < columns) {
    plan.column[threadIdx.x] = ColumnCode::of(stage_memory<SurveyMemory>().column[threadIdx.x]);
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    plan.lay_out(static_cast<int>(columns), view.length, 64);
  }
  __syncthreads();
}

// Plans from a few slices. The true plan needs at least these bits and at most these columns.
FGC_STAGE void sketch_plan() {
  const SliceView& view = work().view;
  const u32 columns = static_cast<u32>(lesser<i64>(view.length, kPlanColumns));
  survey_block(view, columns, kSketchSlices, 0, 1,
               [&](u32 k) { return view.source(sampled_slice(k, view.count)); });
  plan_from_ranges(view, columns);
}

FGC_STAGE void survey_plan(u32 columns) {
  const SliceView& view = work().view;
  auto& memory = stage_memory<SurveyMemory>();
  const u32 blocks = lesser(gridDim.x, ceil_div(view.count, 8 * (kThreads / columns)));
  // If one block is enough, each does the work for itself and none waits for another.
  const u32 block = blocks == 1 ? 0 : blockIdx.x;
  if (block < blocks && view.subset == nullptr) {
    survey_block(view, columns, view.count, block, blocks, [](u32 i) { return i; });
  } else if (block < blocks) {
    survey_block(view, columns, view.count, block, blocks, [&](u32 i) { return view.subset[i]; });
  }
  if (blocks > 1) {
    if (block < blocks && threadIdx.x < columns) {
      control().ranges[threadIdx.x][block] = memory.column[threadIdx.x];
    }
    grid_barrier(Stage::kSurvey);
    for (u32 c = warp(); c < columns; c += kWarps) {
      ColumnRange range = ColumnRange::empty();
      FGC_UNROLL
      for (u32 base = 0; base < kMaxBlocks; base += 32) {
        range.merge(control().ranges[c][lesser(base + lane(), blocks - 1)]);
      }
      range = warp_merge(range);
      if (lane() == 0) {
        memory.column[c] = range;
      }
    }
    __syncthreads();
  }
  plan_from_ranges(view, columns);
}

FGC_STAGE void take_prefix() {
  update([](Work& w) { block_state().plan.take_prefix(w.view, 64); });
}

// Makes the plan. With `sketched`, the plan that is there came from sketch_plan() on this view.
FGC_DEVICE void make_plan(bool sketched) {
  const SliceView& view = work().view;
  const KeyPlan& plan = block_state().plan;
  const Strategy forced = work().job.tuning.forced();
  // One block ranks keys of any width equally fast, so there packing only has to make them fit.
  const bool fits = view.slice_bytes() <= 8 && view.count <= kBlockCapacity;
  if (forced == Strategy::kCascade || (fits && forced == Strategy::kAuto)) {
    take_prefix();
    return;
  }
  if (view.length <= kFewColumns && !sketched) {
    survey_plan(static_cast<u32>(view.length));
    return;
  }
  if (!sketched) {
    sketch_plan();
  }
  if (plan.gains_little(view)) {
    take_prefix();
  } else {
    survey_plan(plan.columns);
  }
}

}  // namespace flaggems_cpp::cuda
