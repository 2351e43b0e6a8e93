// The slice view: where the slices of a tensor lie in memory, and how to read them.
#pragma once

#include <cstring>

#include "core/codec.h"

namespace flaggems_cpp {

// Slice numbers are 32-bit with one bit to spare for a flag.
inline constexpr i64 kSliceLimit = i64{1} << 31;

inline constexpr int kChunkBytes = 16;

// Sixteen consecutive bytes of a slice, little-endian, zero past the slice's end.
struct alignas(kChunkBytes) Chunk {
  u64 low;
  u64 high;

  FGC_INLINE bool operator==(const Chunk& other) const {
    return ((low ^ other.low) | (high ^ other.high)) == 0;
  }

  template <class Raw>
  FGC_INLINE Raw element(int index) const {
    const int bit = index * 8 * static_cast<int>(sizeof(Raw));
    return static_cast<Raw>((bit < 64 ? low : high) >> (bit % 64));
  }
};

// Reads input memory, which no kernel writes. The device needs `at` aligned to the type's size.
template <class T>
FGC_INLINE T load(const char* at) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, Chunk>) {
    const ulonglong2 pair = __ldg(reinterpret_cast<const ulonglong2*>(at));
    return {pair.x, pair.y};
  } else {
    return __ldg(reinterpret_cast<const T*>(at));
  }
#else
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
#endif
}

// A chunk at any address, from the five aligned words that cover it. The three bytes before it and
// the four after it must be readable.
FGC_INLINE Chunk load_unaligned(const char* at) {
#ifdef __CUDA_ARCH__
  const u32 skew = static_cast<u32>(reinterpret_cast<std::uintptr_t>(at) % 4);
  u32 words[5];
  FGC_UNROLL
  for (int k = 0; k < 5; ++k) {
    words[k] = load<u32>(at - skew + 4 * k);
  }
  const auto word = [&](int k) -> u64 { return __funnelshift_r(words[k], words[k + 1], 8 * skew); };
  return {word(1) << 32 | word(0), word(3) << 32 | word(2)};
#else
  return load<Chunk>(at);
#endif
}

// The largest power of two, up to a chunk, that divides x.
FGC_INLINE int alignment_of(u64 x) {
  return 1 << trailing_zeros(x | kChunkBytes);
}

struct SliceView {
  const char* data;
  const u32* subset;  // If set, slice i of the view is slice subset[i] of the data.
  u32 count;
  i64 length;          // Elements per slice.
  i64 slice_stride;    // Bytes.
  i64 element_stride;  // Bytes.
  Codec codec;
  int grain;  // The widest aligned load that tiles every slice.

  static SliceView of(const void* data, i64 count, i64 length, i64 slice_stride, i64 element_stride,
                      Codec codec) {
    SliceView view{static_cast<const char*>(data),
                   nullptr,
                   static_cast<u32>(count),
                   length,
                   count > 1 ? slice_stride : 0,
                   length > 1 ? element_stride : codec.width,
                   codec,
                   codec.width};
    if (view.dense()) {
      view.grain = alignment_of(reinterpret_cast<std::uintptr_t>(data) | view.slice_stride |
                                view.slice_bytes());
    }
    return view;
  }

  FGC_INLINE SliceView select(const u32* slices, u32 selected) const {
    SliceView view = *this;
    view.subset = slices;
    view.count = selected;
    return view;
  }

  // True when the elements of a slice are adjacent in memory.
  FGC_INLINE bool dense() const { return element_stride == codec.width; }
  // True when all elements adjoin, slice after slice.
  FGC_INLINE bool contiguous() const {
    return subset == nullptr && dense() && slice_stride == slice_bytes();
  }
  // True when neighbouring slices lie closer together than neighbouring elements.
  FGC_INLINE bool column_major() const { return !dense() && slice_stride < element_stride; }
  FGC_INLINE i64 slice_bytes() const { return length * codec.width; }
  FGC_INLINE i64 chunks() const { return (slice_bytes() + kChunkBytes - 1) / kChunkBytes; }

  FGC_INLINE u32 source(u32 i) const { return subset != nullptr ? subset[i] : i; }
  FGC_INLINE const char* slice(u32 i) const { return data + source(i) * slice_stride; }

  template <class Raw>
  FGC_INLINE Word<Raw> code(const char* slice, i64 element) const {
    return codec.encode<Raw>(load<Raw>(slice + element * element_stride));
  }

  FGC_INLINE u64 code_any(const char* slice, i64 element) const {
    return with_width(codec.width,
                      [&](auto zero) -> u64 { return code<decltype(zero)>(slice, element); });
  }

  // Chunk `index` of a slice; the same whatever the strides and the alignment. A Unit is as wide
  // as the grain.
  template <class Unit>
  FGC_INLINE Chunk chunk(const char* slice, i64 index) const {
    if constexpr (std::is_same_v<Unit, Chunk>) {
      return load<Chunk>(slice + index * kChunkBytes);
    } else {
      constexpr int kSize = sizeof(Unit);
#ifdef __CUDA_ARCH__
      if (kSize < 4 && dense() && index > 0 && (index + 1) * kChunkBytes + 4 <= slice_bytes()) {
        return load_unaligned(slice + index * kChunkBytes);
      }
#endif
      const int bytes = static_cast<int>(min<i64>(slice_bytes() - index * kChunkBytes, 16));
      const i64 step = dense() ? kSize : element_stride;
      const char* at = slice + index * (kChunkBytes / kSize) * step;
      Chunk result{0, 0};
      FGC_UNROLL
      for (int byte = 0; byte < kChunkBytes; byte += kSize, at += step) {
        const u64 unit = byte == 0 || byte < bytes ? load<Unit>(at) : 0;
        (byte < 8 ? result.low : result.high) |= unit << (8 * (byte % 8));
      }
      return result;
    }
  }
};

// Calls f with a zero of the type that is `grain` bytes wide.
FGC_ANY_CALLEE
template <class F>
FGC_INLINE auto with_grain(int grain, F f) {
  return grain == kChunkBytes ? f(Chunk{}) : with_width(grain, f);
}

FGC_INLINE Chunk fold(const Folder& folder, Chunk chunk) {
  return {folder.fold(chunk.low), folder.fold(chunk.high)};
}

FGC_INLINE bool has_nan(const Folder& folder, Chunk chunk) {
  return folder.kind() == Kind::kFloat && (folder.nans(chunk.low) | folder.nans(chunk.high)) != 0;
}

FGC_INLINE bool equal(const Folder& folder, Chunk a, Chunk b) {
  return a == b || (folder.folds() && fold(folder, a) == fold(folder, b));
}

// The sorted order itself, with ties in input order, one element at a time.
FGC_INLINE bool slice_precedes(const SliceView& view, u32 a, u32 b) {
  const i64 length = view.element_stride == 0 ? 1 : view.length;
  for (i64 element = 0; element < length && view.slice(a) != view.slice(b); ++element) {
    const u64 own = view.code_any(view.slice(a), element);
    const u64 other = view.code_any(view.slice(b), element);
    if (own != other) {
      return own < other;
    }
  }
  return a < b;
}

}  // namespace flaggems_cpp
