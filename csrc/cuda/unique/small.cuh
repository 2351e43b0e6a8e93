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
  // Launches what comes before the groups are written.
  SmallSort(Launcher& run, Context& context, const SmallKeys& keys, bool by_appearance, u32 seed);

  // The launcher then has a Recount to read, if that is asked for.
  void write(const SortedGroups& to, bool asking);
  // One block keeps nothing. Its outputs are too small to be worth a second allocation.
  bool can_write_again() const { return sorted_.entries != nullptr; }

 private:
  template <u32 kWords>
  void sort(Context& context, u32 seed);

  Launcher& run_;
  SmallKeys keys_;
  bool by_appearance_;
  Buffer<char> scratch_;
  SortedSlices sorted_{};  // Without entries, one block does it all.
};

// For slices that are their own keys: writes all of a request's outputs, and returns as unique()
// does. It takes no request for members in the order of appearance, nor one for much padding.
bool writes_directly(const SliceView& view, const Request& request);
i64 unique_small(Context& context, Launcher& run, const SliceView& view, const Request& request,
                 u32 seed);

}  // namespace flaggems_cpp::cuda
