// Writes the outputs that have an entry per group.
#pragma once

#include "cuda/job.h"

namespace flaggems_cpp::cuda {

struct EmitTask {
  SliceView view;
  Request request;
  const Control* control;  // Holds the groups, once the grouping kernel has run.
  GroupOutputs out;
  u32 fewest_groups;  // With fewer the outputs are too roomy to keep, so nothing is written.
};

// `capacity` is the number of groups that the outputs have room for.
void emit(const Device& device, const EmitTask& task, i64 capacity);

}  // namespace flaggems_cpp::cuda
