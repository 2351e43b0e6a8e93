// The key of a cascade round: where a slice first differs from its pivot, and what follows.
#pragma once

#include "core/slice_view.h"

namespace flaggems_cpp {

// A key is a position code above the slice's next bits. The code rises with the position of the
// first differing bit for slices below the pivot and falls with it for those above, so keys keep
// lexicographic order and the pivot sits in the middle.
class CascadeKey {
 public:
  static FGC_INLINE int position_bits(const SliceView& view) {
    return bit_length(16 * static_cast<u64>(view.slice_bytes()) + 2);
  }

  // True if a key still has room for the position beside a slice number, and chunks can be numbered
  // in 32 bits. Only slices of 64 GiB or an expanded tensor can be large enough to fail.
  static FGC_INLINE bool fits(const SliceView& view) {
    return position_bits(view) + bit_length(view.count) < 64 && view.chunks() < kNone;
  }

  // Keys take at most `budget` bits, which must exceed position_bits().
  FGC_INLINE CascadeKey(const SliceView& view, int budget)
      : middle_(8 * static_cast<u64>(view.slice_bytes()) + 1),
        next_bits_(budget - position_bits(view)) {}

  // No slice that differs from the pivot has this key, or the one before it.
  FGC_INLINE u64 of_pivot() const { return middle_ << next_bits_; }

  // Those below a key's position code.
  FGC_INLINE int next_bits() const { return next_bits_; }

  // The chunk after one, or zeros.
  template <class Unit>
  static FGC_INLINE Chunk after(const SliceView& view, const char* slice, i64 chunk) {
    return chunk + 1 < view.chunks() ? view.chunk<Unit>(slice, chunk + 1) : Chunk{0, 0};
  }

  // For a slice that first differs from the pivot in `chunk`: from that chunk, its next, and the
  // pivot's. If another thread has since made them agree there, the key is arbitrary but still not
  // the pivot's, so that the cascade ends.
  template <class Raw>
  FGC_INLINE u64 of(const Codec& codec, Chunk own, Chunk next, Chunk other, i64 chunk) const {
    constexpr int kWidth = 8 * sizeof(Raw);
    constexpr int kElements = kChunkBytes / sizeof(Raw);
    const auto code = [&](const Chunk& of, int e) -> u64 {
      return codec.encode<Raw>(of.element<Raw>(e));
    };
    const Folder folder(codec);
    const u64 low = folder.fold(own.low) ^ folder.fold(other.low);
    const u64 high = folder.fold(own.high) ^ folder.fold(other.high);
    if ((low | high) == 0) {
      return 0;
    }
    int e = (low != 0 ? trailing_zeros(low) : 64 + trailing_zeros(high)) / kWidth;
    u64 bits = code(own, e);
    int available = bit_length(bits ^ code(other, e)) - 1;
    const u64 position = static_cast<u64>(chunk * kElements + e + 1) * kWidth - 1 - available;
    u64 key = bits < code(other, e) ? position : 2 * middle_ - position;
    // The key is full before the next chunk ends. Past the slice's end all slices read the same.
    for (int wanted = next_bits_;;) {
      const int taken = min(wanted, available);
      if (taken > 0) {
        key = (key << taken) | ((bits >> (available - taken)) & low_mask(taken));
      }
      wanted -= taken;
      if (wanted == 0) {
        return key;
      }
      ++e;
      bits = code(e < kElements ? own : next, e % kElements);
      available = kWidth;
    }
  }

  // The chunk in which slices with this key left their pivot. They agree on all earlier ones.
  FGC_INLINE i64 chunk_of(u64 key) const {
    const u64 code = key >> next_bits_;
    const u64 position = code <= middle_ ? code : 2 * middle_ - code;
    return static_cast<i64>(position / 8 / kChunkBytes);
  }

 private:
  u64 middle_;  // The pivot's position code.
  int next_bits_;
};

}  // namespace flaggems_cpp
