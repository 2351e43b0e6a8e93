// The answers of the stages that count groups.
#pragma once

#include "core/portable.h"

namespace flaggems_cpp::cuda {

struct Outcome {
  u32 groups;
  bool failed;  // The strategy has to start again, or give way to another.
  bool nan;     // Some slice holds one.
  // See sort/buckets.cuh.
  bool counts_copies = false;
  bool undecodable = false;
};

// The answer of the stages whose count the host may leave on the device for a while.
struct Recount {
  u32 groups;
  u32 regrouped;  // They are not those of the stage before, and are in sorted order.
};

}  // namespace flaggems_cpp::cuda
