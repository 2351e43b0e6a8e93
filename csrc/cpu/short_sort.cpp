// Wide words go through the network as 32-bit stand-ins: their leading bits above their position.
#include "cpu/short_sort.h"

#include <algorithm>
#include <span>

#include "cpu/network.h"

namespace flaggems_cpp::cpu {
namespace {

// Up to this many words, a network costs more than mispredicted branches do.
constexpr i64 kInsertionLimit = 6;

template <class Word>
void insertion_sort(const ShortRun<Word>& run) {
  for (i64 i = 0; i < run.count; ++i) {
    const Word word = run.from[i];
    i64 at = i;
    for (; at > 0 && run.to[at - 1] > word; --at) {
      run.to[at] = run.to[at - 1];
    }
    run.to[at] = word;
  }
}

// Calls f with the smallest network that holds `count` keys.
template <int kRows, class F>
auto with_network(i64 count, F f) {
  if constexpr (kRows < kMostNetworkRows) {
    if (count * kMostNetworkRows > kRows * short_sort_limit()) {
      return with_network<2 * kRows>(count, f);
    }
  }
  return vectorized([&](auto bytes) { return f(Network<kRows, bytes / sizeof(u32)>{}); });
}

constexpr int kFewestRows = 4;

template <class Net>
FGC_INLINE void sort_directly(const ShortRun<u32> run) {
  u32 padded[Net::kKeys];
  const bool fits = run.room >= Net::kKeys;
  if (!fits) {
    std::fill_n(padded, Net::kKeys, kMaxU32);
    std::copy_n(run.from, run.count, padded);
  }
  Net::sort(fits ? run.from : padded, fits ? run.to : padded);
  if (!fits) {
    std::copy_n(padded, run.count, run.to);
  }
}

// Returns the low bits of the words that it has disregarded, or 0 if they are in order.
template <class Net>
FGC_INLINE int sort_by_stand_ins(const ShortRun<u64> run, int index_bits) {
  constexpr int kPositionBits = std::countr_zero(u32{Net::kKeys});
  const u64 base = run.low & ~low_mask(index_bits);
  const int dropped = max(bit_length(run.high - base) + kPositionBits - 32, index_bits);
  u64 words[Net::kKeys];
  u32 keys[Net::kKeys];
  const auto copy = [&](u32 count) {
    for (u32 i = 0; i < count; ++i) {
      words[i] = run.from[i];
      keys[i] = static_cast<u32>((words[i] - base) >> dropped);
    }
  };
  if (run.room >= Net::kKeys) {
    copy(Net::kKeys);
  } else {
    std::fill_n(keys, Net::kKeys, 0);
    copy(run.count);
  }
  for (int i = 0; i < Net::kKeys; ++i) {
    keys[i] = (keys[i] | (i < static_cast<int>(run.count) ? 0 : kMaxU32)) << kPositionBits | i;
  }
  Net::sort(keys, keys);
  const auto gather = [&](i64 count) {
#pragma GCC unroll 16
    for (i64 i = 0; i < count; ++i) {
      run.to[i] = words[keys[i] % Net::kKeys];
    }
  };
  if (run.room >= Net::kKeys) {
    gather(Net::kKeys);
  } else {
    gather(run.count);
  }
  u64 falls = 0;
  for (i64 i = 1; dropped > index_bits && i < run.count; ++i) {
    falls |= run.to[i] < run.to[i - 1] ? 1 : 0;
  }
  return falls != 0 ? dropped : 0;
}

}  // namespace

void sort_short(const ShortRun<u32>& run, int /*index_bits*/) {
  if (run.count <= kInsertionLimit) {
    insertion_sort(run);
    return;
  }
  with_network<kFewestRows>(run.count, [&]<class Net>(Net /*net*/) { sort_directly<Net>(run); });
}

// NOLINTNEXTLINE(misc-no-recursion): each level takes at least 24 bits.
void sort_short(const ShortRun<u64>& run, int index_bits) {
  if (run.count <= kInsertionLimit) {
    insertion_sort(run);
    return;
  }
  const int dropped = with_network<kFewestRows>(
      run.count, [&]<class Net>(Net /*net*/) { return sort_by_stand_ins<Net>(run, index_bits); });
  // The words whose stand-ins tied are sorted again.
  const u64 base = run.low & ~low_mask(index_bits);
  const auto stand_in = [&](i64 i) { return (run.to[i] - base) >> dropped; };
  for (i64 begin = 0, end = 0; dropped != 0 && begin < run.count; begin = end) {
    while (end < run.count && stand_in(end) == stand_in(begin)) {
      ++end;
    }
    if (u64* const tie = run.to + begin; end - begin > 1) {
      const auto [low, high] = std::ranges::minmax(std::span(tie, end - begin));
      sort_short({tie, tie, end - begin, end - begin, low, high}, index_bits);
    }
  }
}

}  // namespace flaggems_cpp::cpu
