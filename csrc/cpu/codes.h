// Reads slices of one element.
#pragma once

#include "cpu/parallel.h"

namespace flaggems_cpp::cpu {

// Writes convert(element) for slices [begin, begin + count) of a view without a subset.
template <class Raw, class Convert, class Out>
FGC_INLINE void read_codes(const SliceView& view, i64 begin, i64 count, Convert convert,
                           Out* __restrict out) {
  const i64 stride = view.slice_stride;
  const char* const at = view.data + begin * stride;
  if (stride == sizeof(Raw)) {
    for (i64 i = 0; i < count; ++i) {
      out[i] = static_cast<Out>(convert(load<Raw>(at + i * sizeof(Raw))));
    }
  } else {
    for (i64 i = 0; i < count; ++i) {
      out[i] = static_cast<Out>(convert(load<Raw>(at + i * stride)));
    }
  }
}

}  // namespace flaggems_cpp::cpu
