// Asks about stream capture, and ties the lifetime of memory to that of a captured graph.
#include <mutex>
#include <vector>

#include "cuda/runtime/api.h"

namespace flaggems_cpp::cuda {
namespace {

using Kept = std::shared_ptr<const void>;

// What graphs have let go of.
struct Released {
  std::mutex mutex;
  std::vector<std::unique_ptr<Kept>> kept;
};

// Never destroyed: a graph may end while the process exits.
Released& released() {
  static auto* const instance = new Released;
  return *instance;
}

void release(void* kept) {
  const std::scoped_lock lock(released().mutex);
  released().kept.emplace_back(static_cast<Kept*>(kept));
}

}  // namespace

bool is_capturing(Stream stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream, &status), "asking whether a stream is being captured");
  return status != cudaStreamCaptureStatusNone;
}

void keep_for_graph(Stream stream, std::shared_ptr<const void> owned) {
  constexpr const char* kDoing = "tying memory to a graph";
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  cudaGraph_t graph = nullptr;
  check(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph), kDoing);
  cudaUserObject_t object = nullptr;
  check(cudaUserObjectCreate(&object, new Kept(std::move(owned)), release, 1,
                             cudaUserObjectNoDestructorSync),
        kDoing);
  check(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove), kDoing);
}

void free_for_destroyed_graphs() {
  std::vector<std::unique_ptr<Kept>> freed;
  const std::scoped_lock lock(released().mutex);
  freed.swap(released().kept);
}

}  // namespace flaggems_cpp::cuda
