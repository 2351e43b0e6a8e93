// Turns slices that lie in group order into a grouping.
#pragma once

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
    u32 count = begin == 0 ? 1 : 0;
    for (i64 i = max<i64>(begin, 1); i < end; ++i) {
      count += starts(i) ? 1 : 0;
    }
    return count;
  });
  Groups groups;
  groups.count = before.back();
  groups.size = machine.buffer<u32>(groups.count + 1);
  groups.first = machine.buffer<u32>(wanted.firsts ? groups.count : 0);
  groups.key = machine.buffer<u64>(wanted.keys ? groups.count : 0);

  // Every position writes the entry of the next group to start, which spares a branch that no
  // processor could predict: the group's true first position writes last.
  u32* const start = groups.size.get();
  parts.each([&, label = wanted.label](i64 task, i64 begin, i64 end) {
    const u32 last = before[task + 1];
    u32 next = before[task];
    for (i64 i = begin; i < end; ++i) {
      if (next < last) {
        start[next] = static_cast<u32>(i);
      }
      next += i == 0 || starts(i) ? 1 : 0;
      if (label != nullptr) {
        __builtin_prefetch(label + slice_at(min(i + kPrefetchDistance, end - 1)), 1);
        label[slice_at(i)] = next - 1;
      }
    }
  });

  // Sizes replace the starts, so each task first notes where its last group ends.
  start[groups.count] = slices;
  std::vector<u32> ends(parts.tasks());
  for (i64 task = 0; task < parts.tasks(); ++task) {
    ends[task] = start[before[task + 1]];
  }
  machine.for_tasks(parts.tasks(),
                    [&, first = groups.first.get(), key = groups.key.get()](i64 task) {
                      KeyAt own_key_at = key_at;
                      const u32 last = before[task + 1];
                      for (u32 group = before[task]; group < last; ++group) {
                        const u32 at = start[group];
                        start[group] = (group + 1 < last ? start[group + 1] : ends[task]) - at;
                        if (first != nullptr) {
                          first[group] = slice_at(at);
                        }
                        if (key != nullptr) {
                          key[group] = own_key_at(at);
                        }
                      }
                    });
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
