// Shortcuts for slices of one element, of which only Request::by_value() is asked.
#pragma once

#include "cpu/parallel.h"

namespace flaggems_cpp::cpu {

// Elements and the range of their codes.
struct Elements {
  SliceView view;  // Its codec decodes every element but the NaNs.
  u64 low;
  u64 span;  // The highest code less the lowest.
};

Elements survey_elements(const Machine& machine, const SliceView& view);

// Each writes the outputs and returns the number of groups. All NaNs are one of them.

// Has an entry for every code in the range.
u32 unique_by_table(const Machine& machine, const Elements& elements, const Request& request);

// For up to kFewElements, of which the inverse is wanted. It needs neither a plan nor scratch.
inline constexpr u32 kFewElements = 1024;
u32 unique_of_few(const Machine& machine, const Elements& elements, i64* inverse);

// Sorts the codes alone, so it gives no inverse.
u32 unique_by_codes(const Machine& machine, const Elements& elements);

}  // namespace flaggems_cpp::cpu
