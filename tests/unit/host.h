// What a test lends to the CPU back end in PyTorch's place: memory and threads.
#pragma once

#include <thread>
#include <vector>

#include "cpu/backend.h"

namespace flaggems_cpp::cpu {

#ifdef __x86_64__
inline constexpr i64 kVectorBytes[] = {16, 32, 64};
#else
inline constexpr i64 kVectorBytes[] = {16};
#endif

inline void run_on_new_threads(int workers, void (*work)(void*, int), void* argument) {
  std::vector<std::jthread> others;
  for (int worker = 1; worker < workers; ++worker) {
    others.emplace_back(work, argument, worker);
  }
  work(argument, 0);
}

inline constexpr Device kThreeThreads{3, run_on_new_threads};

struct Host : Context {
  explicit Host(i64 slice_bytes = 0) : slice_bytes(slice_bytes) {}

  void* allocate(std::size_t bytes) override { return ::operator new(bytes); }
  void release(void* memory) noexcept override { ::operator delete(memory); }
  void announce(Strategy /*strategy*/) override {}

  GroupOutputs allocate_outputs(i64 capacity) override {
    values = std::vector<char>(capacity * slice_bytes);
    indices = std::vector<i64>(wants_indices ? capacity : 0);
    counts = std::vector<i64>(capacity);
    return {values.data(), wants_indices ? indices.data() : nullptr, counts.data(), nullptr};
  }

  i64 slice_bytes;
  bool wants_indices = false;
  std::vector<char> values;
  std::vector<i64> indices;
  std::vector<i64> counts;
};

}  // namespace flaggems_cpp::cpu
