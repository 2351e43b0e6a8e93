// The grouping kernel with large blocks.
#include "cuda/grouping.cuh"

namespace flaggems_cpp::cuda {

bool launch_large_blocks(const Device& device, u32 blocks, const Job& job) {
  return launch_grouping(device, blocks, job);
}

}  // namespace flaggems_cpp::cuda
