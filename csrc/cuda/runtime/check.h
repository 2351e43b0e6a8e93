// Assertions for the checked build, which FLAGGEMS_CPP_CHECKED switches on.
#pragma once

#include <cstdio>
#include <cstdlib>

#include "core/portable.h"

// The condition is not evaluated in an ordinary build.
#define FGC_ASSERT(condition)                                     \
  do {                                                            \
    if (::flaggems_cpp::cuda::kChecked && !(condition)) {         \
      ::flaggems_cpp::cuda::fail(__FILE__, __LINE__, #condition); \
    }                                                             \
  } while (false)

namespace flaggems_cpp::cuda {

#ifdef FLAGGEMS_CPP_CHECKED
inline constexpr bool kChecked = true;
#else
inline constexpr bool kChecked = false;
#endif

FGC_INLINE void fail(const char* where, u64 number, const char* what) {
#ifdef __CUDA_ARCH__
  printf("flaggems_cpp: %s:%llu: %s\n", where, number, what);
  __trap();
#else
  std::fprintf(stderr, "flaggems_cpp: %s:%llu: %s\n", where, number, what);
  std::abort();
#endif
}

}  // namespace flaggems_cpp::cuda
