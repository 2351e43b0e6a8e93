// Comparing, hashing and searching single slices, with vector instructions where they are long.
#pragma once

#include "core/row_hash.h"
#include "cpu/parallel.h"

namespace flaggems_cpp::cpu {

inline constexpr i64 kSame = -1;

// The hashes of slices of one chunk, whose halves lie in two arrays.
void hash_chunks(const Folder& folder, const HashSeed& seed, const u64* low, const u64* high,
                 i64 count, u64* hashes);

// The slices of a view. Two instances with the same codec and length hash alike.
class SliceOps {
 public:
  explicit SliceOps(const SliceView& view)
      : view_(view), folder_(view.codec), chunks_(view.chunks()) {}

  const SliceView& view() const { return view_; }

  bool is_long(i64 from) const { return chunks_ - from > kShortChunks; }

  // Unlike the device, the host loads whole chunks from any address.
  Chunk chunk(const char* slice, i64 index) const {
    return view_.dense() && (index + 1) * kChunkBytes <= view_.slice_bytes()
               ? load<Chunk>(slice + index * kChunkBytes)
               : with_width(min(view_.grain, 8),
                            [&](auto unit) { return view_.chunk<decltype(unit)>(slice, index); });
  }

  // Fetches what a comparison from this chunk on reads first.
  void prefetch(const char* slice, i64 from) const {
    const char* const at = slice + (view_.dense() ? from * kChunkBytes : 0);
    __builtin_prefetch(at);
    if (is_long(from)) {
      __builtin_prefetch(at + kBlockBytes);
      __builtin_prefetch(at + 2 * kBlockBytes);
    }
  }

  // The first chunk from `from` on in which `a` differs from `b` of `other`, or kSame.
  i64 first_difference(const char* a, const SliceOps& other, const char* b, i64 from = 0) const {
    if (is_long(from)) {
      return first_difference_long(a, other, b, from);
    }
    for (; from < chunks_; ++from) {
      if (!equal(folder_, chunk(a, from), other.chunk(b, from))) {
        return from;
      }
    }
    return kSame;
  }

  u64 hash(const char* slice, const HashSeed& seed) const {
    const i64 blocks = chunks_ > kShortChunks ? view_.slice_bytes() / kBlockBytes : 0;
    u64 sum = blocks > 0 ? hash_blocks(slice, blocks, seed) : 0;
    for (i64 c = blocks * kBlockChunks; c < chunks_; ++c) {
      sum += hash_chunk(fold(folder_, chunk(slice, c)), c, seed);
    }
    return finish_hash(sum);
  }

  // True if slices are long and lie across the rows of a matrix, so that reading many of them row
  // by row beats reading each in turn.
  bool crosses_rows() const { return view_.column_major() && chunks_ > kShortChunks; }

  bool holds_nan(const char* slice) const {
    return chunks_ == 1 ? has_nan(folder_, chunk(slice, 0)) : holds_nan_long(slice);
  }

 private:
  // Up to this length, choosing vector code costs more than it saves.
  static constexpr i64 kShortChunks = 4;
  static constexpr i64 kBlockChunks = 4;
  static constexpr i64 kBlockBytes = kBlockChunks * kChunkBytes;

  i64 first_difference_long(const char* a, const SliceOps& other, const char* b, i64 from) const;
  bool holds_nan_long(const char* slice) const;
  u64 hash_blocks(const char* slice, i64 blocks, const HashSeed& seed) const;

  SliceView view_;
  Folder folder_;
  i64 chunks_;
};

}  // namespace flaggems_cpp::cpu
