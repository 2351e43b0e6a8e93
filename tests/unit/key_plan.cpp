// The key plan: how many bits a column gets, and that keys keep their slices' order.
#include "core/key_plan.h"

#include <array>
#include <random>
#include <vector>

#include "cuda/runtime/check.h"

namespace flaggems_cpp {
namespace {

ColumnRange range_of(const std::vector<u64>& codes) {
  ColumnRange range = ColumnRange::empty();
  for (const u64 code : codes) {
    range.merge({code, code, code ^ codes[0]});
  }
  return range;
}

int bits_for(const std::vector<u64>& codes) {
  return ColumnCode::of(range_of(codes)).bits();
}

void test_bits_of_a_column() {
  FGC_ASSERT(bits_for({7, 7}) == 0);
  FGC_ASSERT(bits_for({1023, 1024}) == 1);
  FGC_ASSERT(bits_for({0, 16, 240}) == 4);
  FGC_ASSERT(bits_for({0, 7, u64{3} << 48}) == 5);
  FGC_ASSERT(bits_for({0, 1, kMaxKey}) == 64);
  FGC_ASSERT(ColumnCode::of({.low = 8, .high = 8, .varying = 16}).bits() == 0);
}

void test_a_guess_covers_more_than_its_sample() {
  const Codec codec{4, Kind::kUnsigned, 0};
  const ColumnRange sample = range_of({5000, 5001, 5002, 5016, 5040, 5100});
  const ColumnCode guess = ColumnCode::of(sample).widened(sample, codec, false);
  FGC_ASSERT(guess.bits() == ColumnCode::of(sample).bits() + 1);
  for (const u64 code : {4950, 5000, 5100, 5150}) {
    FGC_ASSERT(guess.unpack(guess.pack(code)) == code);
  }
}

void test_a_guess_for_a_packed_key_widens_its_lower_field() {
  const ColumnRange sample = range_of({0, 7, 3 << 15, (1 << 15) + 2});
  const ColumnCode guess =
      ColumnCode::of(sample).widened(sample, {4, Kind::kUnsigned, 0}, true).placed(6);
  FGC_ASSERT(guess.lower.bits == 4);
  FGC_ASSERT(guess.unpack(guess.pack(u64{(2 << 15) + 15})) == (2 << 15) + 15);
}

void test_a_guess_starts_at_zero_only_if_the_sample_comes_near_it() {
  const auto guess_for = [](const ColumnRange& sample) {
    return ColumnCode::of(sample).widened(sample, {4, Kind::kUnsigned, 0}, false);
  };
  FGC_ASSERT(guess_for(range_of({3, 100, 154, 255, 450})).bits() == 9);
  const ColumnCode bell = guess_for(range_of({90, 101, 154, 255, 450}));
  FGC_ASSERT(bell.unpack(bell.pack(u64{540})) == 540);
}

void test_keys_order_as_slices_do() {
  constexpr int kColumns = 3;
  std::mt19937_64 random(0);  // NOLINT(bugprone-random-generator-seed)
  int complete = 0;
  constexpr int kTrials = 2000;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::array<std::vector<u64>, kColumns> codes;
    KeyPlan plan{};
    for (int c = 0; c < kColumns; ++c) {
      const u64 base = random();
      const u64 mask = low_mask(static_cast<int>(random() % 20)) << random() % 40 | (random() % 4)
                                                                                        << 58;
      for (int i = 0; i < 12; ++i) {
        codes[c].push_back(trial % 2 == 0 ? base ^ (random() & mask)
                                          : base / 4 + (random() & mask));
      }
      plan.column[c] = ColumnCode::of(range_of(codes[c]));
    }
    const int budget = 20 + static_cast<int>(random() % 45);
    plan.lay_out(kColumns, kColumns, budget);
    complete += plan.complete ? 1 : 0;
    const auto key = [&](int i) {
      u64 packed = 0;
      for (int c = 0; c < plan.columns; ++c) {
        packed |= plan.column[c].pack(codes[c][i]);
      }
      return packed;
    };
    const auto slice = [&](int i) { return std::array{codes[0][i], codes[1][i], codes[2][i]}; };
    for (int a = 0; a < 12; ++a) {
      FGC_ASSERT(plan.bits <= budget && key(a) <= low_mask(plan.bits));
      for (int c = 0; c < plan.exact; ++c) {
        FGC_ASSERT(plan.column[c].unpack(key(a)) == codes[c][a]);
      }
      for (int b = 0; b < 12; ++b) {
        FGC_ASSERT(key(a) >= key(b) || slice(a) < slice(b));
        FGC_ASSERT(!plan.complete || (key(a) == key(b)) == (slice(a) == slice(b)));
      }
    }
  }
  FGC_ASSERT(complete > kTrials / 10 && complete < kTrials * 9 / 10);
}

}  // namespace
}  // namespace flaggems_cpp

int main() {
  flaggems_cpp::test_bits_of_a_column();
  flaggems_cpp::test_a_guess_covers_more_than_its_sample();
  flaggems_cpp::test_a_guess_for_a_packed_key_widens_its_lower_field();
  flaggems_cpp::test_a_guess_starts_at_zero_only_if_the_sample_comes_near_it();
  flaggems_cpp::test_keys_order_as_slices_do();
}
