// The part of CUDA's device language that the back end uses, on the fibers of scheduler.cpp.
// NOLINTBEGIN(bugprone-reserved-identifier)
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <numeric>

#include "cuda_runtime_api.h"

#define __device__
#define __global__
#define __shared__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline
#define __noinline__
// Turns the declaration of dynamic shared memory into that of a pointer which follows the block.
#define dynamic_shared (*block_shared)

struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
struct dim3 {
  dim3() = default;
  explicit dim3(unsigned size) : x(size) {}
  unsigned x = 0;
};

inline dim3 threadIdx;
inline dim3 blockIdx;
inline dim3 blockDim;
inline dim3 gridDim;

namespace emulator {

using Lanes = std::array<std::uint64_t, 32>;

// Waits for the warp, and returns the value that each lane passed.
const Lanes& exchange(std::uint64_t value);
// Waits for the block, and returns whether any thread passed true.
bool sync_block(bool condition);
// Lets all other threads run.
void sleep();
void run(unsigned blocks, unsigned threads, std::size_t shared_bytes,
         const std::function<void()>& kernel);

template <class Combine>
unsigned reduce(unsigned value, Combine combine) {
  const Lanes& lanes = exchange(value);
  return std::accumulate(lanes.begin() + 1, lanes.end(), lanes[0], combine);
}

// Fibers switch only at barriers, so a plain update is atomic.
template <class T>
T update(T* at, T value) {
  std::swap(*at, value);
  return value;
}

}  // namespace emulator

inline void __syncthreads() {
  emulator::sync_block(false);
}
inline int __syncthreads_or(int condition) {
  return emulator::sync_block(condition != 0) ? 1 : 0;
}
inline void __syncwarp() {
  emulator::exchange(0);
}

inline void __nanosleep(unsigned /*nanoseconds*/) {
  emulator::sleep();
}
inline void __threadfence() {}

inline unsigned __reduce_add_sync(unsigned /*mask*/, unsigned value) {
  return emulator::reduce(value, std::plus());
}
inline unsigned __reduce_or_sync(unsigned /*mask*/, unsigned value) {
  return emulator::reduce(value, std::bit_or());
}
inline unsigned __reduce_min_sync(unsigned /*mask*/, unsigned value) {
  return emulator::reduce(value, std::ranges::min);
}
inline unsigned __ballot_sync(unsigned mask, int condition) {
  return __reduce_or_sync(mask, condition != 0 ? 1U << (threadIdx.x % 32) : 0);
}
inline int __any_sync(unsigned mask, int condition) {
  return __ballot_sync(mask, condition) != 0 ? 1 : 0;
}

inline unsigned __match_any_sync(unsigned /*mask*/, std::uint64_t value) {
  const emulator::Lanes& lanes = emulator::exchange(value);
  unsigned peers = 0;
  for (unsigned lane = 0; lane < lanes.size(); ++lane) {
    peers |= lanes[lane] == value ? 1U << lane : 0;
  }
  return peers;
}

template <class T>
T __shfl_sync(unsigned /*mask*/, T value, int lane) {
  return static_cast<T>(emulator::exchange(value)[lane % 32]);
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits) {
  return __shfl_sync(mask, value, static_cast<int>(threadIdx.x) ^ bits);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, int by) {
  const int lane = static_cast<int>(threadIdx.x % 32);
  return __shfl_sync(mask, value, lane < by ? lane : lane - by);
}

template <class T>
T atomicAdd(T* at, T value) {
  return emulator::update<T>(at, *at + value);
}
template <class T>
T atomicOr(T* at, T value) {
  return emulator::update<T>(at, *at | value);
}
template <class T>
T atomicAnd(T* at, T value) {
  return emulator::update<T>(at, *at & value);
}
template <class T>
T atomicMin(T* at, T value) {
  return emulator::update<T>(at, std::min(*at, value));
}
template <class T>
T atomicMax(T* at, T value) {
  return emulator::update<T>(at, std::max(*at, value));
}
template <class T>
T atomicCAS(T* at, T expected, T value) {
  return emulator::update<T>(at, *at == expected ? value : *at);
}
template <class T>
T atomicExch(T* at, T value) {
  return emulator::update<T>(at, value);
}

inline int __popcll(unsigned long long bits) {
  return std::popcount(bits);
}
inline int __popc(unsigned bits) {
  return std::popcount(bits);
}
inline int __ffs(int bits) {
  return __builtin_ffs(bits);
}
inline unsigned __umulhi(unsigned a, unsigned b) {
  return std::uint64_t{a} * b >> 32;
}

inline constexpr int cudaFuncAttributeMaxDynamicSharedMemorySize = 0;
inline constexpr int cudaLaunchAttributeProgrammaticStreamSerialization = 1;

struct cudaLaunchAttribute {
  int id;
  struct {
    int programmaticStreamSerializationAllowed;
  } val;
};

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  std::size_t dynamicSmemBytes;
  cudaStream_t stream;
  cudaLaunchAttribute* attrs;
  unsigned numAttrs;
};

struct cudaFuncAttributes {
  int ptxVersion;
  std::size_t sharedSizeBytes;
};

template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, Kernel /*kernel*/) {
  *attributes = {80, 0};
  return cudaSuccess;
}

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel /*kernel*/, int /*attribute*/, int /*value*/) {
  return cudaSuccess;
}

template <class Kernel, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, Kernel kernel,
                               const Arguments&... arguments) {
  emulator::run(config->gridDim.x, config->blockDim.x, config->dynamicSmemBytes,
                [&] { kernel(arguments...); });
  return cudaSuccess;
}
// NOLINTEND(bugprone-reserved-identifier)
