// Makes a grouping from ids by a counting sort, and finds each member's place in one.
#include <algorithm>

#include "cpu/parallel.h"

namespace flaggems_cpp::cpu {

bool group_ids(Context& context, const Device& device, const GroupingIds& job) {
  const Machine machine{context, device};
  const i64 labels = i64{job.groups} + 1;
  // Each task has a counter for each label, and together they have few more than there are slices.
  const Ranges slices(machine, job.count, 4, 2 * i64{job.count} / labels);
  const auto counters = machine.buffer<u32>(slices.tasks() * labels);
  std::atomic<bool> too_large{false};
  slices.each([&](i64 task, i64 begin, i64 end) {
    u32* const own = &counters[task * labels];
    std::fill_n(own, labels, 0);
    with_width(job.ids.codec.width, [&, job]<class Raw>(Raw /*zero*/) {
      bool found = false;
      for (i64 slice = begin; slice < end; ++slice) {
        const auto label = job.label(*job.ids.at<Raw>(0, static_cast<u32>(slice), 0));
        found |= label.too_large;
        job.inverse[slice] = job.inverse_of(label.group);
        ++own[label.group];
      }
      if (found) {
        too_large = true;
      }
    });
  });
  if (job.checked && too_large) {
    return false;
  }
  u32 start = 0;
  for (i64 label = 0; label < labels; ++label) {
    job.offsets[label] = start;
    for (i64 task = 0; task < slices.tasks(); ++task) {
      start += std::exchange(counters[task * labels + label], start);
    }
  }
  Ranges(machine, job.groups, 1).each_item([&](i64 group) { job.numbers[group] = group; });
  slices.each([&, job](i64 task, i64 begin, i64 end) {
    u32* const next = &counters[task * labels];
    const auto label_of = [&](i64 slice) { return min<u64>(job.inverse[slice], job.groups); };
    for (i64 slice = begin; slice < end; ++slice) {
      __builtin_prefetch(next + label_of(min(slice + 2 * kPrefetchDistance, end - 1)));
      __builtin_prefetch(job.order + next[label_of(min(slice + kPrefetchDistance, end - 1))], 1);
      job.order[next[label_of(slice)]++] = slice;
    }
  });
  return true;
}

void place_members(Context& context, const Device& device, const Placing& job) {
  const Machine machine{context, device};
  Ranges(machine, job.members.count, 4).each([job](i64 /*task*/, i64 begin, i64 end) {
    const Members& members = job.members;
    u32 group = members.group_at(begin);
    for (i64 position = begin; position < end; ++position) {
      while (group + 1 < members.groups && members.offsets[group + 1] <= position) {
        ++group;
      }
      job.place(static_cast<u32>(position), {group, group + 1});
    }
  });
}

}  // namespace flaggems_cpp::cpu
