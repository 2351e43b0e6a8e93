// Shares out a tensor of (batches, rows, columns) among threads, a few columns of a row each.
#pragma once

#include "core/members.h"
#include "core/slice_view.h"
#include "cuda/runtime/stage.cuh"
#include "cuda/tuning.h"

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
  u32 step = 1;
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

// Divides numbers below 2^31 by one that is known at launch, with one multiplication.
class Divisor {
 public:
  explicit Divisor(u32 value)
      : value_(value),
        shift_(bit_length(value - 1)),
        magic_(static_cast<u32>((((u64{1} << shift_) - value) << 32) / value + 1)) {}

  FGC_INLINE u32 value() const { return value_; }
  FGC_DEVICE u32 quotient(u32 n) const { return (__umulhi(n, magic_) + n) >> shift_; }

 private:
  u32 value_;
  int shift_;
  u32 magic_;
};

// Where a pack is. Its batch and its first column count from those of the slab.
struct Place {
  u32 batch;
  u32 row;
  u32 column;
};

// Where a slab lies in a contiguous array of (batches, rows, columns).
class Layout {
 public:
  Layout(const Slab& slab, u32 rows, i64 columns)
      : first_(slab.batch * rows * columns + slab.column),
        batch_stride_(rows * columns),
        row_stride_(columns) {}

  FGC_DEVICE i64 at(const Place& place, u32 row) const {
    return first_ + place.batch * batch_stride_ + row * row_stride_ + place.column;
  }

 private:
  i64 first_;
  i64 batch_stride_;
  i64 row_stride_;
};

// The packs of a slab, one for each thread. Where a thread has little to add up, finding its place
// is most of its work, so a launch has no more packs than 32-bit arithmetic can number.
template <u32 kColumns, bool kApart = false>
struct Packs {
  Slab slab;
  Divisor rows;
  Divisor per_row;
  u32 count;

  // Calls f(the packs of a launch) until they cover a slab that has rows.
  template <class F>
  static void cover(const Slab& whole, u32 rows, F f) {
    const i64 cells = clamp<i64>(tuning.launch_packs / rows, 1, kSliceLimit / kColumns) * kColumns;
    const i64 columns = min(whole.columns, cells);
    whole.each_part(cells / ceil_div<i64>(columns, kColumns) / kColumns, columns,
                    [&](const Slab& slab) {
                      const u32 per_row = ceil_div(static_cast<u32>(slab.columns), kColumns);
                      f(Packs{slab, Divisor(rows), Divisor(per_row),
                              static_cast<u32>(slab.batches) * rows * per_row});
                    });
  }

  u32 blocks() const { return ceil_div(count, kThreads); }

  // Calls f(place), if the thread has a pack.
  template <class F>
  FGC_DEVICE void with_own(Grid grid, F f) const {
    if (const u32 pack = grid.thread(); pack < count) {
      const u32 line = per_row.quotient(pack);
      const u32 batch = rows.quotient(line);
      f(Place{batch, line - batch * rows.value(),
              (pack - line * per_row.value()) * (kApart ? 1 : kColumns)});
    }
  }

  FGC_DEVICE Lanes<kColumns, kApart> lanes_at(const Place& place) const {
    Lanes<kColumns, kApart> lanes{per_row.value(), 1};
    FGC_UNROLL
    for (u32 c = 1; c < kColumns; ++c) {
      lanes.count += place.column + c * lanes.step < static_cast<u32>(slab.columns) ? 1 : 0;
    }
    return lanes;
  }

  // The values, as if they started where the slab does.
  template <class Element>
  Features within(Features values) const {
    values.data = values.at<Element>(slab.batch, 0, slab.column);
    return values;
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
