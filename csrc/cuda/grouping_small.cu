// The grouping kernel with small blocks.
#define FGC_SMALL_BLOCKS
#include "cuda/grouping.cuh"

namespace flaggems_cpp::cuda {

bool launch_small_blocks(const Device& device, u32 blocks, const Job& job) {
  return launch_grouping(device, blocks, job);
}

}  // namespace flaggems_cpp::cuda
