// Makes the key plan from the columns' ranges.
#pragma once

#include "core/key_model.h"
#include "cuda/keys/plan.cuh"
#include "cuda/keys/survey.cuh"
#include "cuda/primitives/block.cuh"

namespace flaggems_cpp::cuda {

// Plans with one block, from a sample, from a Survey, or from all slices if they are few. Thread c
// owns column c.
struct MakePlan {
  static constexpr Traits kTraits{kThreads, 1, Scope::kOneBlock};
  using Answer = Plan;

  struct Shared {
    SurveyMemory survey;
    int bits[kPlanColumns];
    TieProbe probe[TieProbe::kSlices];
    u32 last_with[4 * TieProbe::kSlices];  // A table of probes, by their `keyed`.
  };

  SliceView view;
  Count leading_columns;
  PlanRules rules;
  StoredPlan* stored;
  Flag nan;
  bool follows_sketch = false;             // That is in `stored`.
  const SharedRanges* surveyed = nullptr;  // If set, no slice is read.
  u32 sample = 0;                          // Slices to draw for a sketch, or 0 for all.
  u32 seed = 0;
  bool guess = false;  // Widen a sample's ranges, if the rules agree.

  FGC_DEVICE void run(Grid grid, Shared& shared, Reply<Answer> reply) const {
    const u32 own = threadIdx.x;
    const u32 columns = leading_columns.get();
    // Without a sketch, this has no exact columns.
    const PlanShape sketch = follows_sketch ? stored->plan : PlanShape{};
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
    const bool guessed = guess && warp() == 0 && try_guess(code, range, columns);
    if (own < columns) {
      shared.bits[own] = code.bits();
    }
    const bool holds_nan =
        block_any(view.codec.kind == Kind::kFloat && range.high == low_mask(8 * view.codec.width));
    const bool probe = !follows_sketch && rules.may_fit;
    // Whole warps only: ptxas has a warp wait for all its lanes on any way to a barrier.
    if (32 * warp() >= columns && !probe) {
      return;
    }
    int before = 0;
    PlanShape shape = PlanShape::of(
        static_cast<int>(columns), view.length, 64, [&](int c) { return shared.bits[c]; },
        [&](int c, int earlier) { before = c == static_cast<int>(own) ? earlier : before; });
    const Clashes clashes = probe && !shape.complete ? probe_keys(shared, shape) : Clashes::kRare;
    // Packing has to look at every column to check a guess.
    shape.guessed = guessed;
    shape.columns = guessed ? static_cast<int>(columns) : shape.columns;
    Plan plan =
        sample != 0
            ? rules.after_sketch(shape, clashes, view)
            : rules.after_survey(shape, clashes == Clashes::kCommon || spoilt(shape, sketch), view);
    plan.nan = holds_nan;
    if (plan.raw) {
      code = ColumnCode::whole(view.codec.width);
      before = 8 * view.codec.width * static_cast<int>(own) % 64;  // Later ones are in the tail.
    }
    if (own < columns) {
      stored->column[own] = code.placed(plan.bits - before);
    }
    if (own == 0) {
      stored->plan = plan;
    }
    nan.raise_if(holds_nan && sample == 0);
    if (!rules.doubts(plan)) {
      reply.send(plan);
    }
  }

  FGC_DEVICE Clashes probe_keys(Shared& shared, const PlanShape& shape) const {
    static_assert(TieProbe::kSlices == kThreads);
    const TieProbe own =
        TieProbe::of(view, view.slice(sampled_slice(threadIdx.x, view.count, seed)), shape.exact);
    shared.probe[threadIdx.x] = own;
    block_for(4 * kThreads, [&](u32 slot) { shared.last_with[slot] = threadIdx.x; });
    __syncthreads();
    // Each probe meets the one that came to its slot before it.
    const TieProbe other =
        shared.probe[atomicExch(&shared.last_with[own.keyed % (4 * kThreads)], threadIdx.x)];
    const bool clash = own.clashes(other);
    const bool varies = own.next != shared.probe[(threadIdx.x + 1) % kThreads].next;
    const u32 sums = block_sum((clash ? 1 : 0) | (clash && own.next == other.next ? 1 << 10 : 0) |
                               (varies ? 1 << 20 : 0));
    const u32 clashes = sums % 1024;
    // Columns that vary, but only along with the first ones, would use up a fitted key in vain.
    const bool in_vain = sums >> 20 > kThreads / 3 && 4 * ((sums >> 10) % 1024) > 3 * clashes;
    return clashes < kFewestClashes ? Clashes::kRare
           : in_vain                ? Clashes::kLasting
                                    : Clashes::kCommon;
  }

  // The first warp calls this. Returns whether it widened the codes.
  FGC_DEVICE bool try_guess(ColumnCode& code, const ColumnRange& range, u32 columns) const {
    FGC_ASSERT(columns <= 32);
    const ColumnCode widened =
        lane() < columns ? code.widened(range, view.codec, columns == 1) : code;
    const int tight = static_cast<int>(warp_sum(code.bits()));
    const int wide = static_cast<int>(warp_sum(widened.bits()));
    const bool worth = rules.guesses(tight, wide, view.count);
    code = worth ? widened : code;
    return worth;
  }
};

// Stores a plan for single elements that the host has made.
struct StorePlan {
  static constexpr Traits kTraits{kThreads, 1, Scope::kOneBlock};

  Plan plan;
  ColumnCode code;
  StoredPlan* stored;

  FGC_DEVICE void run(Grid /*grid*/) const {
    if (threadIdx.x == 0) {
      stored->plan = plan;
      stored->column[0] = code;
    }
  }
};

// Makes the plan that of fitted keys.
struct AdoptFit {
  static constexpr Traits kTraits{32, 1, Scope::kOneBlock};
  using Answer = Plan;

  SliceView view;
  PlanRules rules;
  const u32* bits;
  StoredPlan* stored;

  FGC_DEVICE void run(GridOf<32> /*grid*/, Reply<Answer> reply) const {
    const Plan plan = rules.after_fit(static_cast<int>(*bits), view);
    __syncwarp();  // The plan may be this stage's condition.
    if (threadIdx.x == 0) {
      stored->plan = plan;
    }
    if (!rules.doubts(plan)) {
      reply.send(plan);
    }
  }
};

}  // namespace flaggems_cpp::cuda
