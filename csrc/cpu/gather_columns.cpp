// A transposition in tiles, which keep the lines that are read and written in cache however few
// columns there are.
#include "cpu/gather_columns.h"

namespace flaggems_cpp::cpu {
namespace {

// Interleaves `rows` elements of kColumns slices. A fixed number of them lets the loop vectorise.
template <class Raw, i64 kColumns>
void interleave(const char* const* slices, i64 offset, i64 step, i64 rows, char* __restrict to) {
  const char* from[kColumns];
  for (i64 column = 0; column < kColumns; ++column) {
    from[column] = slices[column] + offset * step;
  }
  const auto move = [&](auto stride) {
    for (i64 row = 0; row < rows; ++row) {
#pragma GCC unroll 16
      for (i64 column = 0; column < kColumns; ++column) {
        reinterpret_cast<Raw*>(to)[row * kColumns + column] =
            load<Raw>(from[column] + row * stride);
      }
    }
  };
  if (step == sizeof(Raw)) {
    move(std::integral_constant<i64, sizeof(Raw)>{});
  } else {
    move(step);
  }
}

// Likewise for dense slices, straight into rows of any pitch. It leaves the last few rows, and
// returns how many it has written.
template <class Raw, i64 kColumns>
i64 write_squares(const char* const* slices, i64 top, i64 rows, char* to, i64 pitch) {
  constexpr i64 kSide = kChunkBytes / sizeof(Raw);
  i64 row = 0;
  for (; kColumns >= kSide && row + kSide <= rows; row += kSide) {
    for (i64 column = 0; column < kColumns; column += kSide) {
      transpose_chunks<Raw>([&](i64 k) { return slices[column + k] + (top + row) * sizeof(Raw); },
                            to + row * pitch + column * sizeof(Raw), pitch);
    }
  }
  return row;
}

// A task owns bands of rows. The last tile of a band overlaps the one
// before, so that it has kColumns columns too.
template <class Raw, i64 kColumns>
void gather_tiles(const Machine& machine, const SliceView& view, const u32* first, i64 groups,
                  char* values) {
  if constexpr (kColumns > 2) {
    if (groups < kColumns) {
      gather_tiles<Raw, kColumns / 2>(machine, view, first, groups, values);
      return;
    }
  }
  constexpr i64 kWidth = sizeof(Raw);
  constexpr i64 kRows = kColumns * kWidth < kChunkBytes ? 1024 : 256;
  const i64 pitch = groups * kWidth;
  Ranges(machine, ceil_div(view.length, kRows), kRows * pitch / 8).each_item([&](i64 band) {
    vectorized([&, top = band * kRows, step = view.element_stride, pitch] {
      const i64 height = min(kRows, view.length - top);
      for (i64 next = 0; next < groups; next += kColumns) {
        const i64 left = min(next, groups - kColumns);
        const char* slices[kColumns];
        for (i64 column = 0; column < kColumns; ++column) {
          slices[column] = view.data + first[left + column] * view.slice_stride;
        }
        char* to = values + top * pitch + left * kWidth;
        // The processor does not foresee writes that are a row apart.
        for (i64 row = 0; row < height && left + 3 * kColumns <= groups; ++row) {
          __builtin_prefetch(to + row * pitch + 2 * kColumns * kWidth, 1, 2);
        }
        const i64 done =
            step == kWidth ? write_squares<Raw, kColumns>(slices, top, height, to, pitch) : 0;
        const i64 rows = height - done;
        to += done * pitch;
        alignas(kLineBytes) Raw tile[kRows * kColumns];
        interleave<Raw, kColumns>(slices, top + done, step, rows,
                                  groups == kColumns ? to : reinterpret_cast<char*>(tile));
        for (i64 row = 0; groups != kColumns && row < rows; ++row) {
          std::memcpy(to + row * pitch, tile + row * kColumns, kColumns * kWidth);
        }
      }
    });
  });
}

}  // namespace

void gather_columns(const Machine& machine, const SliceView& view, const u32* first, i64 groups,
                    char* values) {
  with_width(view.codec.width, [&](auto zero) {
    gather_tiles<decltype(zero), min<i64>(kLineBytes / sizeof zero, 16)>(machine, view, first,
                                                                         groups, values);
  });
}

}  // namespace flaggems_cpp::cpu
