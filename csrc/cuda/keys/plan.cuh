// Makes the key plan from the columns' ranges.
#pragma once

#include "core/row_hash.h"
#include "cuda/keys/survey.cuh"
#include "cuda/primitives/block.cuh"

namespace flaggems_cpp::cuda {

struct Planned {
  PlanShape shape;
  u32 nan;  // A planned column holds one. A sample cannot rule that out.
};

// Plans with one block, from a sample, from a Survey, or from all slices if they are few. Thread c
// owns column c.
struct MakePlan {
  static constexpr Traits kTraits{"plan", kThreads, 1, Scope::kOneBlock};
  using Answer = Planned;

  struct Shared {
    SurveyMemory survey;
    int bits[kPlanColumns];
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
    if (own >= columns) {
      return;
    }
    int before = 0;
    PlanShape shape = PlanShape::of(
        static_cast<int>(columns), view.length, 64, [&](int c) { return shared.bits[c]; },
        [&](int c, int earlier) { before = c == static_cast<int>(own) ? earlier : before; });
    plan->column[own] = code.placed(shape.bits - before);
    // Packing has to look at every column to check a guess.
    shape.guessed = guessed;
    shape.columns = guessed ? static_cast<int>(columns) : shape.columns;
    nan.raise_if(holds_nan && sample == 0);
    reply.send({shape, holds_nan ? 1U : 0U});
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
