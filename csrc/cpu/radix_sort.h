// Sorts records: 64-bit words with a key above a slice number.
#pragma once

#include "cpu/parallel.h"

namespace flaggems_cpp::cpu {

// Records with equal keys must come in ascending order, so that the result ascends as whole words.
// `spare` is scratch of the same size. Uses no memory from the machine.
void sort_records(const Machine& machine, u64* records, u64* spare, i64 count, int index_bits);

}  // namespace flaggems_cpp::cpu
