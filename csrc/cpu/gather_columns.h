// Gathers long slices into the columns of a matrix.
#pragma once

#include "cpu/parallel.h"

namespace flaggems_cpp::cpu {

// Column g of `values`, which has two or more, becomes slice first[g].
void gather_columns(const Machine& machine, const SliceView& view, const u32* first, i64 groups,
                    char* values);

}  // namespace flaggems_cpp::cpu
