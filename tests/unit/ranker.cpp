// The stage that ranks a bucket, alone, against std::sort.
#include <algorithm>
#include <random>
#include <vector>

#include "cuda/policy.h"
#include "cuda/sort/bucket_rank.cuh"

namespace flaggems_cpp::cuda {
namespace {

template <class T>
Span<T> span_of(std::vector<T>& array) {
  return {array.data(), array.size()};
}

template <class Policy>
void check_bucket(const std::vector<u64>& keys, int bits) {
  constexpr u32 kSlots = Policy::kCapacity;
  std::vector<u32> low(kSlots);
  std::vector<u32> high(kSlots);
  std::vector<u32> tag(kSlots);
  std::vector<u16> rank(kSlots);
  std::vector<u16> size(kSlots);
  std::vector<u32> table(std::size_t{2} * BucketTable::kWords);
  u32 unraised = 0;
  const Buckets buckets{
      {{span_of(low), span_of(high), span_of(tag)}, {}, {}, span_of(rank), span_of(size)},
      {span_of(table), 2},
      1,
      kSlots,
      bits,
      {&unraised},
      {&unraised}};
  buckets.table.fill(0) = keys.size();
  for (u32 i = 0; i < keys.size(); ++i) {
    low[i] = static_cast<u32>(keys[i]);
    high[i] = static_cast<u32>(keys[i] >> 32);
    tag[i] = i;
  }
  const RankGroups<Policy> stage{buckets,
                                 {.ranks = true, .sizes = true, .keys = true, .firsts = true}};
  emulator::run(1, Policy::kThreads, kReservedSharedBytes + shared_bytes_of(stage),
                [&] { run_stage(stage, nullptr); });

  std::vector<u64> sorted = keys;
  std::ranges::sort(sorted);
  std::vector<u64> distinct = sorted;
  distinct.erase(std::ranges::unique(distinct).begin(), distinct.end());
  FGC_ASSERT(buckets.table.groups(0) == distinct.size());
  std::vector<bool> seen(distinct.size());
  for (u32 i = 0; i < keys.size(); ++i) {
    const u32 group = rank[i];
    FGC_ASSERT(distinct.at(group) == keys[i]);
    FGC_ASSERT((u64{bits > 32 ? high[group] : 0} << 32 | low[group]) == keys[i]);
    FGC_ASSERT(size[group] == std::ranges::equal_range(sorted, keys[i]).size());
    FGC_ASSERT(seen[group] || tag[group] == i);
    seen[group] = true;
  }
}

template <class Policy>
void test_policy() {
  std::mt19937_64 random(0);  // NOLINT(bugprone-random-generator-seed)
  for (const int bits : {0, 1, 13, 32, 33, 64}) {
    for (const u32 count : {0U, 1U, Policy::kThreads + 1, Policy::kCapacity - 1}) {
      for (const u32 copies : {1, 7}) {
        // Keys are spread out, or huddle at both ends of the range.
        std::vector<u64> keys(count);
        for (u32 i = 0; i < count; ++i) {
          const u64 fresh = copies == 1 ? random() : random() % 600 - 300;
          keys[i] = i % copies == 0 ? fresh & low_mask(bits) : keys[random() % i];
        }
        check_bucket<Policy>(keys, bits);
      }
    }
  }
}

}  // namespace
}  // namespace flaggems_cpp::cuda

int main() {                           // NOLINT(bugprone-exception-escape)
  using namespace flaggems_cpp::cuda;  // NOLINT(google-build-using-namespace)
  test_policy<CompactPolicy>();
  test_policy<MediumPolicy>();
  test_policy<LargePolicy>();
}
