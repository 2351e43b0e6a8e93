// A radix sort that partitions on the top bits that vary, until a sorting network can finish.
#include "cpu/radix_sort.h"

#include <algorithm>
#include <array>
#include <bitset>
#include <numeric>

#include "cpu/quicksort.h"
#include "cpu/short_sort.h"

namespace flaggems_cpp::cpu {
namespace {

// Counters for this many bits, and a cache line for each, stay in L1 and L2.
constexpr int kDigitBits = 11;
// Counting waits for the last increment of the same counter, so words are taken this many at a
// time.
constexpr i64 kTogether = 4;

using Counters = std::array<u32, (1 << kDigitBits) + 1>;

// How many low bits some words need to tell them from `first`, given that `most` are enough. That
// is usually the answer, and shows early.
template <class Word>
int varying_bits(const Word* words, i64 count, Word first, int most) {
  return vectorized([=] {
    constexpr i64 kBatch = 256;
    Word varying = 0;
    for (i64 done = 0; done < count && bit_length(varying) < most; done += kBatch) {
      for (i64 i = done, end = min(done + kBatch, count); i < end; ++i) {
        varying |= words[i] ^ first;
      }
    }
    return min(bit_length(varying), most);
  });
}

struct Digit {
  int shift;
  u32 values;

  u32 of(u64 word) const { return static_cast<u32>(word >> shift) & (values - 1); }

  // The top bits of the keys that lie in bits [index_bits, end) of some words.
  template <class Word>
  static Digit top(const Word* words, i64 count, int index_bits, int end) {
    const int length = bit_length(count);
    const int left = end - index_bits;
    const auto take = [=](int bits) {
      const int taken = min(min(bits, left), kDigitBits);
      return Digit{end - taken, 1U << taken};
    };
    if (left <= min(length, kDigitBits)) {
      return take(left);
    }
    // Buckets of 8 to 16 words fill networks well.
    if (length <= kDigitBits + 7) {
      return take(max(length - 4, 3));
    }
    // Another pass follows anyway, and few buckets are quicker to fill. If a sample shows that few
    // of them would be used, as a float's exponent does, it takes all the bits that it can.
    constexpr u32 kSampled = 64;
    const Digit coarse = take(max(length - 13, 8));
    std::bitset<1 << kDigitBits> used;
    for (u32 k = 0; k < kSampled; ++k) {
      used.set(coarse.of(words[sampled_slice(k, count)]));
    }
    return used.count() < kSampled / 2 ? take(kDigitBits) : coarse;
  }
};

// Returns whether one value of the digit is common: at least a quarter of the words have it.
template <class Word>
bool count_digits(const Word* words, i64 count, const Digit digit, u32* counters) {
  return vectorized<32>([=] {
    u32 own[kTogether][(1 << kDigitBits) + kLineBytes / sizeof(u32)];
    unrolled<kTogether>([&](auto k) { std::fill_n(own[k], digit.values, 0); });
    i64 i = 0;
    for (; i + kTogether <= count; i += kTogether) {
      u32 value[kTogether];
      unrolled<kTogether>([&](auto k) { value[k] = digit.of(words[i + k]); });
      unrolled<kTogether>([&](auto k) { ++own[k][value[k]]; });
    }
    for (; i < count; ++i) {
      ++own[0][digit.of(words[i])];
    }
    u32 most = 0;
    for (i64 value = 0; value < digit.values; ++value) {
      u32 sum = 0;
      unrolled<kTogether>([&](auto k) { sum += own[k][value]; });
      counters[value] = sum;
      most = max(most, sum);
    }
    return most >= count / 4;
  });
}

// Moves convert(i, word) of words [begin, end) to where the counter of the word's digit points.
// With a common value, it pays to read several counters before writing any.
template <class Word, class Convert>
void distribute(const Word* words, i64 begin, i64 end, const Digit digit, bool common,
                u32* counters, Word* to, Convert convert) {
  constexpr i64 kLineWords = kLineBytes / sizeof(Word);
  const auto move = [=]<bool kCommon>(std::bool_constant<kCommon>) {
    i64 i = begin;
    for (; i + kTogether <= end; i += kTogether) {
      Word word[kTogether];
      u32 value[kTogether];
      u32 position[kTogether];
      unrolled<kTogether>([&](auto k) {
        word[k] = words[i + k];
        value[k] = digit.of(word[k]);
      });
      unrolled<kTogether>([&]<i64 kOwn>(Constant<kOwn>) {
        position[kOwn] = kCommon ? counters[value[kOwn]] : counters[value[kOwn]]++;
        unrolled<kCommon ? kOwn : 0>([&](auto k) { position[kOwn] += value[k] == value[kOwn]; });
      });
      unrolled<kCommon ? kTogether : 0>([&](auto k) { counters[value[k]] = position[k] + 1; });
      unrolled<kTogether>([&](auto k) {
        to[position[k]] = convert(i + k, word[k]);
        __builtin_prefetch(to + position[k] + kLineWords, 1);
      });
    }
    for (; i < end; ++i) {
      to[counters[digit.of(words[i])]++] = convert(i, words[i]);
    }
  };
  if (common) {
    vectorized<32>([move] { move(std::true_type{}); });
  } else {
    vectorized<32>([move] { move(std::false_type{}); });
  }
}

struct Unchanged {
  template <class Word>
  Word operator()(i64 /*i*/, Word word) const {
    return word;
  }
};

// A stable partition by a digit. Returns where each value of the digit starts, and the end.
template <class Word, class Convert>
std::vector<u32> partition(const Ranges& parts, const Word* words, const Digit digit, Word* to,
                           Convert convert) {
  std::vector<Counters> counters(parts.tasks());
  std::vector<u8> common(parts.tasks());
  parts.each([&](i64 task, i64 begin, i64 end) {
    common[task] = count_digits(words + begin, end - begin, digit, counters[task].data());
  });
  std::vector<u32> starts(digit.values + 1);
  for (u32 value = 0, sum = 0; value < digit.values; starts[++value] = sum) {
    for (Counters& own : counters) {
      sum += std::exchange(own[value], sum);
    }
  }
  parts.each([&](i64 task, i64 begin, i64 end) {
    distribute(words, begin, end, digit, common[task], counters[task].data(), to, convert);
  });
  return starts;
}

// NOLINTBEGIN(misc-no-recursion): each level takes at least three bits.

// Where words lie and where they go. The spare is for a sort in place, and any other overwrites
// its input.
template <class Word>
struct Sort {
  Word* from;
  Word* to;
  Word* spare;
  int index_bits;

