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
    low = min(low, record);
    high = max(high, record);
  }
};

template <class Word>
Span span_of(const Word* records, i64 count) {
  return vectorized([&] {
    Word low = ~Word{0};
    Word high = 0;
    for (i64 i = 0; i < count; ++i) {
      low = min(low, records[i]);
      high = max(high, records[i]);
    }
    return Span{low, high};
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
    const int taken = clamp(wanted, 1, min(bits, kDigitBits));
    return {base, index_bits + bits - taken, 1U << taken};
  }
};

template <class Word>
void count_digits(const Word* records, i64 count, const Digit digit, u32* counters) {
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

// Calls put(i, word, its position) for words [begin, end).
template <class Word, class Put>
void distribute(const Word* words, i64 begin, i64 end, const Digit digit, u32* starts,
                const Put put) {
  for (i64 i = begin; i < end; ++i) {
    const Word word = words[i];
    put(i, word, starts[digit.of(word)]++);
  }
}

template <class Word>
struct Move {
  Word* to;

  void operator()(i64 /*from*/, Word record, u32 position) const { to[position] = record; }
};

// `from` and `to` may be the same.
template <class Word>
void insertion_sort(const Word* from, Word* to, i64 count) {
  for (i64 i = 0; i < count; ++i) {
    const Word record = from[i];
    i64 at = i;
    for (; at > 0 && to[at - 1] > record; --at) {
      to[at] = to[at - 1];
    }
    to[at] = record;
  }
}

template <class Word>
void sort_low_digits_first(Word* records, Word* spare, const Word* result, i64 count,
                           const Keys& keys, int passes) {
  const int width = ceil_div(keys.bits, passes);
  Counters counters;
  for (int pass = 0; pass < passes; ++pass) {
    const Digit digit{keys.base, keys.index_bits + pass * width, 1U << width};
    count_digits(records, count, digit, counters.data());
    to_starts(counters.data(), digit.values);
    distribute(records, 0, count, digit, counters.data(), Move<Word>{spare});
    std::swap(records, spare);
  }
  if (records != result) {
    std::copy_n(records, count, spare);
  }
}

// Sorts into `result`, which is `records` or `spare`. Each level takes at least four bits.
template <class Word>
// NOLINTNEXTLINE(misc-no-recursion)
void sort_serial(Word* records, Word* spare, Word* result, i64 count, int index_bits) {
  const Keys keys(count <= kInsertionLimit ? Span{0, 0} : span_of(records, count), index_bits);
  if (keys.bits == 0) {
    insertion_sort(records, result, count);
    return;
  }
  const int affordable = min(bit_length(count), kDigitBits);
  const int passes = ceil_div(keys.bits, affordable);
  if (passes == 1 || (passes <= 3 && count <= kCachedRecords)) {
    sort_low_digits_first(records, spare, result, count, keys, passes);
    return;
  }
  const Digit digit = keys.top(count <= kCachedRecords ? affordable : bit_length(count) - 10);
  Counters ends;
  count_digits(records, count, digit, ends.data());
  to_starts(ends.data(), digit.values);
  distribute(records, 0, count, digit, ends.data(), Move<Word>{spare});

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

// Calls put(i, word, its position) for a stable partition of the words by a digit. Returns where
// each value of the digit starts, and the end.
template <class Word, class Put>
std::vector<u32> partition(const Ranges& parts, const Word* words, const Digit digit, Put put) {
  std::vector<Counters> counters(parts.tasks());
  parts.each([&](i64 task, i64 begin, i64 end) {
    count_digits(words + begin, end - begin, digit, counters[task].data());
  });
  std::vector<u32> starts(digit.values + 1);
  for (u32 value = 0, sum = 0; value < digit.values; starts[++value] = sum) {
    for (Counters& own : counters) {
      sum += std::exchange(own[value], sum);
    }
  }
  parts.each([&](i64 task, i64 begin, i64 end) {
    distribute(words, begin, end, digit, counters[task].data(), put);
  });
  return starts;
}

// Enough bits to leave parts that fit a core's cache, and many of them for each thread.
int parallel_digit_bits(i64 count) {
  return max(bit_length(count) - 11, 6);
}

template <class Word>
void sort_parallel(const Machine& machine, Word* records, Word* spare, Word* result, i64 count,
                   int index_bits);

// Sorts each part. One that would keep a thread busy for too long gets them all.
template <class Word>
// NOLINTNEXTLINE(misc-no-recursion)
void sort_parts(const Machine& machine, const std::vector<u32>& starts, Word* records, Word* spare,
                Word* result, int index_bits) {
  const i64 count = static_cast<i64>(starts.size()) - 1;
  const i64 threads = Ranges(machine, starts.back(), 2).tasks();
  const i64 large = starts.back() / (2 * threads);
  (threads > 1 ? machine : machine.single_threaded()).for_tasks(count, [&](i64 part) {
    const u32 at = starts[part];
    if (const i64 size = starts[part + 1] - at; size <= large) {
      sort_serial(records + at, spare + at, result + at, size, index_bits);
    }
  });
  for (i64 part = 0; part < count; ++part) {
    const u32 at = starts[part];
    if (const i64 size = starts[part + 1] - at; size > large) {
      sort_parallel(machine, records + at, spare + at, result + at, size, index_bits);
    }
  }
}

template <class Word>
// NOLINTNEXTLINE(misc-no-recursion)
void sort_parallel(const Machine& machine, Word* records, Word* spare, Word* result, i64 count,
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

  const Digit digit = keys.top(parallel_digit_bits(count));
  sort_parts(machine, partition(parts, records, digit, Move<Word>{spare}), spare, records, result,
             index_bits);
}

}  // namespace

void sort_records(const Machine& machine, u64* records, u64* spare, i64 count, int index_bits) {
  sort_parallel(machine, records, spare, records, count, index_bits);
}

template <class Word>
void sort_words(const Machine& machine, Word* words, Word* spare, i64 count) {
  sort_parallel(machine, words, spare, words, count, 0);
}

template void sort_words(const Machine&, u32*, u32*, i64);
template void sort_words(const Machine&, u64*, u64*, i64);

std::vector<u32> sort_wide_keys(const Machine& machine, u64* keys, u64* records, i64 count,
                                int index_bits, int excess) {
  static_assert(kMostExcessBits <= kDigitBits);
  const int bits = clamp(parallel_digit_bits(count), excess, kDigitBits);
  const std::vector<u32> starts = partition(
      Ranges(machine, count, 2), keys, {0, 64 - index_bits + excess - bits, 1U << bits},
      [=](i64 slice, u64 key, u32 position) { records[position] = key << index_bits | slice; });
  sort_parts(machine, starts, records, keys, records, index_bits);
  std::vector<u32> coarse;
  for (std::size_t i = 0; i < starts.size(); i += 1U << (bits - excess)) {
    coarse.push_back(starts[i]);
  }
  return coarse;
}

}  // namespace flaggems_cpp::cpu
