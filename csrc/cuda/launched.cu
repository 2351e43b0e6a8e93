// The grouping with a kernel for each stage.
#include "cuda/runners.cuh"
#include "cuda/strategies/grouping.cuh"

namespace flaggems_cpp::cuda {

GroupTable group_by_launches(const Device& device, const Job& job) {
  Launcher run(device, cleared_words(job));
  return Work{job, job.view.count, false}.table(group(run, job));
}

}  // namespace flaggems_cpp::cuda
