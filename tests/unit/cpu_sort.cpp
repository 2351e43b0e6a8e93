// The CPU's sorting networks, radix sort and quicksort, against std::sort.
#include <algorithm>
#include <random>

#include "cpu/network.h"
#include "cpu/quicksort.h"
#include "cpu/radix_sort.h"
#include "cuda/runtime/check.h"
#include "host.h"

namespace flaggems_cpp::cpu {
namespace {

using Random = std::mt19937_64;

// A network of any width compiles for any processor, so this covers those that it lacks too.
template <int kRows, int kLanes>
void test_network(Random& random) {
  for (const u32 mask : {1U, 15U, kMaxU32}) {
    for (int trial = 0; trial < 20; ++trial) {
      std::vector<u32> keys(kRows * kLanes);
      std::ranges::generate(keys, [&] { return random() & mask; });
      std::vector<u32> sorted(keys.size());
      Network<kRows, kLanes>::sort(keys.data(), sorted.data());
      std::ranges::sort(keys);
      FGC_ASSERT(sorted == keys);
    }
  }
}

// Keys of 64 bits, of which a test takes the top or the bottom ones.
u64 draw_key(Random& random, int pattern, u64 i) {
  const u64 bits = random();
  switch (pattern) {
    case 0:
      return bits;
    case 1:  // Most lie in one bucket, level after level.
      return bits >> random() % 64;
    case 2:  // Clusters far apart, whose members tie as stand-ins.
      return bits & 0xc000'0018'0000'0303;
    case 3:
      return ~i;
    default:
      return i % 97 == 5 ? bits : 7;
  }
}

template <class Word>
void test_sort(Random& random, i64 count, int pattern, bool indexed) {
  Host host;
  const Machine machine{host, kThreeThreads};
  const int index_bits = indexed ? bit_length(count) : 0;
  std::vector<Word> words(count);
  for (i64 i = 0; i < count; ++i) {
    words[i] = static_cast<Word>(draw_key(random, pattern, i) << index_bits | (indexed ? i : 0));
  }
  std::vector<Word> expected = words;
  std::ranges::sort(expected);
  std::vector<Word> input = words;
  std::vector<Word> sorted(count);
  sort_into(machine, input.data(), sorted.data(), count, index_bits);
  FGC_ASSERT(sorted == expected);
  if (count > 0) {
    input.resize(list_distinct(sorted.data(), count - 1, input.data()));
    input.push_back(sorted.back());
    sorted.erase(std::unique(sorted.begin(), sorted.end()), sorted.end());
    FGC_ASSERT(input == sorted);
    input.resize(count);
  }
  if constexpr (std::is_same_v<Word, u64>) {
    sort_in_place(machine, words.data(), input.data(), count, index_bits);
    FGC_ASSERT(words == expected);
  }
}

void test_all() {
  Random random(1);  // NOLINT(*-random-generator-seed)
  test_network<4, 4>(random);
  test_network<8, 8>(random);
  test_network<4, 16>(random);
  test_network<16, 16>(random);
  for (const i64 bytes : kVectorBytes) {
    tuning.vector_bytes = bytes;
    for (const i64 count :
         {0, 1, 6, 7, 16, 17, 63, 64, 65, 128, 129, 256, 257, 383, 384, 400, 1000, 4099, 20'000}) {
      for (int variant = 0; variant < 20; ++variant) {
        tuning.task_work = variant % 4 < 2 ? 1 << 20 : count / 2 + 1;
        test_sort<u32>(random, count, variant / 4, variant % 2 == 0);
        test_sort<u64>(random, count, variant / 4, variant % 2 == 0);
      }
    }
  }
}

}  // namespace
}  // namespace flaggems_cpp::cpu

int main() {
  flaggems_cpp::cpu::test_all();
}
