// The key plan as it lies on the device, and the rules by which it decides a call's next step.
//
// The device decides, so that a call that must not wait can launch the stages of every step and let
// those that are not needed return at once. A call that may wait reads the decision instead.
#pragma once

#include "core/strategy.h"
#include "cuda/primitives/bitmap.cuh"

namespace flaggems_cpp::cuda {

enum class NextStep : u32 {  // NOLINT(performance-enum-size): it is the word of a Flag.
  kSurvey,                   // The plan is a sketch, from which all slices are to be surveyed.
  kFit,                      // Packing does badly, so keys are to be fitted.
  kBitmap,                   // The keys are ready, and few enough for a bit each.
  kSort,                     // They are ready, and are to be sorted.
};

// The fields of 32 bits are the words of Flags and Counts.
struct Plan : PlanShape {
  NextStep next;
  u32 survey_columns;
  u32 bitmap_words;
  u32 fitted;          // The keys are not packed but stored, and their leading bits count.
  u32 sorts_exactly;   // The keys are complete, and the next step is to sort them.
  u32 surely_surveys;  // The next step is a survey, and hashing first will not come before it.
  bool raw;            // A key is the leading columns' codes, whole.
  bool nan;            // A planned column holds one. A sample cannot rule that out.
  bool decodes;        // The values are to be made from the keys, and from any tails.
  bool tails;  // The keys leave out so little of a slice that the sort can compare that too.

  // Of a bitmap.
  FGC_INLINE void sort_instead() {
    next = NextStep::kSort;
    sorts_exactly = 1;
  }
};

struct StoredPlan {
  Plan plan;
  ColumnCode column[kPlanColumns];

  Flag is_next(NextStep step) {
    return {reinterpret_cast<u32*>(&plan.next), static_cast<u32>(step)};
  }
};

// What a sample shows of slices that differ and yet have the same key.
enum class Clashes : u8 {
  kRare,
  kCommon,
  kLasting,  // More of the leading columns would not end them.
};

// What the host knows of a call before any plan.
struct PlanRules {
  // Each four bytes of a tail cost a scattered read, where the cascade reads 16 at a time but needs
  // several passes.
  static constexpr i64 kMostTailBytes = 24;

  int bitmap_bits;       // The widest key for a bitmap, or -1.
  int sure_bitmap_bits;  // For a wider one, CheckLocality decides, and answers in the plan's place.
  bool may_fit;
  bool may_decode;
  bool may_hash;
  bool may_move_tails;  // See sort/tails.cuh.
  // Tests force these two.
  bool must_fit;
  bool must_cascade;

  FGC_INLINE bool doubts(const Plan& plan) const {
    return plan.next == NextStep::kBitmap && plan.bits > sure_bitmap_bits;
  }

  // Whether to widen a sample's plan of `tight` bits to a guess of `wide` ones. Not if that makes
  // the key too long for a word, or for a bitmap that it would have fitted.
  FGC_INLINE bool guesses(int tight, int wide, u32 slices) const {
    // Up to eight bits per slice, the bitmap's size hardly matters.
    const int roomy = max(tight, bit_length(8 * u64{slices}));
    return wide <= (tight <= bitmap_bits ? min(roomy, bitmap_bits) : 64);
  }

  // For keys that are ready.
  FGC_INLINE Plan ready(const PlanShape& shape, const SliceView& view) const {
    const bool bitmap = shape.complete && shape.bits <= bitmap_bits;
    Plan plan{shape, bitmap ? NextStep::kBitmap : NextStep::kSort};
    plan.bitmap_words = bitmap ? Bitmap::words_for(u64{1} << shape.bits) : 0;
    plan.sorts_exactly = shape.complete && !bitmap ? 1 : 0;
    plan.decodes = may_decode && shape.decodes(view);
    plan.tails = !shape.complete && !must_cascade &&
                 view.slice_bytes() - i64{shape.exact} * view.codec.width <= kMostTailBytes;
    return plan;
  }

  FGC_INLINE Plan after_sketch(const PlanShape& sketch, Clashes clashes,
                               const SliceView& view) const {
    if (may_fit && (clashes == Clashes::kCommon || must_fit)) {
      return {sketch, NextStep::kFit};
    }
    if (must_cascade || clashes == Clashes::kLasting || sketch.gains_little(view)) {
      const int columns = prefix_columns(view);
      Plan plan = ready(
          {columns, columns, 8 * view.codec.width * columns, columns == view.length, false}, view);
      plan.raw = true;
      plan.decodes |= may_move_tails && plan.tails;
      return plan;
    }
    if (sketch.guessed) {
      return ready(sketch, view);
    }
    Plan plan{sketch, NextStep::kSurvey, static_cast<u32>(sketch.reach())};
    plan.surely_surveys = !may_hash || (sketch.complete && sketch.bits <= bitmap_bits) ? 1 : 0;
    return plan;
  }

  FGC_INLINE Plan after_survey(const PlanShape& shape, bool packs_badly,
                               const SliceView& view) const {
    return may_fit && (packs_badly || must_fit) ? Plan{shape, NextStep::kFit} : ready(shape, view);
  }

  // `bits` is the most that a key needs to tell its slice from all others.
  FGC_INLINE Plan after_fit(int bits, const SliceView& view) const {
    Plan plan = ready({.bits = min(bits, 64), .complete = bits <= 64}, view);
    plan.fitted = 1;
    plan.decodes = false;
    return plan;
  }
};

}  // namespace flaggems_cpp::cuda
