// Many padded unique problems of the same size, solved in one call.
#pragma once

#include "core/slice_view.h"

namespace flaggems_cpp {

// Orders the slices of a batch.
struct BatchKey {
  u64 code;
  bool alone;  // The slice equals no other, even with the same code.
};

struct Batches {
  // Slices of up to this length are their own keys.
  static constexpr i64 kKeyBytes = sizeof(u64);

  SliceView slices;   // Batch after batch, contiguous.
  const i64* labels;  // For longer slices: their sorted groups among the slices of all batches.
  u32 count;
  u32 length;  // Slices in each batch.
  bool sorted;
  bool equal_nan;
  i64 size;    // Groups in each batch's outputs.
  Chunk fill;  // The padding value, repeated.

  char* values;
  i64* indices;
  i64* inverse;
  i64* counts;
  i64* num_unique;

  // Raw is as wide as the codec's elements.
  template <class Raw>
  FGC_INLINE BatchKey key(u32 slice) const {
    if (labels != nullptr) {
      return {static_cast<u64>(labels[slice]), false};
    }
    constexpr int kBits = 8 * sizeof(Raw);
    const char* at = slices.data + slice * slices.slice_stride;
    u64 code = slices.code<Raw>(at, 0);
    bool top = code == low_mask(kBits);
    if constexpr (kBits < 64) {
      for (i64 element = 1; element < slices.length; ++element) {
        const u64 next = slices.code<Raw>(at, element);
        code = code << kBits | next;
        top = top || next == low_mask(kBits);
      }
    }
    return {code, top && !equal_nan && slices.codec.kind == Kind::kFloat};
  }

  // What the inverse holds for a group.
  FGC_INLINE i64 kept(u32 group) const { return group < size ? i64{group} : -1; }
};

}  // namespace flaggems_cpp
