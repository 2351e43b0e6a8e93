// Shares out a tensor of (batches, rows, columns) among threads, a few columns of a row each.
#pragma once

#include "core/members.h"
#include "core/slice_view.h"
#include "cuda/runtime/stage.cuh"

namespace flaggems_cpp::cuda {

// Neighbouring columns of a row, which one instruction loads or stores.
template <class T, u32 kColumns>
struct alignas(min<u64>(sizeof(T) * kColumns, kChunkBytes)) Pack {
  T at[kColumns];

  static FGC_DEVICE Pack load(const T* from) { return *reinterpret_cast<const Pack*>(from); }
  FGC_DEVICE void store(T* to) const { *reinterpret_cast<Pack*>(to) = *this; }
};

// The columns of a row that one thread owns: a Pack. In rows that are not aligned for those, they
// lie apart instead, so that neighbouring threads still read neighbouring columns.
template <u32 kColumns, bool kApart>
struct Lanes {
  i64 step = 1;
  u32 count = kColumns;

  // `stride` is that of the array's columns.
  template <class T>
  FGC_DEVICE Pack<T, kColumns> load(const T* first, i64 stride = 1) const {
    if constexpr (kApart) {
      Pack<T, kColumns> own{};
      FGC_UNROLL
      for (u32 c = 0; c < kColumns; ++c) {
        own.at[c] = c == 0 || c < count ? first[c * step * stride] : T{};
      }
      return own;
    } else {
      return Pack<T, kColumns>::load(first);
    }
  }

  template <class T>
  FGC_DEVICE void store(const Pack<T, kColumns>& own, T* first) const {
    if constexpr (kApart) {
      FGC_UNROLL
      for (u32 c = 0; c < kColumns; ++c) {
        if (c == 0 || c < count) {
          first[c * step] = own.at[c];
        }
      }
    } else {
      own.store(first);
    }
  }
};

// The packs of a slab, one for each thread.
template <u32 kColumns, bool kApart = false>
struct Packs {
  Slab slab;
  u32 rows;

  FGC_INLINE u64 per_row() const { return ceil_div<u64>(slab.columns, kColumns); }
  FGC_INLINE u64 count() const { return slab.batches * rows * per_row(); }
  u32 blocks() const { return blocks_for(count(), kThreads, 1 << 22); }

  // Calls f(batch, row, the pack's first column).
  template <class F>
  FGC_DEVICE void each(Grid grid, F f) const {
    FGC_NO_UNROLL
    for (u64 pack = grid.thread(); pack < count(); pack += grid.threads()) {
      const u64 line = per_row() == 1 ? pack : pack / per_row();
      const u64 batch = slab.batches == 1 ? 0 : line / rows;
      f(slab.batch + batch, static_cast<u32>(line - batch * rows),
        slab.column + (pack - line * per_row()) * (kApart ? 1 : kColumns));
    }
  }

  FGC_DEVICE Lanes<kColumns, kApart> lanes_from(u64 column) const {
    Lanes<kColumns, kApart> lanes{static_cast<i64>(per_row()), 1};
    FGC_UNROLL
    for (u32 c = 1; c < kColumns; ++c) {
      lanes.count += static_cast<i64>(column) + c * lanes.step < slab.column + slab.columns ? 1 : 0;
    }
    return lanes;
  }
};

template <u32 kColumns>
using Columns = std::integral_constant<u32, kColumns>;

inline u64 address_of(const void* data) {
  return reinterpret_cast<std::uintptr_t>(data);
}

// Calls f with the Columns in a pack: several if every pack would be aligned, also in the
// contiguous arrays of the same type at `other` and `another`.
template <class Element, class F>
void with_pack(const Features& values, const void* other, const void* another, F f) {
  constexpr u32 kColumns = min<u32>(4, kChunkBytes / sizeof(Element));
  const u64 starts =
      (address_of(values.data) | address_of(other) | address_of(another)) / sizeof(Element);
  if (values.column_stride == 1 &&
      (starts | values.columns | values.row_stride | values.batch_stride) % kColumns == 0) {
    f(Columns<kColumns>{});
  } else {
    f(Columns<1>{});
  }
}

}  // namespace flaggems_cpp::cuda
