// Packs slices into their keys, by a plan.
#pragma once

#include "core/key_plan.h"
#include "cuda/primitives/cache.cuh"

namespace flaggems_cpp::cuda {

// A column's code in the form that takes the fewest instructions: digits of up to 32 bits, each
// added to the key by a multiplication, which has a pipeline of its own.
struct PackColumn {
  struct alignas(16) Digit {
    u32 from;
    u32 mask;
    u64 weight;
  };

  u64 base;
  u64 left_out;  // The element's bits that no digit takes.
  Digit digit[3];
  u32 digits;

  FGC_DEVICE void set(const ColumnCode& code, const Codec& codec) {
    // Flipping an integer's sign bit is an addition, as far as its own bits go.
    base = code.base - codec.flip();
    u64 left = low_mask(8 * codec.width);
    u32 count = 0;
    digit[0] = {};
    const auto add = [&](Field field) {
      left &= ~(low_mask(field.bits) << field.from);
      FGC_NO_UNROLL
      for (u32 done = 0; done < field.bits; done += 32) {
        digit[count++] = {field.from + done, static_cast<u32>(low_mask(field.bits) >> done),
                          u64{1} << (field.to + done)};
      }
    };
    add(code.upper);
    add(code.lower);
    left_out = left;
    digits = count;
  }
};

// A block's copy of the plan, in shared memory.
struct PackPlan {
  PackColumn column[kPlanColumns];
  int columns;
  // If the slices are adjacent single words, and the key is one field of each: its mask. Otherwise
  // 0.
  u64 word_mask;
  int fitted_bits;  // If the keys are fitted instead, how many of their bits count; otherwise -1.
};

// What packing has met on its way.
struct PackFindings {
  bool nan = false;
  bool negative_zero = false;
  bool misfit = false;  // Some slice does not fit the plan.
};

// For a plan with a word_mask, which spares a Packer's loop over columns and digits.
template <class Raw, u32 kRows>
FGC_DEVICE PackFindings pack_words(const SliceView& view, const PackPlan& plan,
                                   const u32 (&row)[kRows], u64 (&key)[kRows]) {
  Raw code[kRows];
  FGC_UNROLL
  for (u32 k = 0; k < kRows; ++k) {
    code[k] = load<Raw>(view.data + row[k] * sizeof(Raw));
  }
  PackFindings found;
  if (view.codec.kind == Kind::kFloat) {
    FGC_UNROLL
    for (Raw& value : code) {
      found.negative_zero |= value == Raw{1} << (8 * sizeof(Raw) - 1);
      value = view.codec.encode<Raw>(value);
      found.nan |= value == static_cast<Raw>(kMaxKey);
    }
  }
  const PackColumn& own = plan.column[0];
  Raw any = 0;
  FGC_UNROLL
  for (u32 k = 0; k < kRows; ++k) {
    const Raw offset = code[k] - static_cast<Raw>(own.base);
    any |= offset;
    key[k] = offset >> own.digit[0].from & static_cast<Raw>(plan.word_mask);
  }
  found.misfit = (any & static_cast<Raw>(own.left_out)) != 0;
  return found;
}

// Builds the keys of kRows slices at once, so that each column's plan is read once for all. Keys
// stay below 2^bits whatever the slices hold.
template <class Raw, u32 kRows>
struct Packer {
  using W = Word<Raw>;

  const SliceView& view;
  const PackPlan& plan;
  int columns;
  const char* slice[kRows];
  u64 key[kRows] = {};
  bool nan = false;
  bool negative_zero = false;
  W left_out = 0;  // Not zero if some slice does not fit the plan.

  FGC_DEVICE void add(int column, W (&element)[kRows]) {
    const PackColumn& own = plan.column[column];
    if (view.codec.kind == Kind::kFloat || (sizeof(Raw) == 1 && view.codec.kind == Kind::kBool)) {
      FGC_UNROLL
      for (W& value : element) {
        negative_zero |= value == W{1} << (8 * sizeof(Raw) - 1);
        value = view.codec.encode<Raw>(value);
        nan |= value == static_cast<Raw>(kMaxKey);
      }
    }
    W any = 0;
    FGC_UNROLL
    for (W& value : element) {
      value -= static_cast<W>(own.base);
      any |= value;
    }
    left_out |= any & static_cast<W>(own.left_out);
    add_digit(own.digit[0], element);
    FGC_NO_UNROLL
    for (u32 d = 1; d < own.digits; ++d) {
      add_digit(own.digit[d], element);
    }
  }

  FGC_DEVICE void add_digit(PackColumn::Digit digit, const W (&element)[kRows]) {
    FGC_UNROLL
    for (u32 k = 0; k < kRows; ++k) {
      key[k] += (static_cast<u32>(element[k] >> digit.from) & digit.mask) * digit.weight;
    }
  }

  // For any layout. Several columns are loaded before the first is used, so that those which share
  // a sector of memory share its journey.
  FGC_DEVICE void add_elements() {
    constexpr int kTogether = sizeof(Raw) == 8 ? 2 : 3;
    FGC_NO_UNROLL
    for (int first = 0; first < columns; first += kTogether) {
      W element[kTogether][kRows] = {};
      FGC_UNROLL
      for (int c = 0; c < kTogether; ++c) {
        if (c == 0 || first + c < columns) {
          FGC_UNROLL
          for (u32 k = 0; k < kRows; ++k) {
            element[c][k] = load<Raw>(slice[k] + (first + c) * view.element_stride);
          }
        }
      }
      FGC_UNROLL
      for (int c = 0; c < kTogether; ++c) {
        if (c == 0 || first + c < columns) {
          add(first + c, element[c]);
        }
      }
    }
  }

  // For slices of aligned chunks, likewise kTogether chunks at a time.
  template <int kTogether>
  FGC_DEVICE void add_chunks() {
    constexpr int kElements = kChunkBytes / sizeof(Raw);
    FGC_NO_UNROLL
    for (int first = 0; first < columns; first += kTogether * kElements) {
      Chunk chunk[kTogether][kRows] = {};
      FGC_UNROLL
      for (int c = 0; c < kTogether; ++c) {
        if (c == 0 || first + c * kElements < columns) {
          FGC_UNROLL
          for (u32 k = 0; k < kRows; ++k) {
            const char* at = slice[k] + first * sizeof(Raw) + c * kChunkBytes;
            chunk[c][k] = kTogether == 1 ? load_once<Chunk>(at) : load<Chunk>(at);
          }
        }
      }
      FGC_UNROLL
      for (int c = 0; c < kTogether; ++c) {
        add_chunk(chunk[c], first + c * kElements);
      }
    }
  }

  FGC_DEVICE void add_chunk(const Chunk (&chunk)[kRows], int first) {
    constexpr int kElements = kChunkBytes / sizeof(Raw);
#ifdef __CUDA_ARCH__
#pragma unroll(kElements <= 4 ? kElements : 1)
#endif
    for (int e = 0; e < kElements; ++e) {
      if (first + e >= columns) {
        break;
      }
      W element[kRows];
      FGC_UNROLL
      for (u32 k = 0; k < kRows; ++k) {
        element[k] = chunk[k].template element<Raw>(e);
      }
      add(first + e, element);
    }
  }
};

}  // namespace flaggems_cpp::cuda
