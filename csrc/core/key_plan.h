// The key plan: which bits of a slice's leading columns make up its 64-bit key.
#pragma once

#include "core/slice_view.h"

namespace flaggems_cpp {

// A column that varies takes a bit at least, so more columns than this rarely fit a key.
inline constexpr int kPlanColumns = 64;

// Slices of up to this many columns are surveyed outright. For longer ones, a plan sketched from a
// sample of kSketchSlices first shows how many columns can matter.
inline constexpr int kFewColumns = 8;
inline constexpr u32 kSketchSlices = 64;

// What a survey learns about the codes in one column.
struct ColumnRange {
  u64 low;
  u64 high;
  u64 varying;  // The bits in which some code differs from the first slice's.

  static FGC_INLINE ColumnRange empty() { return {kMaxKey, 0, 0}; }

  FGC_INLINE void merge(const ColumnRange& other) {
    low = min(low, other.low);
    high = max(high, other.high);
    varying |= other.varying;
  }
};

// A run of bits that moves from a column's code into the key.
struct alignas(4) Field {
  u8 from;
  u8 bits;
  u8 to;

  template <class W>
  FGC_INLINE u64 pack(W value) const {
    return u64{static_cast<W>((value >> from) & static_cast<W>(low_mask(bits)))} << to;
  }
  FGC_INLINE u64 unpack(u64 key) const { return ((key >> to) & low_mask(bits)) << from; }
};

// A column's share of the key: at most two fields of (code - base).
struct alignas(16) ColumnCode {
  u64 base;
  Field upper;
  Field lower;

  FGC_INLINE int bits() const { return upper.bits + lower.bits; }

  template <class W>
  FGC_INLINE u64 pack(W code) const {
    const W offset = code - static_cast<W>(base);
    return lower.bits == 0 ? upper.pack(offset) : upper.pack(offset) | lower.pack(offset);
  }
  FGC_INLINE u64 unpack(u64 key) const { return base + upper.unpack(key) + lower.unpack(key); }

  // Moves the fields to the top of the key's lowest `left` bits, and cuts off what does not fit.
  FGC_INLINE ColumnCode placed(int left) const {
    const auto place = [&left](Field field) {
      const int taken = clamp<int>(left, 0, field.bits);
      left -= taken;
      return taken == 0 ? Field{}
                        : Field{static_cast<u8>(field.from + field.bits - taken),
                                static_cast<u8>(taken), static_cast<u8>(left)};
    };
    return {base, place(upper), place(lower)};
  }

  // All the bits of a code, which needs no survey.
  static FGC_INLINE ColumnCode whole(int width) {
    return {0, {0, static_cast<u8>(8 * width), 0}, {}};
  }

  // The shorter of two forms: the offset in the range less its constant low bits, or the varying
  // bits less the longest constant run between them.
  static FGC_INLINE ColumnCode of(const ColumnRange& range) {
    if (range.varying == 0) {
      return {range.low, {}, {}};
    }
    // A range can contradict itself if another thread wrote the input during the survey.
    const auto field = [](int from, int end) {
      return Field{static_cast<u8>(from), static_cast<u8>(max(end - from, 0)), 0};
    };
    const int start = trailing_zeros(range.varying);
    const int end = bit_length(range.varying);
    const ColumnCode offset{range.low, field(start, bit_length(range.high - range.low)), {}};

    // Each step shortens every constant run by its top bit, so the longest one goes last.
    int gap = 0;
    u64 gap_start = 0;
    for (u64 runs = ~range.varying & low_mask(end) & ~low_mask(start); runs != 0;
         runs &= runs >> 1) {
      gap_start = runs;
      ++gap;
    }
    if (gap == 0 || end - start - gap >= offset.bits()) {
      return offset;
    }
    const int split = trailing_zeros(gap_start);
    const u64 kept =
        (low_mask(end) & ~low_mask(split + gap)) | (low_mask(split) & ~low_mask(start));
    return {range.low & ~kept, field(split + gap, end), field(start, split)};
  }

