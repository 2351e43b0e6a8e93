// Transposes a square of elements in vectors of a width that every processor has.
#pragma once

#include <utility>

#include "core/slice_view.h"

namespace flaggems_cpp::cpu {

template <class Raw>
class Square {
 public:
  static constexpr i64 kSide = kChunkBytes / sizeof(Raw);

  // Reads from each of kSide slices at an offset, and writes them as the columns of kSide rows.
  static void transpose(const char* const* slices, i64 offset, char* to, i64 pitch) {
    Vector rows[kSide];
#pragma GCC unroll 16
    for (i64 k = 0; k < kSide; ++k) {
      std::memcpy(&rows[k], slices[k] + offset, kChunkBytes);
    }
    // Each round moves one bit of an element's lane into the number of its vector.
#pragma GCC unroll 4
    for (i64 done = 1; done < kSide; done *= 2) {
      Vector old[kSide];
      std::memcpy(old, rows, sizeof rows);
#pragma GCC unroll 8
      for (i64 k = 0; k < kHalf; ++k) {
        rows[2 * k] = zip<0>(old[k], old[kHalf + k], Lanes());
        rows[2 * k + 1] = zip<kHalf>(old[k], old[kHalf + k], Lanes());
      }
    }
#pragma GCC unroll 16
    for (i64 k = 0; k < kSide; ++k) {
      std::memcpy(to + k * pitch, &rows[k], kChunkBytes);
    }
  }

 private:
  static constexpr i64 kHalf = kSide / 2;
  using Vector [[gnu::vector_size(kChunkBytes)]] = Raw;
  using Lanes = std::make_index_sequence<kSide>;

  // Alternates the lanes of a and b, from lane kFirst on.
  template <i64 kFirst, std::size_t... kLane>
  static Vector zip(Vector a, Vector b, std::index_sequence<kLane...> /*lanes*/) {
    return Vector{(kLane % 2 == 0 ? a : b)[kFirst + kLane / 2]...};
  }
};

}  // namespace flaggems_cpp::cpu
