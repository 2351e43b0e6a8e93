// The packed strategy: sorts keys that say all there is to know about their slices.
#include <algorithm>

#include "cpu/radix_sort.h"
#include "cpu/runs.h"
#include "cpu/survey.h"

namespace flaggems_cpp::cpu {
namespace {

Groups group_wide_keys(const Machine& machine, const SliceView& view, const KeyPlan& plan,
                       const Wanted& wanted) {
  const int bits = bit_length(view.count);
  const Buffer<u64> sorted = machine.buffer<u64>(view.count);
  Buffer<u64> keys = machine.buffer<u64>(view.count);
  for_each_key(machine, view, plan, [out = keys.get()](i64 slice, u64 key) { out[slice] = key; });
  const u64* records = sorted.get();
  const std::vector<u32> parts =
      sort_wide_keys(machine, keys.get(), sorted.get(), view.count, bits, plan.bits + bits - 64);
  keys = {};

  const Buffer<u8> starts = machine.buffer<u8>(view.count + 1);
  Ranges(machine, view.count - 1, 1).each_item([&](i64 i) {
    starts[i + 1] = (records[i] ^ records[i + 1]) >> bits != 0 ? 1 : 0;
  });
  for (const u32 start : parts) {
    starts[start] = 1;
  }
  return group_runs(
      machine, view.count, wanted, SliceOfRecord(records, view.count),
      [marks = starts.get()](i64 i) { return marks[i] != 0; },
      [&](i64 i) {
        const u64 part = std::ranges::upper_bound(parts, i) - parts.begin() - 1;
        return part << (64 - bits) | records[i] >> bits;
      });
}

}  // namespace

Buffer<u64> sort_keys(const Machine& machine, const SliceView& view, const KeyPlan& plan,
                      u64* spare) {
  const int bits = bit_length(view.count);
  Buffer<u64> records = machine.buffer<u64>(view.count);
  for_each_key(machine, view, plan, [out = records.get(), bits](i64 slice, u64 key) {
    out[slice] = key << bits | slice;
  });
  sort_records(machine, records.get(), spare, view.count, bits);
  return records;
}

Groups group_by_sort(const Machine& machine, const SliceView& view, const KeyPlan& plan,
                     const Wanted& wanted) {
  const int bits = bit_length(view.count);
  if (!plan.complete) {
    return group_by_cascade(machine, view, plan, wanted.label);
  }
  if (plan.bits + bits > 64) {
    return group_wide_keys(machine, view, plan, wanted);
  }
  const Buffer<u64> sorted = sort_keys(machine, view, plan, machine.buffer<u64>(view.count).get());
  const u64* records = sorted.get();
  return group_runs(
      machine, view.count, wanted, SliceOfRecord(records, view.count),
      [=](i64 i) { return (records[i] ^ records[i - 1]) >> bits != 0; },
      [=](i64 i) { return records[i] >> bits; });
}

}  // namespace flaggems_cpp::cpu
