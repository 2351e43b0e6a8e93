// Writes the outputs that have an entry per group.
#pragma once

#include "core/backend.h"
#include "cuda/device.h"
#include "cuda/outputs/groups.cuh"

namespace flaggems_cpp::cuda {

struct EmitTask {
  SliceView view;
  Request request;
  GroupTable table;
  const GroupTable* published;  // If set, the kernel before leaves the table here instead.
  GroupOutputs out;
  u32 fewest_groups;  // With fewer the outputs are too roomy to keep, so nothing is written.
};

// `capacity` is the number of groups that the outputs have room for. The stream's last kernel must
// be one of the same call.
void emit(const Device& device, const EmitTask& task, i64 capacity);

// Parts of emit(), for long slices that become columns. Each returns whether it took the task.
bool gather_columns(const Device& device, const EmitTask& task);
bool transpose_slices(const Device& device, const EmitTask& task, i64 capacity);

}  // namespace flaggems_cpp::cuda
