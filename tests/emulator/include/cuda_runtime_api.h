// The part of the CUDA runtime's host interface that the back end uses, on host memory.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <cstring>

enum cudaError_t : std::uint8_t {
  cudaSuccess,
  cudaErrorUnknown,
  cudaErrorNotReady,
  cudaErrorNoKernelImageForDevice,
  cudaErrorCooperativeLaunchTooLarge,
};
using cudaStream_t = void*;

inline constexpr int cudaHostAllocPortable = 1;
inline constexpr int cudaHostAllocMapped = 2;

inline cudaError_t cudaGetLastError() {
  return cudaSuccess;
}

inline const char* cudaGetErrorString(cudaError_t /*error*/) {
  return "the emulated kernel sent no report";
}

// Launches finish before they return.
inline cudaError_t cudaStreamQuery(cudaStream_t /*stream*/) {
  return cudaSuccess;
}

inline cudaError_t cudaStreamSynchronize(cudaStream_t /*stream*/) {
  return cudaSuccess;
}

inline cudaError_t cudaHostAlloc(void** memory, std::size_t bytes, int /*flags*/) {
  *memory = std::malloc(bytes);
  return cudaSuccess;
}

inline cudaError_t cudaMemsetAsync(void* memory, int byte, std::size_t bytes,
                                   cudaStream_t /*stream*/) {
  std::memset(memory, byte, bytes);
  return cudaSuccess;
}
