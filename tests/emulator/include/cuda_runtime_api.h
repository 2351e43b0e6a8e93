// The part of the CUDA runtime's host interface that the back end uses, on host memory.
#pragma once

#include <cstdint>
#include <cstdlib>

enum cudaError_t : std::uint8_t {
  cudaSuccess,
  cudaErrorUnknown,
  cudaErrorMemoryAllocation,
  cudaErrorNoKernelImageForDevice,
  cudaErrorInvalidDeviceFunction,
  cudaErrorUnsupportedPtxVersion,
  cudaErrorJitCompilationDisabled,
};
using cudaStream_t = struct CUstream_st*;
inline constexpr int CUDART_VERSION = 0;

enum cudaStreamCaptureStatus : std::uint8_t { cudaStreamCaptureStatusNone };

inline cudaError_t cudaStreamIsCapturing(cudaStream_t /*stream*/, cudaStreamCaptureStatus* status) {
  *status = cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

// No stream is ever being captured, so there are no graphs.
using cudaGraph_t = struct CUgraph_st*;
using cudaUserObject_t = struct CUuserObject_st*;
inline constexpr int cudaUserObjectNoDestructorSync = 1;
inline constexpr int cudaGraphUserObjectMove = 1;

inline cudaError_t cudaStreamGetCaptureInfo(auto... /*arguments*/) {
  return cudaErrorUnknown;
}
inline cudaError_t cudaUserObjectCreate(auto... /*arguments*/) {
  return cudaErrorUnknown;
}
inline cudaError_t cudaGraphRetainUserObject(auto... /*arguments*/) {
  return cudaErrorUnknown;
}

// Each has the value that the emulated GPU gives for it.
using cudaDeviceAttr = int;
inline constexpr int cudaDevAttrMultiProcessorCount = 2;
inline constexpr int cudaDevAttrMaxSharedMemoryPerBlockOptin = 227 << 10;
inline constexpr int cudaDevAttrL2CacheSize = 4 << 20;
inline constexpr int cudaDevAttrComputeCapabilityMajor = 8;
inline constexpr int cudaDevAttrComputeCapabilityMinor = 0;

inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int /*device*/) {
  *value = which;
  return cudaSuccess;
}

inline cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

inline constexpr int cudaHostAllocPortable = 1;
inline constexpr int cudaHostAllocMapped = 2;

inline cudaError_t cudaGetLastError() {
  return cudaSuccess;
}

inline const char* cudaGetErrorString(cudaError_t /*error*/) {
  return "the emulated kernel sent no report";
}

// Launches finish before they return.
inline cudaError_t cudaStreamSynchronize(cudaStream_t /*stream*/) {
  return cudaSuccess;
}

inline cudaError_t cudaHostAlloc(void** memory, std::size_t bytes, int /*flags*/) {
  *memory = std::malloc(bytes);
  return cudaSuccess;
}
