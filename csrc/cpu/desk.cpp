// Sorts codes of up to 64 bits beside their numbers, in scratch that the caller has ready.
#include "cpu/desk.h"

#include <algorithm>

#include "cpu/radix_sort.h"

namespace flaggems_cpp::cpu {
namespace {

// Leaves records whose low bits hold the slices in sorted order.
void sort_codes(const Machine& machine, u32 length, const Desk desk) {
  const int index_bits = bit_length(length);
  const auto [low, dropped] = vectorized([=] {
    u64 lowest = kMaxKey;
    u64 highest = 0;
    for (i64 i = 0; i < length; ++i) {
      lowest = min(lowest, desk.codes[i]);
      highest = max(highest, desk.codes[i]);
    }
    const int excess = max(bit_length(highest - lowest) + index_bits - 64, 0);
    for (i64 i = 0; i < length; ++i) {
      desk.spare[i] = (desk.codes[i] - lowest) >> excess << index_bits | i;
    }
    return std::pair(lowest, excess);
  });
  sort_into(machine, desk.spare, desk.records, length, index_bits);

  // The bits that had no room in a record break the ties of the others.
  const u64 mask = low_mask(index_bits);
  for (u32 begin = 0, end = 0; dropped > 0 && begin < length; begin = end) {
    while (end < length && (desk.records[end] ^ desk.records[begin]) <= mask) {
      ++end;
    }
    if (end - begin > 1) {
      for (u32 at = begin; at < end; ++at) {
        const u64 i = desk.records[at] & mask;
        desk.records[at] = ((desk.codes[i] - low) & low_mask(dropped)) << index_bits | i;
      }
      sort_in_place(machine, desk.records + begin, desk.spare, end - begin, index_bits);
    }
  }
}

}  // namespace

u32 group_codes(const Machine& machine, u32 length, Desk desk, i64* group_of) {
  sort_codes(machine, length, desk);
  u32* const first = desk.first();
  u32* const sizes = desk.sizes(length);
  const SliceOfRecord slice_at(desk.records, length);
  u32 groups = 0;
  u64 previous = ~desk.codes[slice_at(0)];
  for (u32 at = 0; at < length; ++at) {
    const u32 i = slice_at(at);
    const u64 code = desk.codes[i];
    first[groups] = i;
    sizes[groups] = at;
    groups += desk.alone[i] | static_cast<u32>(code != std::exchange(previous, code));
    group_of[i] = groups - 1;
  }
  std::transform(sizes + 1, sizes + groups, sizes, sizes, std::minus());
  sizes[groups - 1] = length - sizes[groups - 1];
  return groups;
}

}  // namespace flaggems_cpp::cpu
