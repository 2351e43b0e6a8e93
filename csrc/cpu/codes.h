// Reads and compares codes in loops that vectorise.
#pragma once

#include "cpu/parallel.h"

namespace flaggems_cpp::cpu {

// Calls f with a zero of the element's width, and a function that encodes one.
template <class F>
FGC_INLINE void with_codec(const Codec& codec, F f) {
  with_width(codec.width, [&]<class Raw>(Raw zero) {
    const auto call = [&]<Kind kKind>(std::integral_constant<Kind, kKind>) {
      f(zero, [codec](Raw raw) -> Word<Raw> {
        const Word<Raw> code = Codec{sizeof zero, kKind, kMaxKey}.encode<Raw>(raw);
        // A NaN gets its code by a mask, since a choice keeps some loops from being vectorised.
        return kKind == Kind::kFloat ? code | static_cast<Raw>(-Word<Raw>{codec.holds_nan(raw)})
                                     : code;
      });
    };
    if (codec.kind == Kind::kFloat) {
      call(std::integral_constant<Kind, Kind::kFloat>{});
    } else if (codec.kind == Kind::kSigned) {
      call(std::integral_constant<Kind, Kind::kSigned>{});
    } else if (codec.kind == Kind::kUnsigned) {
      call(std::integral_constant<Kind, Kind::kUnsigned>{});
    } else if constexpr (sizeof zero == 1) {
      call(std::integral_constant<Kind, Kind::kBool>{});
    }
  });
}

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
