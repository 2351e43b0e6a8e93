// Moves a batch of short slices between their rows and an array for each column.
#pragma once

#include "core/key_plan.h"

namespace flaggems_cpp::cpu {

// Slices that are taken at once: they, their columns and their keys stay in L1.
inline constexpr i64 kColumnBatch = 128;

// Each takes up to kFewColumns columns of elements that are `width` bytes wide. The rows adjoin,
// and the columns lie kColumnBatch elements apart.
void split_rows(const char* rows, i64 count, int columns, int width, void* to);
void join_columns(const void* from, i64 count, int columns, int width, char* rows);

}  // namespace flaggems_cpp::cpu
