// Reads and compares codes in loops that vectorise.
#pragma once

#include "cpu/parallel.h"

namespace flaggems_cpp::cpu {

// A code as a signed integer of the same order, which is what AVX2 can compare.
template <class Raw>
using Ordered = std::make_signed_t<Raw>;

template <class Raw>
FGC_INLINE Ordered<Raw> to_ordered(Word<Raw> code) {
  return static_cast<Ordered<Raw>>(code ^ Word<Raw>{1} << (8 * sizeof(Raw) - 1));
}

template <class Signed>
FGC_INLINE u64 from_ordered(Signed code) {
  return static_cast<std::make_unsigned_t<Signed>>(code) ^ u64 { 1 } << (8 * sizeof code - 1);
}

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
