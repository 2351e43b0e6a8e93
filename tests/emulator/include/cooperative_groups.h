// The grid barrier, on the emulator.
#pragma once

#include "cuda_runtime.h"

namespace cooperative_groups {

struct this_grid {
  static void sync() { emulator::sync_grid(); }
};

}  // namespace cooperative_groups
