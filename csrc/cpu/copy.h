// Copies runs of bytes that are too short to be worth a call of memcpy.
#pragma once

#include <cstring>

#include "core/slice_view.h"

namespace flaggems_cpp::cpu {

// Calls f with a function (to, from) that copies `bytes` bytes, at least kBytes. A short run takes
// two moves of a size that the compiler knows, which may overlap.
template <i64 kBytes = 1, class F>
void with_copy(i64 bytes, F f) {
  if (bytes == kBytes) {
    f([](char* to, const char* from) { std::memcpy(to, from, kBytes); });
  } else if (bytes < 2 * kBytes) {
    f([tail = bytes - kBytes](char* to, const char* from) {
      std::memcpy(to, from, kBytes);
      std::memcpy(to + tail, from + tail, kBytes);
    });
  } else if constexpr (kBytes < 64) {
    with_copy<2 * kBytes>(bytes, f);
  } else {
    f([bytes](char* to, const char* from) { std::memcpy(to, from, bytes); });
  }
}

// Repeats a chunk, which itself repeats one element.
inline void fill_with(const Chunk pattern, char* begin, const char* end) {
  for (; end - begin >= kChunkBytes; begin += kChunkBytes) {
    std::memcpy(begin, &pattern, kChunkBytes);
  }
  if (begin < end) {
    std::memcpy(begin, &pattern, end - begin);
  }
}

}  // namespace flaggems_cpp::cpu
