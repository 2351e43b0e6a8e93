// Lets tests and benchmarks reach the back ends' thresholds.
#include "cpu/tuning.h"

#include <stdexcept>

#include "aten/introspection.h"

#ifdef FLAGGEMS_CPP_WITH_CUDA
#include "cuda/tuning.h"
#endif

namespace flaggems_cpp::aten {

i64 exchange_tuning(const std::string& device, const std::string& name, i64 value) {
  i64* setting = device == "cpu" ? cpu::tuning.find(name) : nullptr;
#ifdef FLAGGEMS_CPP_WITH_CUDA
  setting = device == "cuda" ? cuda::tuning.find(name) : setting;
#endif
  if (setting == nullptr) {
    throw std::invalid_argument("the " + device + " back end has no threshold named " + name);
  }
  return std::exchange(*setting, value);
}

}  // namespace flaggems_cpp::aten
