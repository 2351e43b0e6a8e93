// Fitted keys: they order as their slices do, whatever the sample showed.
#include "core/key_model.h"

#include <algorithm>
#include <array>
#include <vector>

#include "cuda/runtime/check.h"

namespace flaggems_cpp {
namespace {

constexpr u64 kFar = u64{1} << 62;

// A model whose sample had each of these codes once.
std::vector<Level> model_of(const std::vector<u64>& codes) {
  const u32 count = static_cast<u32>(codes.size());
  std::vector<Level> levels(count);
  for (u32 k = 0; k < count; ++k) {
    levels[k] = ModelShape::of(1, count).level(codes[k], k, k + 1, k, count);
  }
  return levels;
}

KeyInterval interval_of(const std::vector<u64>& slice, const std::vector<Level>& model) {
  KeyInterval interval;
  for (const u64 code : slice) {
    interval.add(code, model.data(), static_cast<u32>(model.size()));
  }
  return interval;
}

// All slices of three codes, in ascending order.
void test_order(const std::vector<Level>& model) {
  constexpr std::array<u64, 11> kCodes{0,        1,    4,        5,           6,      7,
                                       kFar - 1, kFar, kFar + 1, kMaxKey - 1, kMaxKey};
  std::vector<KeyInterval> intervals;
  for (const u64 a : kCodes) {
    for (const u64 b : kCodes) {
      for (const u64 c : kCodes) {
        intervals.push_back(interval_of({a, b, c}, model));
      }
    }
  }
  for (std::size_t k = 1; k < intervals.size(); ++k) {
    const KeyInterval before = intervals[k - 1];
    const KeyInterval own = intervals[k];
    FGC_ASSERT(before.key() <= own.key());
    FGC_ASSERT(before.key() != own.key() || !(before.has(2) || own.has(2)));
    if (const int bits = max(before.bits(), own.bits()); bits <= 64) {
      FGC_ASSERT(before.key() >> (64 - bits) != own.key() >> (64 - bits));
    }
  }
  FGC_ASSERT(std::ranges::any_of(intervals, [](KeyInterval own) { return own.has(2); }));
  FGC_ASSERT(!std::ranges::all_of(intervals, [](KeyInterval own) { return own.has(2); }));
}

void test_cost() {
  FGC_ASSERT(interval_of(std::vector<u64>(1000, kFar), model_of({kFar})).bits() == 1);
  FGC_ASSERT(interval_of(std::vector<u64>(24, kFar), model_of({5, kFar})).bits() == 25);
}

}  // namespace
}  // namespace flaggems_cpp

int main() {
  using namespace flaggems_cpp;
  test_order(model_of({5}));
  test_order(model_of({5, kFar}));
  test_order(model_of({0, 5, 6, kMaxKey}));
  test_cost();
}
