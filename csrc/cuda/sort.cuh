// Groups slices in sorted order: by their packed keys, and where those are not enough by the
// cascade.
#pragma once

#include "cuda/cascade.cuh"
#include "cuda/pack.cuh"
#include "cuda/survey.cuh"

namespace flaggems_cpp::cuda {

// Keys of up to `bitmap_bits` bits go to the bitmap. See make_plan() for `sketched`.
FGC_STAGE void group_sorted(int bitmap_bits, bool sketched) {
  make_plan(sketched);
  const KeyPlan& plan = block_state().plan;
  const auto decodable = [&] { return plan.decodes(work().view); };
  if (plan.complete && plan.bits <= bitmap_bits) {
    Bitmap(work().lanes.place, u64{1} << plan.bits).clear();
    Bitmap::forget_recent();
    grid_barrier(Stage::kClear);
    pack_keys(u64{1} << plan.bits);
    group_by_bitmap(u64{1} << plan.bits, Strategy::kBitmap, decodable());
    return;
  }
  pack_keys(0);
  const Keys exact = decodable() ? Keys::kDecodable : Keys::kExact;
  if (!group_by_rank(plan.bits, plan.complete ? exact : Keys::kPrefix)) {
    grid_barrier(Stage::kLabel);
    cascade();
  }
}

}  // namespace flaggems_cpp::cuda
