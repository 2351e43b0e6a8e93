// Keys for slices whose columns each take few values: a number whose digits are their ranks.
#include <algorithm>
#include <mutex>

#include "cpu/level_finder.h"
#include "cpu/survey.h"

namespace flaggems_cpp::cpu {
namespace {

// Slices whose lines stay in L1 while their columns take turns.
constexpr i64 kBatch = 64;

class Dictionary {
 public:
  // A level adds its rank times `weight` to a key.
  Dictionary(const Codec& codec, const Codes& levels, u64 weight)
      : levels_(levels), weight_(weight), finder_([&] {
          std::vector<Entry> entries;
          for (const u64 code : levels) {
            entries.push_back({codec.decode(code), entries.size() * weight});
          }
          return entries;
        }()) {}

  // Adds the digits of some elements to their keys, and calls lacks(code) for those without one.
  template <class Raw, class Lacks>
  void add(const Codec& codec, const char* const* slices, i64 offset, i64 count, u64* keys,
           Lacks lacks) const {
    const auto finder = finder_.handle();
    u64 missed = 0;
#pragma GCC unroll 4
    for (i64 i = 0; i < count; ++i) {
      const Raw raw = load<Raw>(slices[i] + offset);
      const Entry& entry = finder.candidate(raw);
      keys[i] += entry.digit;
      missed |= entry.code ^ raw;
    }
    for (i64 i = 0; missed != 0 && i < count; ++i) {
      const Raw raw = load<Raw>(slices[i] + offset);
      if (const Entry& entry = finder.candidate(raw); entry.code != raw) {
        const u64 code = codec.encode<Raw>(raw);
        const auto level = std::ranges::lower_bound(levels_, code);
        if (level != levels_.end() && *level == code) {
          keys[i] += (level - levels_.begin()) * weight_ - entry.digit;
        } else {
          lacks(code);
        }
      }
    }
  }

 private:
  struct Entry {
    u64 code;
    u64 digit;
  };

  Codes levels_;
  u64 weight_;
  LevelFinder<Entry> finder_;
};

// Writes the keys. Returns false if that has shown further levels, which it adds to `levels` until
// a column has too many.
template <class Raw>
bool look_up_all(const Machine& machine, const SliceView& view,
                 const std::vector<Dictionary>& dictionaries, int bits, std::vector<Codes>& levels,
                 u64* keys) {
  const bool adjoin = view.contiguous();
  std::mutex mutex;
  std::atomic<bool> lacking{false};
  std::atomic<bool> hopeless{false};
  Ranges(machine, view.count, view.length).each([&](i64 /*task*/, i64 first, i64 end) {
    std::vector<Codes> own(view.length);
    vectorized<32>([&, view, keys, end, adjoin] {
      for (i64 begin = first; begin < end && !hopeless; begin += kBatch) {
        const i64 count = min(end - begin, kBatch);
        const char* slices[kBatch];
        u64 sums[kBatch] = {};
        for (i64 i = 0; i < count; ++i) {
          slices[i] = view.slice(begin + i);
        }
        for (i64 c = 0; c < view.length; ++c) {
          if (adjoin) {
            prefetch_row(slices[0] + kBatch * (view.length + c) * sizeof(Raw),
                         kBatch * sizeof(Raw));
          }
          dictionaries[c].add<Raw>(view.codec, slices, c * view.element_stride, count, sums,
                                   [&](u64 code) {
                                     insert_code(own[c], code);
                                     if (std::ssize(own[c]) > tuning.dictionary_levels) {
                                       hopeless = true;
                                     }
                                   });
        }
        for (i64 i = 0; i < count; ++i) {
          keys[begin + i] = sums[i] << (64 - bits);
        }
      }
    });
    const std::scoped_lock lock(mutex);
    for (i64 c = 0; c < view.length; ++c) {
      for (const u64 code : own[c]) {
        insert_code(levels[c], code);
        lacking = true;
      }
    }
  });
  return !lacking;
}

}  // namespace

void insert_code(Codes& codes, u64 code) {
  if (const auto at = std::ranges::lower_bound(codes, code); at == codes.end() || *at != code) {
    codes.insert(at, code);
  }
}

bool rank_keys(const Machine& machine, const SliceView& view, std::vector<Codes> levels, int widest,
               Plan& plan) {
  // The first round finds what the sample has missed.
  for (int round = 0; round < 2; ++round) {
    std::vector<Dictionary> dictionaries;
    u64 keys = 1;
    for (i64 c = view.length - 1; c >= 0; --c) {
      const u64 weight = keys;
      if (std::ssize(levels[c]) > tuning.dictionary_levels ||
          __builtin_mul_overflow(weight, levels[c].size(), &keys)) {
        return false;
      }
      dictionaries.emplace_back(view.codec, levels[c], weight);
    }
    std::ranges::reverse(dictionaries);
    const int bits = max(bit_length(keys - 1), 1);
    if (bits > widest) {
      return false;
    }
    if (with_width(view.codec.width, [&]<class Raw>(Raw /*zero*/) {
          return look_up_all<Raw>(machine, view, dictionaries, bits, levels, plan.keys.get());
        })) {
      static_cast<PlanShape&>(plan) = {.bits = bits, .complete = true};
      plan.nan_free = std::ranges::none_of(
          levels, [&](const Codes& own) { return view.codec.is_nan(own.back()); });
      return true;
    }
  }
  return false;
}

}  // namespace flaggems_cpp::cpu
