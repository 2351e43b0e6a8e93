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

inline constexpr Device kThreeThreads{3, [](int workers, void (*work)(void*), void* argument) {
                                        std::vector<std::jthread> others;
                                        while (std::ssize(others) + 1 < workers) {
                                          others.emplace_back(work, argument);
                                        }
                                        work(argument);
                                      }};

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
