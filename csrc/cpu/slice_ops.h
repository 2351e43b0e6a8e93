// Comparing, hashing and searching single slices, with vector instructions where they are long.
#pragma once

#include "core/row_hash.h"
#include "cpu/parallel.h"

namespace flaggems_cpp::cpu {

inline constexpr i64 kSame = -1;

// The first of the whole chunks [begin, end) whose bits differ, or `end`.
inline i64 skip_identical(const char* a, const char* b, i64 begin, i64 end) {
  using Words = Vector<u64, 4>;  // One 256-bit register, or two of 128 bits.
  constexpr i64 kStep = 2 * sizeof(Words);
  i64 at = begin * kChunkBytes;
  for (; at + kStep <= end * kChunkBytes; at += kStep) {
    Words own[2];
    Words other[2];
    unrolled<2>([&](i64 k) {
      std::memcpy(own + k, a + at + k * sizeof(Words), sizeof(Words));
      std::memcpy(other + k, b + at + k * sizeof(Words), sizeof(Words));
    });
    const Words differing = (own[0] ^ other[0]) | (own[1] ^ other[1]);
    if ((differing[0] | differing[1] | differing[2] | differing[3]) != 0) {
      // Without a branch, which would be mispredicted.
      u32 chunks = 1U << kStep / kChunkBytes;
      for (i64 c = 0; c < kStep / kChunkBytes; ++c) {
        const i64 offset = at + c * kChunkBytes;
        chunks |= static_cast<u32>(load<Chunk>(a + offset) != load<Chunk>(b + offset)) << c;
      }
      return at / kChunkBytes + trailing_zeros(chunks);
    }
  }
  while (at < end * kChunkBytes && load<Chunk>(a + at) == load<Chunk>(b + at)) {
    at += kChunkBytes;
  }
  return at / kChunkBytes;
}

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

  // The same for dense slices, inline, for a caller that has already chosen its vectors.
  i64 first_difference_dense(const char* a, const SliceOps& other, const char* b, i64 from) const {
    for (; from < chunks_; ++from) {
      from = skip_identical(a, b, from, view_.slice_bytes() / kChunkBytes);
      if (from < chunks_ && !equal(folder_, chunk(a, from), other.chunk(b, from))) {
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