  // Given the code for a sample of integers, one that is likely to hold the whole column. A range
  // that starts near zero is taken to start there. Any other gets one more bit, which covers the
  // tails of a normal distribution. So does the field below a gap in a slice's only column, which
  // is likely to be a key that was packed by hand.
  FGC_INLINE ColumnCode widened(const ColumnRange& sample, const Codec& codec,
                                bool only_column) const {
    if (upper.bits == 0 || (lower.bits != 0 && !only_column)) {
      return *this;
    }
    if (lower.bits != 0) {
      return {base & ~(u64{1} << (lower.from + lower.bits)),
              upper,
              {lower.from, static_cast<u8>(lower.bits + 1), 0}};
    }
    const u64 span = sample.high - sample.low;
    const u64 zero = codec.flip();
    const u64 constant = sample.low & low_mask(upper.from);
    if (sample.low >= zero && sample.low - zero - constant <= span / 8 + 1 &&
        bit_length(sample.high - zero) == upper.from + upper.bits) {
      return {zero + constant, upper, {}};
    }
    const u64 top = low_mask(8 * codec.width);
    const int end = min(bit_length(span) + 1, 8 * codec.width);
    const u64 margin = min((low_mask(end) - span) / 2, sample.low);
    const u64 start = min(sample.low - margin, top - low_mask(end)) & ~low_mask(upper.from);
    return {start + constant, {upper.from, static_cast<u8>(end - upper.from), 0}, {}};
  }
};

// What a plan achieves, without the codes of its columns. Keys order as their slices do. Equal keys
// mean equal slices only if the plan is complete.
struct PlanShape {
  int columns;    // Leading columns that hold all of the key's bits.
  int exact;      // Leading columns on which slices with equal keys agree.
  int bits;       // Keys are below 2^bits.
  bool complete;  // Every column is exact.
  bool guessed;   // It comes from a sample, and holds only if every slice turns out to fit it.

  // Lays the first `planned` of `length` columns side by side, and cuts the key off at `budget`
  // bits. Calls at(column, the bits of the columns before it) for each.
  FGC_ANY_CALLEE
  template <class BitsOf, class At>
  static FGC_INLINE PlanShape of(int planned, i64 length, int budget, BitsOf bits_of, At at) {
    PlanShape shape{};
    int total = 0;
    for (int column = 0; column < planned; ++column) {
      const int bits = bits_of(column);
      at(column, total);
      shape.columns = bits > 0 && total < budget ? column + 1 : shape.columns;
      total += bits;
      shape.exact += total <= budget ? 1 : 0;
    }
    shape.bits = min(total, budget);
    shape.complete = shape.exact == length;
    return shape;
  }

  // Of a plan sketched from a few slices: the columns that a survey of them all has to cover.
  FGC_INLINE int reach() const { return max(columns, exact); }

  // Likewise: a key holds hardly more columns packed than raw, so a survey is not worth its pass.
  FGC_INLINE bool gains_little(const SliceView& view) const {
    return !complete && (reach() - 1) * view.codec.width <= 8;
  }

  // True if decoding the values from their keys is possible, and faster than copying them.
  FGC_INLINE bool decodes(const SliceView& view) const {
    return complete && view.codec.decodable() && view.length <= kFewColumns;
  }
};

struct KeyPlan : PlanShape {
  ColumnCode column[kPlanColumns];

  // Plans the first `planned` columns from their codes, which must be in place.
  FGC_INLINE void lay_out(int planned, i64 length, int budget) {
    int before[kPlanColumns];
    static_cast<PlanShape&>(*this) = PlanShape::of(
        planned, length, budget, [&](int c) { return column[c].bits(); },
        [&](int c, int earlier) { before[c] = earlier; });
    for (int c = 0; c < planned; ++c) {
      column[c] = column[c].placed(bits - before[c]);
    }
  }
};

// The columns whose raw bits fill a key.
FGC_INLINE int prefix_columns(const SliceView& view) {
  return static_cast<int>(min<i64>(view.length, 8 / view.codec.width));
}

}  // namespace flaggems_cpp
