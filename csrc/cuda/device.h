// A GPU as the back end sees it. Reading this needs no CUDA toolkit.
#pragma once

#include <memory>
#include <stdexcept>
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

// The driver found no room for memory of its own, such as the kernels' code.
struct DriverOutOfMemory : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Why this build cannot run on a GPU, or an empty string. The GPU must be current.
const std::string& obstacle(int index);

// Describes the current GPU, which must have no obstacle, as far as the tuning lets it be used.
Device describe(int index, Stream stream);

// True if a stream is being captured in a graph.
bool is_capturing(Stream stream);

// Keeps `owned` alive for as long as the graph that a stream is being captured in, or any copy of
// it.
void keep_for_graph(Stream stream, std::shared_ptr<const void> owned);

// CUDA reports a graph's end on a thread that must not free device memory, so that is left to this.
void free_for_destroyed_graphs();

// The field of the tuning that has this name, or null.
i64* threshold(std::string_view name);

#pragma GCC visibility pop

}  // namespace flaggems_cpp::cuda