  // Where a partition puts the words.
  Word* buckets() const { return from == to ? spare : to; }

  // What is left to do for the buckets from position `at` on.
  Sort rest(i64 at) const { return {buckets() + at, to + at, from + at, index_bits}; }

  // Each part in turn uses the start of the spare, which so stays in cache.
  Sort part(i64 at) const { return {from + at, to + at, spare, index_bits}; }

  void keep_order(i64 count) const {
    if (from != to) {
      std::copy_n(from, count, to);
    }
  }

  // The words agree but for their low `bits`.
  void run(i64 count, int bits) const {
    const int end = count > 1 ? varying_bits(from, count, from[0], bits) : 0;
    if constexpr (kHasQuicksort<Word>) {
      if (index_bits == 0 && end > 0 && vector_bytes() >= 64) {
        keep_order(count);
        quicksort(to, count, to[0] & ~low_mask(end), to[0] | low_mask(end));
        return;
      }
    }
    if (end <= index_bits) {
      keep_order(count);
    } else if (count <= short_sort_limit()) {
      sort_short(
          ShortRun<Word>{from, to, count, count, from[0] & ~low_mask(end), from[0] | low_mask(end)},
          index_bits);
    } else {
      const Digit digit = Digit::top(from, count, index_bits, end);
      Counters starts;
      starts[0] = 0;
      u32* const counters = starts.data() + 1;
      const bool common = count_digits(from, count, digit, counters);
      std::exclusive_scan(counters, counters + digit.values, counters, 0U);
      distribute(from, 0, count, digit, common, counters, buckets(), Unchanged{});
      rest(0).finish(digit, starts.data(), 0, count);
    }
  }

  // Sorts whole buckets that start at position `first` of a partition. Small ones share a network.
  void finish(const Digit digit, const u32* starts, i64 first, i64 count) const {
    if (digit.shift == index_bits) {
      keep_order(count);
      return;
    }
    const i64 limit = short_sort_limit();
    const u64 below = low_mask(digit.shift);
    for (i64 at = 0, end = 0; at < count; at = end) {
      end = count - at > limit ? starts[digit.of(from[at + limit])] - first : count;
      if (end > at) {
        sort_short(ShortRun<Word>{from + at, to + at, end - at, count - at, from[at] & ~below,
                                  from[end - 1] | below},
                   index_bits);
      } else {
        end = starts[digit.of(from[at]) + 1] - first;
        part(at).run(end - at, digit.shift);
      }
    }
  }

