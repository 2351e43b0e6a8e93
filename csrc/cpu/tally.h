// Labels the slices and counts the groups, given a way to look each slice's group up.
#pragma once

#include <algorithm>

#include "cpu/groups.h"

namespace flaggems_cpp::cpu {

// Fills groups.size, and groups.first if `wanted`. look_up(begin, count, u32* out) writes the
// groups of a batch of slices. Each task counts for itself, so that no cache line is fought over;
// there are as many as fit in 20 bytes per slice.
template <class LookUp>
void tally(const Machine& machine, u32 slices, const Wanted& wanted, Groups& groups,
           LookUp look_up) {
  constexpr i64 kBatch = 512;
  const i64 count = groups.count;
  const Ranges parts(machine, slices, 3, 1 + (wanted.firsts ? 2 : 5) * i64{slices} / count);
  const i64 others = parts.tasks() - 1;
  groups.size = machine.buffer<u32>(count);
  if (wanted.firsts) {
    groups.first = machine.buffer<u32>(count);
  }
  const Buffer<u32> sizes = machine.buffer<u32>(others * count);
  const Buffer<u32> firsts = machine.buffer<u32>(wanted.firsts ? others * count : 0);

  parts.each([&](i64 task, i64 begin, i64 end) {
    u32* const size = task == 0 ? groups.size.get() : &sizes[(task - 1) * count];
    u32* first = nullptr;
    std::fill_n(size, count, 0);
    if (wanted.firsts) {
      first = task == 0 ? groups.first.get() : &firsts[(task - 1) * count];
      std::fill_n(first, count, kNone);
    }
    u32 batch[kBatch];
    for (; begin < end; begin += kBatch) {
      const i64 taken = min(end - begin, kBatch);
      look_up(begin, taken, batch);
      for (i64 i = 0; i < taken; ++i) {
        ++size[batch[i]];
      }
      for (i64 i = 0; first != nullptr && i < taken; ++i) {
        first[batch[i]] = min(first[batch[i]], static_cast<u32>(begin + i));
      }
      if (wanted.label != nullptr) {
        std::copy_n(batch, taken, wanted.label + begin);
      }
    }
  });
  Ranges(machine, others > 0 ? count : 0, others).each([&](i64 /*task*/, i64 begin, i64 end) {
    for (i64 offset = 0; offset < others * count; offset += count) {
      for (i64 group = begin; group < end; ++group) {
        groups.size[group] += sizes[offset + group];
      }
      for (i64 group = begin; wanted.firsts && group < end; ++group) {
        groups.first[group] = min(groups.first[group], firsts[offset + group]);
      }
    }
  });
}

}  // namespace flaggems_cpp::cpu
