// Marks the elements that occur among others.
#include <algorithm>

#include "cpu/codes.h"
#include "cpu/elements.h"

namespace flaggems_cpp::cpu {
namespace {

// Elements whose codes and marks stay in L1 while every test passes over them.
constexpr i64 kBatch = 256;
// Clearing this many bytes of a table costs less than hashing an element.
constexpr i64 kTableEntriesPerElement = 64;

template <class Raw, class Encode>
void compare_with_all(const Membership& job, i64 begin, i64 end, Encode encode) {
  const SliceView& view = job.elements;
  Raw codes[kBatch];
  Raw equal[kBatch];
  for (; begin < end; begin += kBatch) {
    const i64 count = min(end - begin, kBatch);
    read_codes<Raw>(view, begin, count, encode, codes);
    std::fill_n(equal, count, 0);
    for (u32 t = 0; t < job.tests.count; ++t) {
      const Raw test = static_cast<Raw>(encode(load<Raw>(job.tests.slice(t))));
      for (i64 i = 0, last = view.codec.is_nan(test) ? 0 : count; i < last; ++i) {
        equal[i] |= codes[i] == test ? static_cast<Raw>(kMaxKey) : 0;
      }
    }
    std::transform(equal, equal + count, job.found + begin,
                   [invert = job.invert](Raw mark) { return (mark != 0) != invert; });
  }
}

// For tests without NaN whose codes lie close together. The table's last entry stands for all codes
// outside their range.
void look_up_in_table(const Machine& machine, const Membership& job, const Elements& tests) {
  const u64 outside = tests.span + 1;
  const Buffer<bool> buffer = machine.buffer<bool>(static_cast<i64>(outside) + 1);
  bool* const table = buffer.get();
  std::fill_n(table, outside + 1, job.invert);
  const auto for_offsets = [&](const SliceView& view, i64 begin, i64 end, auto use) {
    with_codec(view.codec, [&](auto zero, auto encode) {
      const auto offset = [encode, low = tests.low, outside](decltype(zero) raw) {
        return min(u64{encode(raw)} - low, outside);
      };
      u32 offsets[kBatch];
      for (; begin < end; begin += kBatch) {
        const i64 count = min(end - begin, kBatch);
        vectorized([&] { read_codes<decltype(zero)>(view, begin, count, offset, offsets); });
        for (i64 i = 0; i < count; ++i) {
          use(begin + i, offsets[i]);
        }
      }
    });
  };
  for_offsets(job.tests, 0, job.tests.count,
              [table, mark = !job.invert](i64 /*i*/, u32 offset) { table[offset] = mark; });
  Ranges(machine, job.elements.count, 1).each([&](i64 /*task*/, i64 begin, i64 end) {
    for_offsets(job.elements, begin, end,
                [table, found = job.found](i64 i, u32 offset) { found[i] = table[offset]; });
  });
}

}  // namespace

void mark_members(Context& context, const Device& device, const Membership& job) {
  const Machine machine{context, device};
  const u32 count = job.elements.count;
  if (job.tests.count <= tuning.few_tests) {
    context.announce(Strategy::kAllPairs);
    Ranges(machine, count, 1 + job.tests.count / 8).each([&](i64 /*task*/, i64 begin, i64 end) {
      with_codec(job.tests.codec, [&](auto zero, auto encode) {
        vectorized([&] { compare_with_all<decltype(zero)>(job, begin, end, encode); });
      });
    });
    return;
  }
  const Elements tests = survey_elements(machine, job.tests);
  const i64 affordable =
      min(kTableEntriesPerElement * (i64{count} + job.tests.count), tuning.table_entries);
  if (!tests.view.codec.is_nan(tests.low + tests.span) &&
      tests.span < static_cast<u64>(affordable)) {
    context.announce(Strategy::kBitmap);
    look_up_in_table(machine, job, tests);
    return;
  }
  const Buffer<i64> positions = machine.buffer<i64>(count);
  index_of(context, device, job.elements, job.tests, false, positions.get());
  Ranges(machine, count, 1).each([&](i64 /*task*/, i64 begin, i64 end) {
    std::transform(positions.get() + begin, positions.get() + end, job.found + begin,
                   [invert = job.invert](i64 position) { return (position >= 0) != invert; });
  });
}

}  // namespace flaggems_cpp::cpu
