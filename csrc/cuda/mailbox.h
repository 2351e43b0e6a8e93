// A word of pinned host memory through which a running kernel reports to the host.
#pragma once

#include "cuda/backend.h"

namespace flaggems_cpp::cuda {

// The host can act on a report while the kernel goes on, and spares itself a copy.
class Mailbox {
 public:
  explicit Mailbox(cudaStream_t stream);
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;
  ~Mailbox();

  // The kernel that gets this must store one non-zero word in it.
  u64* address() const { return word_; }

  // Spins until the word arrives. Throws if the stream fails first.
  u64 wait();

  // Marks the word as one that a launched kernel will write.
  void expect() { pending_ = true; }

 private:
  cudaStream_t stream_;
  u64* word_;
  bool pending_ = false;
};

}  // namespace flaggems_cpp::cuda
