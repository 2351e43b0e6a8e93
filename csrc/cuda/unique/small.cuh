// The small sort's driver.
#pragma once

#include "core/backend.h"
#include "cuda/outputs/sorted_groups.cuh"
#include "cuda/runtime/arena.h"
#include "cuda/runtime/launcher.cuh"
#include "cuda/tuning.h"

namespace flaggems_cpp::cuda {

// The most slices of this view that the small sort takes on a GPU.
u32 most_small_slices(const Device& device, const SliceView& view);

// Its scratch is its own, and lasts as long as it does.
class SmallSort {
 public:
  SmallSort(Launcher& run, Context& context, const SmallKeys& keys, bool by_appearance, u32 seed);

  // Launches the first kernel ahead of sort(), which may follow only if the condition was met.
  void start(Flag condition);
  void sort();
  // Follows sort(). The launcher then has a Recount to read, if that is asked for.
  void write(const SortedGroups& to, bool asking);
  // One block keeps nothing. Its outputs are too small to be worth a second allocation.
  bool can_write_again() const { return !in_one_block(); }

 private:
  bool in_one_block() const { return sorted_.entries == nullptr; }

  Launcher& run_;
  SmallKeys keys_;
  bool by_appearance_;
  bool started_ = false;
  u32 seed_;
  u32 samples_ = 0;
  u32 capacity_ = 0;  // Of a bucket.
  Buffer<char> scratch_;
  SmallBuckets buckets_{};
  SortedSlices sorted_{};
};

// Writes all of a request's outputs, which writes_directly() must allow, and returns as unique()
// does. With `tries_window`, single elements that lie close together are not sorted.
i64 unique_small(Context& context, const Device& device, const SliceView& view,
                 const Request& request, u32 seed, bool tries_window);

}  // namespace flaggems_cpp::cuda
