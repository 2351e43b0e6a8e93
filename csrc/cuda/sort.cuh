// Groups slices in sorted order: by their packed keys, and where those are not enough by the
// cascade.
#pragma once

#include "cuda/cascade.cuh"
#include "cuda/pack.cuh"
#include "cuda/survey.cuh"

namespace flaggems_cpp::cuda::inline FGC_SHAPE {

// The grouping where a survey found nothing that varies. Every key would be zero.
FGC_STAGE void group_as_one() {
  const LabelSink sink = work().sink;
  grid_barrier(Stage::kSurvey);
  counted(Strategy::kBitmap, 1);
  grid_for(work().view.count, [&](u32 slice) { sink.put(slice, 0); });
  update([](Work& w) {
    if (blockIdx.x == 0) {
      w.lanes.first[0] = 0;
      w.lanes.size[0] = w.view.count;
    }
    w.found(1, Strategy::kBitmap, true, false);
  });
}

// Keys of up to `bitmap_bits` bits go to the bitmap. See make_plan() for `sketched`.
FGC_STAGE void group_sorted(int bitmap_bits, bool sketched) {
  const SliceView& view = work().view;
  if (view.count <= work().job.few_keys &&
      view.slice_bytes() <= work().job.tuning.few_slice_bytes &&
      view.count * view.length <= kFewElements && work().job.tuning.forced() == Strategy::kAuto) {
    group_by_rank(static_cast<int>(8 * view.slice_bytes()), Keys::kSlices);
    return;
  }
  make_plan(sketched);
  const KeyPlan& plan = block_state().plan;
  const auto decodable = [&] { return plan.decodes(work().view); };
  const auto bitmap_keys = [&] {
    return plan.complete && plan.bits <= bitmap_bits ? 1U << plan.bits : 0;
  };
  if (bitmap_keys() == 1 && !block_state().guessed) {
    group_as_one();
    return;
  }
  while (true) {
    if (bitmap_keys() != 0) {
      Bitmap(work().lanes.place, bitmap_keys()).clear();
      Bitmap::forget_recent();
      grid_barrier(Stage::kClear);
    }
    if (pack_keys(bitmap_keys())) {
      break;
    }
    survey_plan(static_cast<u32>(work().view.length));
  }
  if (bitmap_keys() != 0) {
    group_by_bitmap(bitmap_keys(), Strategy::kBitmap, decodable());
    return;
  }
  const Keys exact = decodable() ? Keys::kDecodable : Keys::kExact;
  if (!group_by_rank(plan.bits, plan.complete ? exact : Keys::kPrefix)) {
    grid_barrier(Stage::kLabel);
    cascade();
  }
}

}  // namespace flaggems_cpp::cuda::inline FGC_SHAPE
