// The grouping kernel: one cooperative launch that chooses a strategy on the device and runs it.
#pragma once

#include "cuda/adjacent.cuh"
#include "cuda/hash_first.cuh"
#include "cuda/launch.cuh"
#include "cuda/refine.cuh"

namespace flaggems_cpp::cuda::inline FGC_SHAPE {

// What this resets in global memory is not read before the first barrier.
FGC_DEVICE void begin(const Job& job) {
  start_grid(reinterpret_cast<u64*>(job.tuning.timeline), job.mailbox);  // NOLINT(*-no-int-to-ptr)
  static_assert(sizeof(Job) / sizeof(u32) < kThreads);
  if (threadIdx.x < sizeof(Job) / sizeof(u32)) {
    memcpy(reinterpret_cast<u32*>(&writable_work().job) + threadIdx.x,
           reinterpret_cast<const u32*>(&job) + threadIdx.x, sizeof(u32));
  }
  if (threadIdx.x == kThreads - 1) {
    Work& w = writable_work();
    w.view = job.view;
    w.lanes = job.lanes;
    w.sink = LabelSink::of(job, job.request.sorted, job.may_split());
    job.control->nan_seen[blockIdx.x] = 0;
    job.control->misfit[blockIdx.x] = 0;
  }
  if (grid_thread() == 0) {
    job.control->ties_differ = 0;
    job.control->ties_left = 0;
    job.control->table_full = 0;
    job.control->ranked = 0;
  }
  grid_for(job.buckets, [&](u32 bucket) { job.control->uniform_tag[bucket] = kNone; });
  __syncthreads();
}

// Groups with all NaNs as one value: in sorted order, or if by hash in the order requested.
FGC_DEVICE void find_groups(const Job& job) {
  const Strategy forced = job.tuning.forced();
  const bool tall = job.view.count >= job.tuning.hash_min_slices && job.view.slice_bytes() > 8;
  const bool may_hash =
      forced == Strategy::kHash ||
      (forced == Strategy::kAuto && job.view.count > job.few_keys && (tall || !job.request.sorted));
  if (may_hash) {
    sketch_plan();
    if (const u32 slots = choose_table(); slots != 0 && group_by_hash(slots)) {
      return;
    }
  }
  group_sorted(job.bitmap_bits, may_hash);
}

// Leaves the groups where the next kernel finds them.
FGC_DEVICE void publish(const Job& job) {
  const KeyPlan& plan = block_state().plan;
  if (work().groups.key != nullptr && threadIdx.x < job.view.length) {
    job.control->plan.column[threadIdx.x] = plan.column[threadIdx.x];
  }
  if (threadIdx.x == 0) {
    job.control->groups = work().groups;
    if (job.request.padded()) {
      *job.request.num_unique = work().groups.count;
    }
  }
}

static __global__ void __launch_bounds__(kThreads, 1)
    grouping_kernel(const __grid_constant__ Job job) {
  begin(job);
  if (job.adjacent) {
    group_adjacent();
  } else {
    find_groups(job);
  }
  const Groups& groups = work().groups;
  const bool split = nans_may_split(groups.count);
  if (split) {
    grid_barrier(Stage::kLabel);
    split_nan_groups();
  }
  report(report_word(groups.strategy, groups.count));
  if (!job.request.sorted && (split || groups.strategy != Strategy::kHash)) {
    grid_barrier(Stage::kLabel);
    order_by_appearance();
  }
  if (job.request.order != nullptr) {
    grid_barrier(Stage::kLabel);
    list_members();
  }
  if (blockIdx.x == 0) {
    publish(job);
  }
  record(Stage::kEnd);
}

static bool launch_grouping(const Device& device, u32 blocks, const Job& job) {
  return launch<grouping_kernel>(device, {blocks, kThreads, kSharedBytes, Launch::kCooperative},
                                 job);
}

}  // namespace flaggems_cpp::cuda::inline FGC_SHAPE
