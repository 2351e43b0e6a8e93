// Groups slices that are few enough for one thread, and short enough to be one code each.
#pragma once

#include "cpu/parallel.h"

namespace flaggems_cpp::cpu {

// One thread's scratch, with an entry for each slice.
struct Desk {
  u64* codes;
  u64* records;
  u64* spare;
  u8* alone;  // Whether a slice equals no other, even with the same code.

  // Once the slices are grouped: each group's first slice, and its size.
  u32* first() const { return reinterpret_cast<u32*>(spare); }
  u32* sizes(u32 length) const { return first() + length; }
};

// Takes the codes and `alone`. Gives each slice its group in sorted order, and counts the groups.
u32 group_codes(const Machine& machine, u32 length, Desk desk, i64* group_of);

}  // namespace flaggems_cpp::cpu
