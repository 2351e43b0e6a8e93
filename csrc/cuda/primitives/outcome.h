// The answer of the stages that count groups.
#pragma once

#include "core/portable.h"

namespace flaggems_cpp::cuda {

struct Outcome {
  u32 groups;
  bool failed;  // The strategy has to start again, or give way to another.
  bool nan;     // Some slice holds one.
  bool heavy;   // See rank/buckets.cuh.
};

}  // namespace flaggems_cpp::cuda
