// The pool of pinned words behind Mailbox, and the wait on one.
#include <chrono>
#include <mutex>
#include <vector>

#include "cuda/launch.cuh"
#include "cuda/mailbox.h"

namespace flaggems_cpp::cuda {
namespace {

class Pool {
 public:
  u64* take() {
    const std::scoped_lock lock(mutex_);
    if (free_.empty()) {
      constexpr int kLineWords = 16;  // Each word has a cache line to itself.
      constexpr int kPageWords = 512;
      void* page = nullptr;
      check(cudaHostAlloc(&page, kPageWords * sizeof(u64),
                          cudaHostAllocPortable | cudaHostAllocMapped),
            "allocating pinned memory");
      for (int i = 0; i < kPageWords; i += kLineWords) {
        free_.push_back(static_cast<u64*>(page) + i);
      }
    }
    u64* word = free_.back();
    free_.pop_back();
    return word;
  }

  void give(u64* word) {
    const std::scoped_lock lock(mutex_);
    free_.push_back(word);
  }

 private:
  std::mutex mutex_;
  std::vector<u64*> free_;
};

// Never destroyed: a daemon thread may be in a call while the process exits.
Pool& pool() {
  static Pool* const instance = new Pool;
  return *instance;
}

u64 peek(const u64* word) {
  return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

}  // namespace

Mailbox::Mailbox(cudaStream_t stream) : stream_(stream), word_(pool().take()) {
  __atomic_store_n(word_, 0, __ATOMIC_RELEASE);
}

// After an exception the kernel may still be running, and its word must not reach another call.
Mailbox::~Mailbox() {
  if (pending_ && peek(word_) == 0) {
    static_cast<void>(cudaStreamSynchronize(stream_));
  }
  pool().give(word_);
}

u64 Mailbox::wait() {
  // A query takes microseconds and a driver lock, so it only looks for failures now and then.
  constexpr auto kQueryInterval = std::chrono::microseconds(500);
  auto queried = std::chrono::steady_clock::now();
  while (peek(word_) == 0) {
    const auto now = std::chrono::steady_clock::now();
    if (now - queried < kQueryInterval) {
      continue;
    }
    queried = now;
    const cudaError_t status = cudaStreamQuery(stream_);
    if (status == cudaErrorNotReady) {
      static_cast<void>(cudaGetLastError());
    } else if (peek(word_) == 0) {
      check(status == cudaSuccess ? cudaErrorUnknown : status, "waiting for a kernel");
    }
  }
  return peek(word_);
}

}  // namespace flaggems_cpp::cuda
