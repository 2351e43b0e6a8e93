// Lets tests and benchmarks reach the thresholds.
#include "cpu/tuning.h"

#include "cpu/backend.h"

namespace flaggems_cpp::cpu {

i64* threshold(std::string_view name) {
  return tuning.find(name);
}

}  // namespace flaggems_cpp::cpu