  void run(const Machine& machine, i64 count, int bits) const {
    const Ranges parts(machine, count, 2);
    if (parts.tasks() == 1) {
      run(count, bits);
      return;
    }
    std::vector<int> varying(parts.tasks());
    parts.each([&](i64 task, i64 begin, i64 end) {
      varying[task] = varying_bits(from + begin, end - begin, from[0], bits);
    });
    const int end = std::ranges::max(varying);
    if (end <= index_bits) {
      parts.each([&](i64 /*task*/, i64 begin, i64 last) { part(begin).keep_order(last - begin); });
      return;
    }
    const Digit digit = Digit::top(from, count, index_bits, end);
    const std::vector<u32> starts = partition(parts, from, digit, buckets(), Unchanged{});
    share_out(machine, starts, digit.shift, [&](u32 first, u32 last) {
      rest(starts[first]).finish(digit, starts.data(), starts[first], starts[last] - starts[first]);
    });
  }

  // Calls finish(first, last) for ranges of the buckets, a thread each. A bucket that would keep
  // one busy for too long is sorted by them all instead.
  template <class Finish>
  void share_out(const Machine& machine, const std::vector<u32>& starts, int bits,
                 Finish finish) const {
    constexpr i64 kTasksPerThread = 8;
    const i64 threads = Ranges(machine, starts.back(), 2).tasks();
    const i64 large = threads == 1 ? kSliceLimit : starts.back() / (2 * threads);
    const i64 share = starts.back() / (kTasksPerThread * threads);
    std::vector<std::pair<u32, u32>> tasks;
    for (u32 first = 0, last = 0; first + 1 < starts.size(); first = last) {
      const auto within =
          std::upper_bound(&starts[first], &starts.back() + 1, starts[first] + share);
      last = max(static_cast<u32>(within - starts.data()) - 1, first + 1);
      if (const i64 count = starts[last] - starts[first]; count > large) {
        rest(starts[first]).run(machine, count, bits);
      } else if (count > 0) {
        tasks.emplace_back(first, last);
      }
    }
    (threads > 1 ? machine : machine.single_threaded()).for_tasks(std::ssize(tasks), [&](i64 k) {
      finish(tasks[k].first, tasks[k].second);
    });
  }
};

// NOLINTEND(misc-no-recursion)

}  // namespace

template <class Word>
void sort_into(const Machine& machine, Word* from, Word* to, i64 count, int index_bits, int bits) {
  Sort<Word>{from, to, nullptr, index_bits}.run(machine, count, bits);
}

template void sort_into(const Machine&, u32*, u32*, i64, int, int);
template void sort_into(const Machine&, u64*, u64*, i64, int, int);

void sort_in_place(const Machine& machine, u64* records, u64* spare, i64 count, int index_bits) {
  Sort<u64>{records, records, spare, index_bits}.run(machine, count, 64);
}

std::vector<u32> sort_wide_keys(const Machine& machine, u64* keys, u64* records, i64 count,
                                int index_bits, int excess) {
  static_assert(kMostExcessBits <= kDigitBits);
  const int bits = clamp(bit_length(count) - 13, excess, kDigitBits);
  const std::vector<u32> starts =
      partition(Ranges(machine, count, 2), keys, {64 - index_bits + excess - bits, 1U << bits},
                records, [=](i64 slice, u64 key) { return key << index_bits | slice; });
  const Sort<u64> sort{keys, records, nullptr, index_bits};
  const int left = 64 + excess - bits;
  sort.share_out(machine, starts, left, [&](u32 first, u32 last) {
    for (u32 value = first; value < last; ++value) {
      sort.rest(starts[first])
          .part(starts[value] - starts[first])
          .run(starts[value + 1] - starts[value], left);
    }
  });
  std::vector<u32> coarse;
  for (std::size_t i = 0; i < starts.size(); i += 1U << (bits - excess)) {
    coarse.push_back(starts[i]);
  }
  return coarse;
}

}  // namespace flaggems_cpp::cpu
