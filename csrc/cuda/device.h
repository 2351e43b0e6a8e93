// A GPU as the back end sees it. Reading this needs no CUDA toolkit.
#pragma once

#include <string>

#include "core/portable.h"

struct CUstream_st;

namespace flaggems_cpp::cuda {

using Stream = CUstream_st*;  // A cudaStream_t.

struct Device {
  Stream stream;
  u32 multiprocessors;
  u32 shared_bytes;  // The most that a block can opt in to.
  u32 l2_bytes;
  // A kernel may start while the one before it ends. False where the code is for a GPU before
  // sm_90, in which the wait for that kernel does nothing.
  bool overlaps_launches;
};

#pragma GCC visibility push(default)

// Why this build cannot run on a GPU, or an empty string. The GPU must be current.
const std::string& obstacle(int index);

// Describes the current GPU, which must have no obstacle, as far as the tuning lets it be used.
Device describe(int index, Stream stream);

// True if a stream is being captured in a graph.
bool is_capturing(Stream stream);

// The field of the tuning that has this name, or null.
i64* threshold(std::string_view name);

#pragma GCC visibility pop

}  // namespace flaggems_cpp::cuda
