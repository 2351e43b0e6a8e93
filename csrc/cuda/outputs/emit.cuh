// Writes the outputs that have an entry per group.
#pragma once

#include "core/backend.h"
#include "cuda/device.h"
#include "cuda/outputs/groups.cuh"
#include "cuda/tuning.h"

namespace flaggems_cpp::cuda {

struct EmitTask {
  SliceView view;
  Request request;
  GroupTable table;
  GroupOutputs out;
  // Outputs may be allocated before the groups are counted. With fewer groups than this they are
  // too roomy to keep, so nothing is written.
  u32 fewest_groups = 0;
  Flag condition{};  // As for a stage.
};

// The fewest groups for which outputs with room for all the slices are worth keeping.
inline u32 fewest_groups_to_keep(const SliceView& view) {
  const i64 spare =
      max<i64>(tuning.spare_output_bytes / max<i64>(view.slice_bytes(), 8), view.count / 5);
  return static_cast<u32>(max<i64>(view.count - spare, 0));
}

// `capacity` is the number of groups that the outputs have room for. The stream's last kernel must
// be one of the same call.
void emit(const Device& device, const EmitTask& task, i64 capacity);

// Parts of emit(), for values that decode and for long slices that become columns. Each returns
// whether it took the task.
bool decode_keys(const Device& device, const EmitTask& task, i64 capacity);
bool gather_columns(const Device& device, const EmitTask& task);
bool transpose_slices(const Device& device, const EmitTask& task, i64 capacity);

}  // namespace flaggems_cpp::cuda
