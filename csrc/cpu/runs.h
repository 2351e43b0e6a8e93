// Turns slices that lie in group order into a grouping.
#pragma once

#include <algorithm>

#include "cpu/groups.h"

namespace flaggems_cpp::cpu {

// slice_at(i) is the slice at position i, starts(i) says whether a group starts at i > 0, and
// key_at(i) is its key; each task has a copy of that, and calls it with rising i. A group's first
// slice must come first.
template <class SliceAt, class Starts, class KeyAt>
Groups group_runs(const Machine& machine, u32 slices, const Wanted& wanted, SliceAt slice_at,
                  Starts starts, KeyAt key_at) {
  const Ranges parts(machine, slices, 3);
  const std::vector<u32> before = parts.scan([&](i64 begin, i64 end) {
    return vectorized([=] {
      u32 count = begin == 0 ? 1 : 0;
      for (i64 i = max<i64>(begin, 1); i < end; ++i) {
        count += starts(i) ? 1 : 0;
      }
      return count;
    });
  });
  Groups groups;
  groups.count = before.back();
  groups.size = machine.buffer<u32>(groups.count);
  groups.first = machine.buffer<u32>(wanted.firsts ? groups.count : 0);
  groups.key = machine.buffer<u64>(wanted.keys ? groups.count : 0);

  // Where each task's first and last group start.
  std::vector<std::pair<u32, u32>> outer(parts.tasks());
  parts.each([&](i64 task, i64 begin, i64 end) {
    outer[task] = vectorized<32>([=, group = before[task], label = wanted.label,
                                  size = groups.size.get(), first = groups.first.get(),
                                  key = groups.key.get(), own_key_at = key_at]() mutable {
      constexpr i64 kBatch = 512;
      u32 earliest = kNone;
      u32 latest = 0;
      for (i64 next = begin; next < end; next += kBatch) {
        // Every position writes the entry of the next group to start, which spares a branch that
        // no processor could predict: the group's true first position writes last.
        u32 start[kBatch + 1];
        u32 found = 0;
        const auto visit = [&](auto labels) {
          for (i64 i = next, last = min(next + kBatch, end); i < last; ++i) {
            start[found] = static_cast<u32>(i);
            found += i == 0 || starts(i) ? 1 : 0;
            if (labels) {
              __builtin_prefetch(label + slice_at(min(i + kPrefetchDistance, end - 1)), 1);
              label[slice_at(i)] = group + found - 1;
            }
          }
        };
        label != nullptr ? visit(std::true_type{}) : visit(std::false_type{});
        if (found == 0) {
          continue;
        }
        if (earliest != kNone) {
          size[group - 1] = start[0] - latest;
        }
        earliest = min(earliest, start[0]);
        latest = start[found - 1];
        std::transform(start + 1, start + found, start, size + group, std::minus());
        for (i64 k = 0; first != nullptr && k < found; ++k) {
          first[group + k] = slice_at(start[k]);
        }
        for (i64 k = 0; key != nullptr && k < found; ++k) {
          key[group + k] = own_key_at(start[k]);
        }
        group += found;
      }
      return std::pair(earliest, latest);
    });
  });
  for (i64 task = parts.tasks() - 1, next = slices; task >= 0; --task) {
    if (before[task + 1] > before[task]) {
      groups.size[before[task + 1] - 1] = next - outer[task].second;
      next = outer[task].first;
    }
  }
  return groups;
}

// The same for groups that are marked by a byte per position, and have no keys.
template <class SliceAt>
Groups group_marked(const Machine& machine, const u8* starts, u32 slices, i64* label,
                    SliceAt slice_at) {
  return group_runs(
      machine, slices, {label, true, false}, slice_at, [=](i64 i) { return starts[i] != 0; },
      [](i64 /*i*/) { return u64{0}; });
}

}  // namespace flaggems_cpp::cpu
