// Makes the key plan from the columns' ranges.
#pragma once

#include "core/key_model.h"
#include "core/strategy.h"
#include "cuda/keys/survey.cuh"
#include "cuda/primitives/block.cuh"

namespace flaggems_cpp::cuda {

struct Planned {
  PlanShape shape;
  u16 nan;    // A planned column holds one. A sample cannot rule that out.
  u16 clash;  // The keys of slices that differ are often the same.
};

// Plans with one block, from a sample, from a Survey, or from all slices if they are few. Thread c
// owns column c.
struct MakePlan {
  static constexpr Traits kTraits{"plan", kThreads, 1, Scope::kOneBlock};
  using Answer = Planned;

  struct Shared {
    SurveyMemory survey;
    int bits[kPlanColumns];
    TieProbe probe[TieProbe::kSlices];
  };

  SliceView view;
  u32 columns;
  const SharedRanges* surveyed;  // If set, nothing is read.
  u32 sample;                    // Slices to draw, or 0 for all.
  u32 seed;
  // Widen a sample's ranges to a guess, unless that makes the key too long for a word, or for a
  // bitmap of up to `bitmap_bits` bits that it would have fitted.
  bool guess;
  int bitmap_bits;
  bool probe;  // Look for clashes, if the plan is incomplete.
  KeyPlan* plan;
  Flag nan;

  FGC_DEVICE void run(Grid grid, Shared& shared, Reply<Answer> reply) const {
    const u32 own = threadIdx.x;
    if (surveyed == nullptr) {
      survey_block(
          grid, shared.survey, view, columns, sample != 0 ? sample : view.count,
          [&](u32 k) { return view.source(sample != 0 ? sampled_slice(k, view.count, seed) : k); });
    }
    ColumnRange range{};
    ColumnCode code{};
    if (own < columns) {
      range = surveyed != nullptr ? surveyed->of(own) : shared.survey.column[own];
      code = ColumnCode::of(range);
    }
    const bool guessed = guess && warp() == 0 && try_guess(code, range);
    if (own < columns) {
      shared.bits[own] = code.bits();
    }
    const bool holds_nan =
        block_any(view.codec.kind == Kind::kFloat && range.high == low_mask(8 * view.codec.width));
    // Whole warps only: ptxas has a warp wait for all its lanes on any way to a barrier.
    if (32 * warp() >= columns && !probe) {
      return;
    }
    int before = 0;
    PlanShape shape = PlanShape::of(
        static_cast<int>(columns), view.length, 64, [&](int c) { return shared.bits[c]; },
        [&](int c, int earlier) { before = c == static_cast<int>(own) ? earlier : before; });
    if (own < columns) {
      plan->column[own] = code.placed(shape.bits - before);
    }
    const bool clash = probe && !shape.complete && keys_clash(shared, shape);
    // Packing has to look at every column to check a guess.
    shape.guessed = guessed;
    shape.columns = guessed ? static_cast<int>(columns) : shape.columns;
    nan.raise_if(holds_nan && sample == 0);
    reply.send({shape, holds_nan, clash});
  }

  FGC_DEVICE bool keys_clash(Shared& shared, const PlanShape& shape) const {
    static_assert(TieProbe::kSlices == kThreads);
    const TieProbe own =
        TieProbe::of(view, view.slice(sampled_slice(threadIdx.x, view.count, seed)), shape.exact);
    shared.probe[threadIdx.x] = own;
    sync_block();
    // Half a turn meets every pair once.
    bool clash = false;
    for (u32 k = 1; k <= kThreads / 2; ++k) {
      clash |= own.clashes(shared.probe[(threadIdx.x + k) % kThreads]);
    }
    return block_sum(clash ? 1 : 0) >= kFewestClashes;
  }

  // The first warp calls this. Returns whether it widened the codes.
  FGC_DEVICE bool try_guess(ColumnCode& code, const ColumnRange& range) const {
    FGC_ASSERT(columns <= 32);
    const ColumnCode widened = lane() < columns ? code.widened(range, view.codec) : code;
    const int tight = static_cast<int>(warp_sum(code.bits()));
    const int wide = static_cast<int>(warp_sum(widened.bits()));
    // Up to eight bits per slice, the bitmap's size hardly matters.
    const int roomy = max(tight, bit_length(8 * u64{view.count}));
    const bool worth = wide <= (tight <= bitmap_bits ? min(roomy, bitmap_bits) : 64);
    code = worth ? widened : code;
    return worth;
  }
};

// The plan that takes the leading columns' codes whole, and needs no ranges.
FGC_INLINE PlanShape raw_plan(const SliceView& view) {
  const int columns = prefix_columns(view);
  return {columns, columns, 8 * view.codec.width * columns, columns == view.length, false};
}

}  // namespace flaggems_cpp::cuda
