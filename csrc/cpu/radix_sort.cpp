// A radix sort that partitions on the top bits that vary, and finishes each part in cache.
#include "cpu/radix_sort.h"

#include <algorithm>
#include <array>

namespace flaggems_cpp::cpu {
namespace {

constexpr i64 kInsertionLimit = 24;
// Counters for this many bits, and a cache line for each, stay in L1 and L2.
constexpr int kDigitBits = 11;
// Two copies of this many records stay in L2.
constexpr i64 kCachedRecords = 1 << 15;

using Counters = std::array<u32, (1 << kDigitBits) + 1>;

struct Span {
  u64 low = kMaxKey;
  u64 high = 0;

  void add(u64 record) {
    low = lesser(low, record);
    high = greater(high, record);
  }
};

Span span_of(const u64* records, i64 count) {
  return vectorized([&] {
    Span span;
    for (i64 i = 0; i < count; ++i) {
      span.add(records[i]);
    }
    return span;
  });
}

// Some bits of a key's offset from the smallest one.
struct Digit {
  u64 base;
  int shift;
  u32 values;

  u32 of(u64 record) const { return static_cast<u32>((record - base) >> shift) & (values - 1); }
};

// The keys in a span: `bits` wide, as offsets from `base`.
struct Keys {
  u64 base;
  int index_bits;
  int bits;

  Keys(const Span& span, int index_bits)
      : base(span.low & ~low_mask(index_bits)),
        index_bits(index_bits),
        bits(bit_length((span.high - base) >> index_bits)) {}

  Digit top(int wanted) const {
    const int taken = bounded(wanted, 1, lesser(bits, kDigitBits));
    return {base, index_bits + bits - taken, 1U << taken};
  }
};

void count_digits(const u64* records, i64 count, const Digit digit, u32* counters) {
  std::fill_n(counters, digit.values, 0);
  for (i64 i = 0; i < count; ++i) {
    ++counters[digit.of(records[i])];
  }
}

void to_starts(u32* counters, u32 values) {
  u32 sum = 0;
  for (u32 value = 0; value < values; ++value) {
    sum += std::exchange(counters[value], sum);
  }
}

void distribute(const u64* from, u64* to, i64 count, const Digit digit, u32* starts) {
  for (i64 i = 0; i < count; ++i) {
    const u64 record = from[i];
    to[starts[digit.of(record)]++] = record;
  }
}

// `from` and `to` may be the same.
void insertion_sort(const u64* from, u64* to, i64 count) {
  for (i64 i = 0; i < count; ++i) {
    const u64 record = from[i];
    i64 at = i;
    for (; at > 0 && to[at - 1] > record; --at) {
      to[at] = to[at - 1];
    }
    to[at] = record;
  }
}

void sort_low_digits_first(u64* records, u64* spare, const u64* result, i64 count, const Keys& keys,
                           int passes) {
  const int width = ceil_div(keys.bits, passes);
  Counters counters;
  for (int pass = 0; pass < passes; ++pass) {
    const Digit digit{keys.base, keys.index_bits + pass * width, 1U << width};
    count_digits(records, count, digit, counters.data());
    to_starts(counters.data(), digit.values);
    distribute(records, spare, count, digit, counters.data());
    std::swap(records, spare);
  }
  if (records != result) {
    std::copy_n(records, count, spare);
  }
}

// Sorts into `result`, which is `records` or `spare`. Each level takes at least four bits.
// NOLINTNEXTLINE(misc-no-recursion)
void sort_serial(u64* records, u64* spare, u64* result, i64 count, int index_bits) {
  const Keys keys(count <= kInsertionLimit ? Span{0, 0} : span_of(records, count), index_bits);
  if (keys.bits == 0) {
    insertion_sort(records, result, count);
    return;
  }
  const int affordable = lesser(bit_length(count), kDigitBits);
  const int passes = ceil_div(keys.bits, affordable);
  if (passes == 1 || (passes <= 3 && count <= kCachedRecords)) {
    sort_low_digits_first(records, spare, result, count, keys, passes);
    return;
  }
  const Digit digit = keys.top(count <= kCachedRecords ? affordable : bit_length(count) - 10);
  Counters ends;
  count_digits(records, count, digit, ends.data());
  to_starts(ends.data(), digit.values);
  distribute(records, spare, count, digit, ends.data());

  // Neighbouring small parts share one insertion sort.
  i64 done = 0;
  for (i64 value = 0, begin = 0; value < digit.values; begin = ends[value++]) {
    if (const i64 size = ends[value] - begin; size > kInsertionLimit) {
      insertion_sort(spare + done, result + done, begin - done);
      sort_serial(spare + begin, records + begin, result + begin, size, index_bits);
      done = ends[value];
    }
  }
  insertion_sort(spare + done, result + done, count - done);
}

// NOLINTNEXTLINE(misc-no-recursion)
void sort_parallel(const Machine& machine, u64* records, u64* spare, u64* result, i64 count,
                   int index_bits) {
  const Ranges parts(machine, count, 2);
  if (parts.tasks() == 1) {
    sort_serial(records, spare, result, count, index_bits);
    return;
  }
  std::vector<Span> spans(parts.tasks());
  parts.each(
      [&](i64 task, i64 begin, i64 end) { spans[task] = span_of(records + begin, end - begin); });
  Span span;
  for (const Span& part : spans) {
    span.add(part.low);
    span.add(part.high);
  }
  const Keys keys(span, index_bits);
  if (keys.bits == 0) {
    if (records != result) {
      parts.each_item([&](i64 i) { result[i] = records[i]; });
    }
    return;
  }

  const Digit digit = keys.top(greater(bit_length(count) - 11, 6));
  std::vector<Counters> counters(parts.tasks());
  parts.each([&](i64 task, i64 begin, i64 end) {
    count_digits(records + begin, end - begin, digit, counters[task].data());
  });
  std::vector<u32> starts(digit.values + 1);
  for (u32 value = 0, sum = 0; value < digit.values; starts[++value] = sum) {
    for (Counters& own : counters) {
      sum += std::exchange(own[value], sum);
    }
  }
  parts.each([&](i64 task, i64 begin, i64 end) {
    distribute(records + begin, spare, end - begin, digit, counters[task].data());
  });

  // A part that would keep one thread busy for too long gets them all.
  const i64 large = count / (2 * parts.tasks());
  machine.for_tasks(digit.values, [&](i64 value) {
    const u32 at = starts[value];
    if (const i64 size = starts[value + 1] - at; size <= large) {
      sort_serial(spare + at, records + at, result + at, size, index_bits);
    }
  });
  for (u32 value = 0; value < digit.values; ++value) {
    const u32 at = starts[value];
    if (const i64 size = starts[value + 1] - at; size > large) {
      sort_parallel(machine, spare + at, records + at, result + at, size, index_bits);
    }
  }
}

}  // namespace

void sort_records(const Machine& machine, u64* records, u64* spare, i64 count, int index_bits) {
  sort_parallel(machine, records, spare, records, count, index_bits);
}

}  // namespace flaggems_cpp::cpu
