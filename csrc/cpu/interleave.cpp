// Only with a number of columns that the compiler knows do these loops become vector shuffles.
#include "cpu/interleave.h"

#include "cpu/vectors.h"

namespace flaggems_cpp::cpu {
namespace {

template <bool kSplits, i64 kColumns, class Raw>
void move_cells(const char* __restrict from, i64 count, char* __restrict to) {
  for (i64 row = 0; row < count; ++row) {
    unrolled<kColumns>([&](i64 column) {
      const i64 in_rows = row * kColumns + column;
      const i64 in_columns = column * kColumnBatch + row;
      reinterpret_cast<Raw*>(to)[kSplits ? in_columns : in_rows] =
          load<Raw>(from + (kSplits ? in_rows : in_columns) * sizeof(Raw));
    });
  }
}

template <bool kSplits>
void move(const char* from, i64 count, int columns, int width, char* to) {
  with_width(width, [=]<class Raw>(Raw /*zero*/) {
    unrolled<kFewColumns>([=]<i64 kLast>(Constant<kLast>) {
      if (columns == kLast + 1) {
        vectorized([=] { move_cells<kSplits, kLast + 1, Raw>(from, count, to); });
      }
    });
  });
}

}  // namespace

void split_rows(const char* rows, i64 count, int columns, int width, void* to) {
  move<true>(rows, count, columns, width, static_cast<char*>(to));
}

void join_columns(const void* from, i64 count, int columns, int width, char* rows) {
  move<false>(static_cast<const char*>(from), count, columns, width, rows);
}

}  // namespace flaggems_cpp::cpu
