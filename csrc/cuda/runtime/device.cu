// Prepares each GPU once: loads the kernels, and notes the facts that are slow to ask for.
#include <cuda_runtime.h>

#include <mutex>
#include <stdexcept>
#include <vector>

#include "cuda/runtime/api.h"
#include "cuda/tuning.h"

namespace flaggems_cpp::cuda {
namespace {

std::vector<const void*>& kernels() {
  static std::vector<const void*> all;
  return all;
}

struct Prepared {
  std::once_flag once;
  Device device{};
  std::string obstacle;
};

void prepare(int index, Prepared& prepared) {
  const auto attribute = [index](cudaDeviceAttr which) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, index), "describing the GPU");
    return static_cast<u32>(value);
  };
  Device& device = prepared.device;
  device = {nullptr, attribute(cudaDevAttrMultiProcessorCount),
            attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin), attribute(cudaDevAttrL2CacheSize),
            true};
  for (const void* kernel : kernels()) {
    cudaFuncAttributes attributes{};
    const cudaError_t status = cudaFuncGetAttributes(&attributes, kernel);
    if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction ||
        status == cudaErrorUnsupportedPtxVersion || status == cudaErrorJitCompilationDisabled) {
      static_cast<void>(cudaGetLastError());
      const std::string capability = std::to_string(attribute(cudaDevAttrComputeCapabilityMajor)) +
                                     "." +
                                     std::to_string(attribute(cudaDevAttrComputeCapabilityMinor));
      prepared.obstacle = "this build has no code that runs on compute capability " + capability +
                          " (" + cudaGetErrorString(status) +
                          "); from 7.5 on, rebuild with it in TORCH_CUDA_ARCH_LIST";
      return;
    }
    check(status, "loading a kernel");
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               static_cast<int>(device.shared_bytes - attributes.sharedSizeBytes)),
          "reserving shared memory");
    device.overlaps_launches = device.overlaps_launches && attributes.ptxVersion >= 90;
  }
}

// Never destroyed: a daemon thread may be in a call while the process exits.
const Prepared& prepared(int index) {
  // The runtime is linked in, so it may be newer than torch's, and than the driver.
  static int count = 0;
  static const cudaError_t status = cudaGetDeviceCount(&count);
  static auto* const all = new std::vector<Prepared>(max(count, 1));
  Prepared& own = all->at(status == cudaSuccess ? index : 0);
  std::call_once(own.once, [&] {
    if (status == cudaSuccess) {
      prepare(index, own);
    } else {
      own.obstacle = "this build is for CUDA " + std::to_string(CUDART_VERSION / 1000) +
                     ", which does not start here (" + cudaGetErrorString(status) + ")";
    }
  });
  return own;
}

}  // namespace

const std::string& obstacle(int index) {
  return prepared(index).obstacle;
}

Device describe(int index, Stream stream) {
  Device device = prepared(index).device;
  device.stream = stream;
  device.shared_bytes = static_cast<u32>(min<i64>(device.shared_bytes, tuning.shared_bytes));
  return device;
}

i64* threshold(std::string_view name) {
  return tuning.find(name);
}

void check(cudaError_t status, const char* doing) {
  if (status != cudaSuccess) {
    static_cast<void>(cudaGetLastError());  // Clears an error that is not sticky.
    const std::string message =
        std::string("flaggems_cpp: CUDA error while ") + doing + ": " + cudaGetErrorString(status);
    if (status == cudaErrorMemoryAllocation) {
      throw DriverOutOfMemory(message);
    }
    throw std::runtime_error(message);
  }
}

bool register_kernel(const void* kernel) {
  kernels().push_back(kernel);
  return true;
}

}  // namespace flaggems_cpp::cuda
