// CUB's warp scan, on the emulator.
#pragma once

#include "cuda_runtime.h"

#define CUB_NS_QUALIFIER ::emulator

namespace emulator {

template <class T>
struct WarpScan {
  struct TempStorage {};

  explicit WarpScan(TempStorage& /*storage*/) {}

  void ExclusiveSum(T value, T& sum) {
    const Lanes& lanes = exchange(value);
    sum = static_cast<T>(
        std::accumulate(lanes.begin(), lanes.begin() + threadIdx.x % 32, std::uint64_t{0}));
  }
};

}  // namespace emulator
