// The pool of pinned words behind Mailbox, and the wait on one.
#include <algorithm>
#include <chrono>
#include <mutex>
#include <vector>

#include "cuda/runtime/mailbox.h"

namespace flaggems_cpp::cuda {
namespace {

class Pool {
 public:
  u64* take() {
    const std::scoped_lock lock(mutex_);
    if (free_.empty()) {
      constexpr int kLineWords = 16;  // Each mailbox has a cache line to itself.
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

}  // namespace

// After an exception the kernel may still be running, and its words must not reach another call.
Mailbox::~Mailbox() {
  if (words_ != nullptr) {
    if (!arrived()) {
      static_cast<void>(cudaStreamSynchronize(stream_));
    }
    pool().give(words_);
  }
}

u64* Mailbox::open(u32 words) {
  if (words_ == nullptr) {
    words_ = pool().take();
  }
  expected_ = words;
  std::fill_n(words_, words, 0);
  return words_;
}

bool Mailbox::arrived() const {
  return std::all_of(words_, words_ + expected_,
                     [](const u64& word) { return __atomic_load_n(&word, __ATOMIC_ACQUIRE) != 0; });
}

// A long wait is left to the runtime, which sleeps if the program has asked for that, and notices
// errors. It waits for the whole stream, which by then costs under a percent.
u64* Mailbox::wait() {
  constexpr auto kLongestSpin = std::chrono::milliseconds(3);
  const auto start = std::chrono::steady_clock::now();
  while (!arrived()) {
    if (std::chrono::steady_clock::now() - start > kLongestSpin) {
      check(cudaStreamSynchronize(stream_), "waiting for a kernel");
      check(arrived() ? cudaSuccess : cudaErrorUnknown, "reading a kernel's answer");
    }
  }
  return words_;
}

}  // namespace flaggems_cpp::cuda
