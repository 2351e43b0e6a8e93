// The two ways to run the grouping. Each is compiled in a file of its own.
#pragma once

#include "cuda/runtime/launcher.cuh"
#include "cuda/strategies/job.cuh"

namespace flaggems_cpp::cuda {

FGC_INLINE Cleared cleared_words(const Job& job) {
  return {reinterpret_cast<u32*>(job.signals()), sizeof(Signals) / sizeof(u32)};
}

// Launches the stages one by one, and returns while the last ones run.
GroupTable group_by_launches(const Device& device, const Job& job);

// Launches the resident kernel, which publishes the table and reports to the job's mailbox, if it
// has one. `entropy` is a random word.
void launch_resident(const Device& device, Job& job, u32 blocks, u64 entropy);

}  // namespace flaggems_cpp::cuda
