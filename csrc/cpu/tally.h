// Labels the slices and counts the groups, given a way to look each slice's group up.
#pragma once

#include <algorithm>

#include "cpu/groups.h"

namespace flaggems_cpp::cpu {

// Each task counts for itself, so that no cache line is fought over. Its counters are bytes, which
// stay in cache and are quick to clear and to add up. It lists each one that wraps around.
class TaskCounts {
 public:
  TaskCounts(const Machine& machine, const Ranges& parts, i64 groups)
      : parts_(parts),
        groups_(groups),
        stride_(groups + kLineBytes),
        counters_(machine.buffer<u8>(parts.tasks() * stride_)),
        wrapped_(machine.buffer<u32>(parts.begin(parts.tasks()) / kWrap)),
        wraps_(parts.tasks()) {}

  void clear(i64 task) { std::fill_n(&counters_[task * stride_], groups_, 0); }

  void add(i64 task, const u32* groups, i64 count) {
    u8* const own = &counters_[task * stride_];
    for (i64 i = 0; i < count; ++i) {
      if (const u32 group = groups[i]; ++own[group] == 0) [[unlikely]] {
        list_of(task)[wraps_[task].count++] = group;
      }
    }
  }

  void sum(const Machine& machine, u32* sizes) const {
    constexpr i64 kBatch = 4096;  // Sums that stay in L1.
    Ranges(machine, groups_, 1 + parts_.tasks() / 8).each([&](i64 /*task*/, i64 first, i64 end) {
      vectorized<32>([=, all = counters_.get(), tasks = parts_.tasks(), stride = stride_] {
        for (i64 begin = first; begin < end; begin += kBatch) {
          const i64 count = min(end - begin, kBatch);
          u32* const sums = sizes + begin;
          std::copy_n(all + begin, count, sums);
          for (i64 task = 1; task < tasks; ++task) {
            std::transform(sums, sums + count, all + task * stride + begin, sums, std::plus());
          }
        }
      });
    });
    for (i64 task = 0; task < parts_.tasks(); ++task) {
      std::for_each_n(list_of(task), wraps_[task].count, [&](u32 group) { sizes[group] += kWrap; });
    }
  }

 private:
  static constexpr u32 kWrap = 256;

  struct alignas(kLineBytes) Wraps {
    u32 count = 0;
  };

  u32* list_of(i64 task) const { return wrapped_.get() + parts_.begin(task) / kWrap; }

  const Ranges& parts_;
  i64 groups_;
  i64 stride_;
  Buffer<u8> counters_;
  Buffer<u32> wrapped_;
  std::vector<Wraps> wraps_;
};

// Fills groups.size, and groups.first if `wanted`. look_up(begin, count, u32* out) writes the
// groups of a batch of slices. There are as many tasks as have room in 20 bytes per slice.
template <class LookUp>
void tally(const Machine& machine, u32 slices, const Wanted& wanted, Groups& groups,
           LookUp look_up) {
  constexpr i64 kBatch = 512;
  const i64 count = groups.count;
  const Ranges parts(machine, slices, 3, (wanted.firsts ? 4 : 20) * i64{slices} / count);
  const i64 others = wanted.firsts ? parts.tasks() - 1 : 0;
  groups.size = machine.buffer<u32>(count);
  if (wanted.firsts) {
    groups.first = machine.buffer<u32>(count);
  }
  TaskCounts counts(machine, parts, count);
  const Buffer<u32> firsts = machine.buffer<u32>(others * count);

  parts.each([&](i64 task, i64 begin, i64 end) {
    counts.clear(task);
    u32* first = nullptr;
    if (wanted.firsts) {
      first = task == 0 ? groups.first.get() : &firsts[(task - 1) * count];
      std::fill_n(first, count, kNone);
    }
    u32 batch[kBatch];
    for (; begin < end; begin += kBatch) {
      const i64 taken = min(end - begin, kBatch);
      look_up(begin, taken, batch);
      counts.add(task, batch, taken);
      for (i64 i = 0; first != nullptr && i < taken; ++i) {
        first[batch[i]] = min(first[batch[i]], static_cast<u32>(begin + i));
      }
      if (wanted.label != nullptr) {
        std::copy_n(batch, taken, wanted.label + begin);
      }
    }
  });
  counts.sum(machine, groups.size.get());
  Ranges(machine, others > 0 ? count : 0, others).each([&](i64 /*task*/, i64 begin, i64 end) {
    for (i64 offset = 0; offset < others * count; offset += count) {
      for (i64 group = begin; group < end; ++group) {
        groups.first[group] = min(groups.first[group], firsts[offset + group]);
      }
    }
  });
}

}  // namespace flaggems_cpp::cpu
