// Surveys the leading columns and makes the key plan, which every block keeps in shared memory.
#pragma once

#include "core/row_hash.h"
#include "cuda/work.cuh"

namespace flaggems_cpp::cuda::inline FGC_SHAPE {

// Elements that a thread has in flight.
inline constexpr u32 kSurveyBatch = 8;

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
  const W reference = view.code<Raw>(view.slice(0), column);
  const char* base = view.data + column * view.element_stride;
  W low = reference;
  W high = reference;
  W varying = 0;
  for (u32 i = begin; i < end; i += kSurveyBatch * step) {
    W raw[kSurveyBatch];
    FGC_UNROLL
    for (u32 k = 0; k < kSurveyBatch; ++k) {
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
  const u32 rows = lesser(kThreads / columns, ceil_div(slices, kSurveyBatch));
  if (threadIdx.x < rows * columns) {
    const bool down = view.column_major();
    const u32 column = down ? threadIdx.x / rows : threadIdx.x % columns;
    const u32 row = down ? threadIdx.x % rows : threadIdx.x / columns;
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

// Where a plan's columns get their codes.
enum class Ranges : u8 {
  kNone,     // Whole codes need none.
  kAsFound,  // From a survey.
  kWidened,  // Likewise, but widened to a guess if that costs neither completeness nor the bitmap.
};

// The first warp's part of lay_out_plan() for kWidened. Returns whether it changed the lane's code.
FGC_DEVICE bool try_guess(ColumnCode& code, u32 columns) {
  const Job& job = work().job;
  const ColumnCode guess =
      lane() < columns ? code.widened(stage_memory<SurveyMemory>().column[lane()], job.view.codec)
                       : code;
  const int tight = static_cast<int>(warp_sum(code.bits()));
  const int wide = static_cast<int>(warp_sum(guess.bits()));
  // Up to eight bits per slice, the bitmap's size hardly matters.
  const int roomy = greater(tight, bit_length(8 * u64{job.view.count}));
  const bool worth = wide <= (tight <= job.bitmap_bits ? lesser(roomy, job.bitmap_bits) : 64);
  code = worth ? guess : code;
  return worth;
}

// Lays out the key. A lane of the first warp owns a column in each half of the plan.
FGC_STAGE void lay_out_plan(u32 columns, Ranges ranges) {
  KeyPlan& plan = block_state().plan;
  __syncthreads();
  if (warp() == 0) {
    bool guessed = false;
    u32 total = 0;
    int exact = 0;
    u32 before[2] = {};
    for (u32 c = lane(); c - lane() < columns; c += 32) {
      ColumnCode code{};
      if (c < columns) {
        code = ranges == Ranges::kNone ? ColumnCode::whole(work().view.codec.width)
                                       : ColumnCode::of(stage_memory<SurveyMemory>().column[c]);
      }
      guessed = ranges == Ranges::kWidened && try_guess(code, columns);
      plan.column[c] = code;
      const u32 start = total + warp_exclusive_sum(code.bits());
      (c < 32 ? before[0] : before[1]) = start;
      total += warp_sum(code.bits());
      exact += __popc(warp_ballot(c < columns && start + code.bits() <= 64));
    }
    const int bits = static_cast<int>(lesser(total, 64U));
    int used = 0;
    for (u32 c = lane(); c - lane() < columns; c += 32) {
      const int left = bits - static_cast<int>(c < 32 ? before[0] : before[1]);
      plan.column[c] = plan.column[c].placed(left);
      used += __popc(warp_ballot(left > 0));
    }
    if (lane() == 0) {
      block_state().guessed = guessed;
      plan.columns = guessed ? static_cast<int>(columns) : used;
      plan.exact = exact;
      plan.bits = bits;
      plan.complete = exact == work().view.length;
    }
  }
  __syncthreads();
}

// True if a guess at the plan can spare a pass over the slices.
FGC_DEVICE bool may_guess() {
  const SliceView& view = work().view;
  return view.count >= work().job.tuning.guess_min_slices && view.length <= kFewColumns &&
         view.codec.decodable() && view.subset == nullptr;
}

// Plans from a sample. Unless that gives a guess, the true plan needs at least these bits and at
// most these columns.
FGC_STAGE void sketch_plan() {
  const SliceView& view = work().view;
  const u32 columns = static_cast<u32>(lesser<i64>(view.length, kPlanColumns));
  const bool guess = may_guess();
  const u32 slices = guess ? static_cast<u32>(work().job.tuning.guess_slices) : kSketchSlices;
  survey_block(view, columns, slices, 0, 1,
               [&](u32 k) { return view.source(sampled_slice(k, view.count)); });
  lay_out_plan(columns, guess ? Ranges::kWidened : Ranges::kAsFound);
}

FGC_STAGE void survey_plan(u32 columns) {
  const SliceView& view = work().view;
  auto& memory = stage_memory<SurveyMemory>();
  // If one block is enough, each does the work for itself and none waits for another.
  const u32 blocks =
      u64{view.count} * columns <= kFewElements
          ? 1
          : lesser(gridDim.x, ceil_div(view.count, kSurveyBatch * (kThreads / columns)));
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
  note_nan(view.codec.kind == Kind::kFloat && threadIdx.x < columns &&
           memory.column[threadIdx.x].high == low_mask(8 * view.codec.width));
  lay_out_plan(columns, Ranges::kAsFound);
}

// Makes the plan. With `sketched`, the plan that is there came from sketch_plan() on this view.
FGC_DEVICE void make_plan(bool sketched) {
  const SliceView& view = work().view;
  const KeyPlan& plan = block_state().plan;
  const Tuning& limits = work().job.tuning;
  // Few keys rank equally fast at any width, so packing pays only where it may complete them.
  bool raw =
      limits.forced() == Strategy::kCascade ||
      (limits.forced() == Strategy::kAuto && view.count <= limits.few_keys &&
       (view.slice_bytes() <= 8 || (view.length > kPlanColumns / 2 && view.codec.width <= 4)));
  // A survey of a subset reads at random, which makes even a short one worth avoiding.
  // Floats seldom pack, which a sketch shows sooner.
  const bool many_floats = view.codec.kind == Kind::kFloat && view.slice_bytes() > 8 &&
                           u64{view.count} * view.length > kFewElements;
  if (!raw && !sketched &&
      (view.length > kFewColumns || view.subset != nullptr || many_floats || may_guess())) {
    sketch_plan();
    sketched = true;
  }
  raw = raw || (sketched && plan.gains_little(view));
  if (raw) {
    lay_out_plan(prefix_columns(view), Ranges::kNone);
  } else if (!sketched || !block_state().guessed) {
    survey_plan(sketched ? plan.reach() : static_cast<u32>(view.length));
  }
}

}  // namespace flaggems_cpp::cuda::inline FGC_SHAPE
