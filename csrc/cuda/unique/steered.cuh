// Unique of many slices without ever waiting for the GPU.
#pragma once

#include "cuda/unique/job.cuh"

namespace flaggems_cpp::cuda {

// Writes all outputs of a padded request. The route must be the planned one, for work that is not
// small.
void unique_steered(Launcher& run, const Work& work);

}  // namespace flaggems_cpp::cuda
