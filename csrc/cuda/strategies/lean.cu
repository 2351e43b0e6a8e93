// CUB's merge sort, on slice numbers.
#include <thrust/iterator/counting_iterator.h>

#include <cub/device/device_merge_sort.cuh>

#include "cuda/strategies/lean.h"

namespace flaggems_cpp::cuda {
namespace {

struct SliceLess {
  SliceView view;

  __device__ __noinline__ bool operator()(u32 a, u32 b) const { return slice_precedes(view, a, b); }
};

}  // namespace

Buffer<u32> merge_sort_slices(Context& context, const Device& device, const SliceView& view) {
  Buffer<u32> order(context, view.count);
  const auto sort = [&](void* scratch, std::size_t& bytes) {
    check(CUB_NS_QUALIFIER::DeviceMergeSort::SortKeysCopy(
              scratch, bytes, THRUST_NS_QUALIFIER::counting_iterator<u32>(0), order.get(),
              i64{view.count}, SliceLess{view}, device.stream),
          "merge-sorting slices");
  };
  std::size_t bytes = 0;
  sort(nullptr, bytes);
  const Buffer<char> scratch(context, bytes);
  sort(scratch.get(), bytes);
  return order;
}

}  // namespace flaggems_cpp::cuda
