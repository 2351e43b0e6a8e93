// The choice of a strategy, on each side of each rule.
#include "core/strategy.h"

#include "cuda/runtime/check.h"

namespace flaggems_cpp {
namespace {

constexpr StrategyRules kRules{.strategy = 0,
                               .bitmap_bits = 24,
                               .bitmap_bits_per_slice = 64,
                               .hash_min_slices = 1000,
                               .hash_min_bytes = 0,
                               .hash_group_size = 4,
                               .hash_slice_bytes = 256,
                               .hash_unsorted_bytes = 64,
                               .hash_table_slots = 1 << 20,
                               .fit_min_slices = 100,
                               .fit_length = 50};
constexpr PlanShape kPrefix{.columns = 2, .exact = 2, .bits = 64};
constexpr SampleCensus kAllDiffer{.drawn = 1000, .distinct = 1000, .once = 1000, .twice = 0};
constexpr SampleCensus kTenGroups{.drawn = 1000, .distinct = 10, .once = 0, .twice = 0};

SliceView rows(i64 count, i64 length, i64 element_stride = 4) {
  return SliceView::of(nullptr, count, length, length * element_stride, element_stride,
                       {4, Kind::kSigned, 0});
}

PlanShape complete(int bits) {
  return {.bits = bits, .complete = true};
}

StrategyRules forcing(Strategy strategy) {
  StrategyRules rules = kRules;
  rules.strategy = static_cast<i64>(strategy);
  return rules;
}

void test_sorting() {
  using enum Strategy;
  FGC_ASSERT(sorting_strategy(kRules, kPrefix, 1000) == kCascade);
  FGC_ASSERT(sorting_strategy(kRules, complete(16), 1000) == kBitmap);
  FGC_ASSERT(sorting_strategy(kRules, complete(17), 1000) == kPacked);
  FGC_ASSERT(sorting_strategy(kRules, complete(24), 1U << 30) == kBitmap);
  FGC_ASSERT(sorting_strategy(kRules, complete(25), 1U << 30) == kPacked);
  FGC_ASSERT(sorting_strategy(forcing(kBitmap), complete(24), 2) == kBitmap);
  FGC_ASSERT(sorting_strategy(forcing(kBitmap), complete(25), 2) == kPacked);
  FGC_ASSERT(sorting_strategy(forcing(kPacked), complete(0), 2) == kPacked);
}

void test_lean() {
  FGC_ASSERT(!needs_lean(kRules, rows(1 << 30, 1000), false));
  FGC_ASSERT(needs_lean(kRules, rows(2, 2), true));
  FGC_ASSERT(needs_lean(forcing(Strategy::kLean), rows(2, 2), false));
  FGC_ASSERT(needs_lean(kRules, rows(1 << 30, 1 << 30), false));
}

void test_shapes_that_may_hash() {
  FGC_ASSERT(may_hash(kRules, rows(1000, 3), true));
  FGC_ASSERT(!may_hash(kRules, rows(999, 3), true));
  FGC_ASSERT(may_hash(kRules, rows(999, 16), false));
  FGC_ASSERT(!may_hash(kRules, rows(999, 17), false));
  FGC_ASSERT(!may_hash(kRules, rows(1000, 2), true));
  FGC_ASSERT(may_hash(kRules, rows(1000, 64), true));
  FGC_ASSERT(!may_hash(kRules, rows(1000, 65), true));
  FGC_ASSERT(!may_hash(kRules, rows(1000, 64, 8), true));
  StrategyRules large = kRules;
  large.hash_min_bytes = 24'000;
  FGC_ASSERT(may_hash(large, rows(2000, 3), true));
  FGC_ASSERT(!may_hash(large, rows(1500, 3), true));
  FGC_ASSERT(may_hash(large, rows(1500, 4), true));
  FGC_ASSERT(may_hash(forcing(Strategy::kHash), rows(1, 1), true));
  FGC_ASSERT(!may_hash(forcing(Strategy::kPacked), rows(1000, 3), true));
}

void test_fitting() {
  FGC_ASSERT(may_fit(kRules, rows(100, 50), 100));
  FGC_ASSERT(!may_fit(kRules, rows(100, 50), 99));
  FGC_ASSERT(!may_fit(kRules, rows(100, 51), 100));
  FGC_ASSERT(!may_fit(forcing(Strategy::kCascade), rows(100, 50), 100));
  FGC_ASSERT(spoilt(kPrefix, {.exact = 4}));
  FGC_ASSERT(!spoilt(kPrefix, {.exact = 3}));
  FGC_ASSERT(!spoilt(complete(64), {.exact = 4}));
}

void test_table_sizes() {
  int censuses = 0;
  const auto slots = [&](u32 count, bool sorted, const PlanShape& sketch, SampleCensus census) {
    const u32 chosen = hash_slots(kRules, rows(count, 3), sorted, sketch, [&] {
      ++censuses;
      return census;
    });
    FGC_ASSERT(chosen <= most_hash_slots(kRules, count, sorted));
    return chosen;
  };
  FGC_ASSERT(slots(100'000, true, complete(40), kTenGroups) == 0);
  FGC_ASSERT(slots(100'000, false, kPrefix, kAllDiffer) > 100'000);
  FGC_ASSERT(censuses == 0);
  FGC_ASSERT(slots(100'000, true, kPrefix, kAllDiffer) == 0);
  FGC_ASSERT(slots(1 << 20, false, kPrefix, kAllDiffer) == 0);
  const u32 few = slots(100'000, true, kPrefix, kTenGroups);
  FGC_ASSERT(few >= 20 && few < 1000);
  FGC_ASSERT(censuses == 3);
}

}  // namespace
}  // namespace flaggems_cpp

int main() {
  flaggems_cpp::test_sorting();
  flaggems_cpp::test_lean();
  flaggems_cpp::test_shapes_that_may_hash();
  flaggems_cpp::test_fitting();
  flaggems_cpp::test_table_sizes();
}
