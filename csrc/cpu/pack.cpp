// Packs keys column by column, so that a column's plan stays in registers and the arithmetic
// vectorises.
#include <algorithm>

#include "cpu/codes.h"
#include "cpu/survey.h"

namespace flaggems_cpp::cpu {
namespace {

// Adds the share of one column, whose elements adjoin.
void pack_column(const Codec& codec, const ColumnCode column, const char* elements, i64 count,
                 u64* keys) {
  with_codec(codec, [&]<class Raw>(Raw /*zero*/, auto encode) {
    vectorized([=] {
      for (i64 i = 0; i < count; ++i) {
        keys[i] |= column.pack(encode(load<Raw>(elements + i * sizeof(Raw))));
      }
    });
  });
}

void copy_column(const SliceView& view, int column, i64 begin, i64 count, char* to) {
  with_width(view.codec.width, [&]<class Raw>(Raw /*zero*/) {
    Raw* const raw = reinterpret_cast<Raw*>(to);
    const char* const at = view.data + column * view.element_stride;
    const i64 stride = view.slice_stride;
    if (const u32* const subset = view.subset) {
      for (i64 i = 0; i < count; ++i) {
        raw[i] = load<Raw>(at + subset[begin + i] * stride);
      }
      return;
    }
#pragma GCC unroll 4
    for (i64 i = 0; i < count; ++i) {
      raw[i] = load<Raw>(at + (begin + i) * stride);
    }
  });
}

// Copies the columns of one chunk of each dense slice, kColumnBatch elements apart.
void split_chunks(const SliceView& view, i64 chunk, i64 begin, i64 count, char* to) {
  with_width(view.codec.width, [&]<class Raw>(Raw /*zero*/) {
    constexpr i64 kSide = kChunkBytes / sizeof(Raw);
    for (i64 i = 0; i < count; i += kSide) {
      const auto chunk_of = [&](i64 k) {
        return view.slice(begin + min(i + k, count - 1)) + chunk * kChunkBytes;
      };
      transpose_chunks<Raw>(chunk_of, to + i * sizeof(Raw), kColumnBatch * sizeof(Raw));
    }
  });
}

}  // namespace

void pack_keys(const SliceView& view, const Plan& plan, i64 begin, i64 count, u64* keys) {
  if (const u64* const fitted = plan.keys.get()) {
    vectorized([=, shift = 64 - plan.bits] {
      std::transform(fitted + begin, fitted + begin + count, keys,
                     [shift](u64 key) { return key >> shift; });
    });
    return;
  }
  const int width = view.codec.width;
  const bool by_column = view.subset == nullptr && view.slice_stride == width;
  const bool by_row = !by_column && view.contiguous() && view.length <= kFewColumns;
  alignas(kLineBytes) char copies[kFewColumns * kColumnBatch * sizeof(u64)];
  if (by_row) {
    split_rows(view.slice(begin), count, static_cast<int>(view.length), width, copies);
  }
  std::fill_n(keys, count, 0);
  const i64 column_bytes = kColumnBatch * width;
  const i64 whole_chunks = view.dense() ? view.slice_bytes() / kChunkBytes : 0;
  i64 copied = -1;
  // Where a column's elements adjoin, after copying them if they do not.
  const auto elements_of = [&](int c) -> const char* {
    if (by_column) {
      return view.slice(begin) + c * view.element_stride;
    }
    if (by_row) {
      return copies + c * column_bytes;
    }
    const i64 chunk = c * width / kChunkBytes;
    if (chunk >= whole_chunks) {
      copy_column(view, c, begin, count, copies);
      return copies;
    }
    if (std::exchange(copied, chunk) != chunk) {
      split_chunks(view, chunk, begin, count, copies);
    }
    return copies + c * width % kChunkBytes * kColumnBatch;
  };
  for (int c = 0; c < plan.columns; ++c) {
    if (by_row) {
      prefetch_row(view.slice(begin) + (view.length + c) * column_bytes, column_bytes);
    }
    if (plan.column[c].bits() != 0) {
      pack_column(view.codec, plan.column[c], elements_of(c), count, keys);
    }
  }
}

}  // namespace flaggems_cpp::cpu
