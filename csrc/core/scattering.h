// Indices into a table that may repeat, and adding rows of floats to it by those.
#pragma once

#include "core/members.h"

namespace flaggems_cpp {

// The indices into one dim of a table.
struct IndexVector {
  const void* data;
  i64 stride;
  i64 size;   // Of the dim.
  bool wide;  // They have 64 bits, or else 32.

  FGC_INLINE i64 at(u32 member) const {
    return wide ? static_cast<const i64*>(data)[member * stride]
                : static_cast<const std::int32_t*>(data)[member * stride];
  }
};

struct Subscripts {
  static constexpr int kMostDims = 4;

  enum class Indexing : u8 {
    kFromEitherEnd,  // A negative index counts from the end.
    kModulo,         // Every index is valid.
    kWithPadding,    // No negative one is, and the rows for `padding` are left out.
  };

  IndexVector indices[kMostDims];  // Neighbouring dims, which together number the table's rows.
  int dims;
  u32 count;
  Indexing indexing;
  i64 padding;
  u32 rows;

  // The table's row for a member: `rows` if it is left out, and kNone for an invalid index.
  FGC_INLINE u32 row_of(u32 member) const {
    u32 row = 0;
    FGC_UNROLL
    for (int dim = 0; dim < kMostDims && dim < dims; ++dim) {
      const i64 size = indices[dim].size;
      i64 index = indices[dim].at(member);
      if (indexing == Indexing::kWithPadding) {
        if (index == padding) {
          return rows;
        }
      } else {
        if (indexing == Indexing::kModulo && (index >= size || index < -size)) {
          index %= size;
        }
        index += index < 0 ? size : 0;
      }
      if (static_cast<u64>(index) >= static_cast<u64>(size)) {
        return kNone;
      }
      row = static_cast<u32>(row * size + index);
    }
    return row;
  }

  // Writes a row's indices, `stride` apart.
  FGC_INLINE void write_indices(u32 row, i64* to, i64 stride) const {
    FGC_UNROLL
    for (int dim = kMostDims - 1; dim > 0; --dim) {
      if (dim < dims) {
        to[dim * stride] = row % static_cast<u32>(indices[dim].size);
        row /= static_cast<u32>(indices[dim].size);
      }
    }
    to[0] = row;
  }
};

struct Scattering : Subscripts {
  bool averages;  // Each row is divided by how often its index occurs.
  Features values;
  void* table;  // Contiguous, as (batches, rows, columns).
};

}  // namespace flaggems_cpp
