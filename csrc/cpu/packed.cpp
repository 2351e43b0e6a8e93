// The packed strategy: sorts keys that say all there is to know about their slices.
#include <algorithm>

#include "cpu/radix_sort.h"
#include "cpu/runs.h"
#include "cpu/survey.h"

namespace flaggems_cpp::cpu {
namespace {

// Scratch of a word per slice until the labels are written. Their own memory serves if there is
// any, since fresh pages can cost more than a pass over them.
class Spare {
 public:
  Spare(const Machine& machine, u32 slices, i64* label)
      : own_(machine.buffer<u64>(label == nullptr ? slices : 0)),
        words_(label == nullptr ? own_.get() : reinterpret_cast<u64*>(label)) {}

  u64* get() const { return words_; }

 private:
  Buffer<u64> own_;
  u64* words_;
};

Groups group_wide_keys(const Machine& machine, const SliceView& view, const Plan& plan,
                       const Wanted& wanted) {
  const int bits = bit_length(view.count);
  const Buffer<u64> sorted = machine.buffer<u64>(view.count);
  const std::vector<u32> parts = [&] {
    const Spare keys(machine, view.count, wanted.label);
    write_keys(machine, view, plan, keys.get());
    return sort_wide_keys(machine, keys.get(), sorted.get(), view.count, bits,
                          plan.bits + bits - 64);
  }();
  const u64* records = sorted.get();
  const auto differs = [=](i64 i) { return (records[i] ^ records[i - 1]) >> bits != 0; };
  // The rare starts of groups that only the bits outside the records show.
  std::vector<u32> hidden;
  std::ranges::copy_if(parts, std::back_inserter(hidden),
                       [&](u32 i) { return i > 0 && i < view.count && !differs(i); });
  return group_runs(
      machine, view.count, wanted, SliceOfRecord(records, view.count),
      [=, any = !hidden.empty(), &hidden](i64 i) {
        return any && std::ranges::binary_search(hidden, i) ? true : differs(i);
      },
      [=, ends = parts.data() + 1, part = u64{0}](i64 i) mutable {
        while (ends[part] <= i) {
          ++part;
        }
        return part << (64 - bits) | records[i] >> bits;
      });
}

}  // namespace

Buffer<u64> sort_keys(const Machine& machine, const SliceView& view, const Plan& plan, u64* spare) {
  const int bits = bit_length(view.count);
  Buffer<u64> records = machine.buffer<u64>(view.count);
  write_keys(machine, view, plan, spare,
             [bits](i64 slice, u64 key) { return key << bits | slice; });
  sort_into(machine, spare, records.get(), view.count, bits, plan.bits + bits);
  return records;
}

Groups group_by_keys(const Machine& machine, const SliceView& view, const Plan& plan,
                     const Wanted& wanted) {
  const int bits = bit_length(view.count);
  if (plan.bits + bits > 64) {
    return group_wide_keys(machine, view, plan, wanted);
  }
  const Buffer<u64> sorted =
      sort_keys(machine, view, plan, Spare(machine, view.count, wanted.label).get());
  const u64* records = sorted.get();
  return group_runs(
      machine, view.count, wanted, SliceOfRecord(records, view.count),
      [=](i64 i) { return (records[i] ^ records[i - 1]) >> bits != 0; },
      [=](i64 i) { return records[i] >> bits; });
}

}  // namespace flaggems_cpp::cpu
