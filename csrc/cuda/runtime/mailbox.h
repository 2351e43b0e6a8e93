// A few words of pinned host memory through which a running kernel answers the host.
#pragma once

#include "cuda/runtime/api.h"

namespace flaggems_cpp::cuda {

// The host can act on an answer while the kernel goes on, and spares itself a copy.
class Mailbox {
 public:
  explicit Mailbox(cudaStream_t stream) : stream_(stream) {}
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;
  ~Mailbox();

  // Empties the mailbox for an answer of this many words, which a kernel must make non-zero.
  u64* open(u32 words);

  // Waits for the answer. Throws if the stream fails first.
  u64* wait();

 private:
  bool arrived() const;

  cudaStream_t stream_;
  u64* words_ = nullptr;
  u32 expected_ = 0;
};

}  // namespace flaggems_cpp::cuda
