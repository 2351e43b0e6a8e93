// The CPU back end against plain loops, on seeded random cases and with each size of vector. It
// needs no PyTorch, so it also runs where only a cross-compiler and an emulator reach.
#include <algorithm>
#include <map>
#include <random>

#include "cpu/tuning.h"
#include "cuda/runtime/check.h"
#include "host.h"

namespace flaggems_cpp::cpu {
namespace {

using Random = std::mt19937_64;

constexpr Codec kCodecs[] = {{1, Kind::kBool, 0},
                             {1, Kind::kUnsigned, 0},
                             {2, Kind::kSigned, 0},
                             {4, Kind::kSigned, 0},
                             {8, Kind::kSigned, 0},
                             {8, Kind::kUnsigned, 0},
                             {2, Kind::kFloat, 0x7c00},
                             {2, Kind::kFloat, 0x7f80},
                             {4, Kind::kFloat, 0x7f80'0000},
                             {8, Kind::kFloat, 0x7ff0'0000'0000'0000}};

template <class T>
T pick(Random& random, std::initializer_list<T> choices) {
  return choices.begin()[random() % choices.size()];
}

// Slices as rows or as columns, some of them copies.
struct Matrix {
  Matrix(Random& random, const Codec& codec, i64 count, i64 length)
      : bytes(count * length * codec.width) {
    const bool rows = random() % 3 != 0;
    view = SliceView::of(bytes.data(), count, length, (rows ? length : 1) * codec.width,
                         (rows ? 1 : count) * codec.width, codec);
    // Without specials, elements are any bits within a mask or one of a few levels.
    const u64 mask = pick<u64>(random, {1, 63, 0xfff, kMaxKey, kMaxKey});
    std::vector<u64> levels(pick<std::size_t>(random, {0, 0, 5, 300}));
    std::ranges::generate(levels, std::ref(random));
    const u64 sign = codec.sign_bit();
    const u64 rarity = pick<u64>(random, {5, 3000, kMaxKey});
    const u64 originals = std::max<u64>(count / pick<i64>(random, {1, 2, 20}), 1);
    for (i64 i = 0; i < count; ++i) {
      const u32 original = random() % originals;
      for (i64 e = 0; e < length; ++e) {
        u64 bits = levels.empty() ? random() & mask : levels[random() % levels.size()];
        if (random() % rarity == 0) {
          bits =
              pick<u64>(random, {0, sign, sign - 1, kMaxKey, codec.largest, codec.largest | sign});
        }
        std::memcpy(const_cast<char*>(at(i, e)),
                    u64(i) < originals ? reinterpret_cast<char*>(&bits) : at(original, e),
                    codec.width);
      }
    }
  }

  const char* at(i64 slice, i64 element) const {
    return view.slice(slice) + element * view.element_stride;
  }

  // Equal for equal slices, and ordered as they are. A slice that is to stand alone gets its
  // number.
  std::vector<u64> key(u32 slice, bool equal_nan) const {
    std::vector<u64> codes(view.length);
    for (i64 e = 0; e < view.length; ++e) {
      codes[e] = view.code_any(view.slice(slice), e);
    }
    if (!equal_nan &&
        std::ranges::any_of(codes, [&](u64 code) { return view.codec.is_nan(code); })) {
      codes.push_back(slice);
    }
    return codes;
  }

  std::vector<char> bytes;
  SliceView view;
};

// The members of each group, in the order requested.
std::vector<std::vector<u32>> plain_groups(const Matrix& x, const Request& request) {
  std::vector<std::vector<u32>> groups;
  std::map<std::vector<u64>, std::vector<u32>> by_key;
  for (u32 i = 0; i < x.view.count; ++i) {
    if (!request.consecutive) {
      by_key[x.key(i, request.equal_nan)].push_back(i);
    } else if (i > 0 && x.key(i, request.equal_nan) == x.key(i - 1, request.equal_nan)) {
      groups.back().push_back(i);
    } else {
      groups.push_back({i});
    }
  }
  for (auto& [key, members] : by_key) {
    groups.push_back(std::move(members));
  }
  if (!request.sorted) {
    std::ranges::sort(groups);
  }
  return groups;
}

void test_unique(Random& random, const Matrix& x) {
  const SliceView& view = x.view;
  std::vector<i64> inverse(view.count);
  const Request request{.sorted = random() % 4 != 0,
                        .equal_nan = random() % 2 == 0,
                        .consecutive = random() % 8 == 0,
                        .indices = random() % 3 == 0,
                        .counts = true,
                        .inverse = random() % 3 != 0 ? inverse.data() : nullptr,
                        .inner = view.dense() ? view.length : 1};
  const auto groups = plain_groups(x, request);
  for (const i64 bytes : kVectorBytes) {
    tuning.vector_bytes = bytes;
    Host host(view.slice_bytes());
    host.wants_indices = request.indices;
    std::ranges::fill(inverse, -1);
    const i64 found = unique(host, kThreeThreads, view, request, false);
    FGC_ASSERT(found == std::ssize(groups));
    for (i64 g = 0; g < found; ++g) {
      FGC_ASSERT(host.counts[g] == std::ssize(groups[g]));
      FGC_ASSERT(!request.indices || host.indices[g] == groups[g][0]);
      for (const u32 member : groups[g]) {
        FGC_ASSERT(request.inverse == nullptr || inverse[member] == g);
      }
      for (i64 e = 0; e < view.length; ++e) {
        const i64 cell = view.dense() ? g * view.length + e : e * found + g;
        const char* const value = &host.values[cell * view.codec.width];
        const char* const first = x.at(groups[g][0], e);
        FGC_ASSERT(view.codec.kind == Kind::kBool
                       ? (*value != 0) == (*first != 0)
                       : std::memcmp(value, first, view.codec.width) == 0);
      }
    }
  }
}

// Looks all slices up among the first half.
void test_index_of(const Matrix& x) {
  SliceView table = x.view;
  table.count = ceil_div(table.count, 2U);
  std::map<std::vector<u64>, i64> first;
  for (u32 i = 0; i < table.count; ++i) {
    first.emplace(x.key(i, true), i);
  }
  std::vector<i64> expected(x.view.count);
  for (u32 i = 0; i < x.view.count; ++i) {
    expected[i] = first.emplace(x.key(i, true), -1).first->second;
  }
  for (const i64 bytes : kVectorBytes) {
    tuning.vector_bytes = bytes;
    Host host;
    std::vector<i64> positions(x.view.count);
    index_of(host, kThreeThreads, x.view, table, true, positions.data());
    FGC_ASSERT(positions == expected);
  }
}

// Joins a group's totals in the order that core/members.h describes.
template <class Combiner>
// NOLINTNEXTLINE(misc-no-recursion)
void join_runs(const std::vector<typename Combiner::Total>& entries, std::size_t run,
               typename Combiner::Total& total) {
  std::vector<typename Combiner::Total> above((std::max<std::size_t>(entries.size(), 1) - 1) / run,
                                              Combiner::none());
  for (std::size_t k = 0; k < entries.size(); ++k) {
    u32 ties = 0;
    Combiner::join(k < run ? total : above[k / run - 1], ties, entries[k], 0);
  }
  if (!above.empty()) {
    join_runs<Combiner>(above, 64, total);
  }
}

void test_reduce(Random& random, const Matrix& x) {
  const SliceView& view = x.view;
  const i64 width = view.codec.width;
  std::vector<i64> order(view.count);
  std::ranges::generate(order, [&] { return random() % view.count; });
  std::vector<i64> offsets{0};
  while (offsets.back() < view.count) {
    const i64 size = pick<i64>(random, {0, 1, 1, 1, 2, 3, 32, 33, 100, 2100});
    offsets.push_back(min<i64>(offsets.back() + size, view.count));
  }
  const u32 groups = offsets.size() - 1;
  Reducing job{pick(random, {Reduction::kSum, Reduction::kMean, Reduction::kMin, Reduction::kMax}),
               {nullptr, order.data(), offsets.data(), view.count, groups},
               {view.data, 1, view.length, 0, view.slice_stride / width,
                view.element_stride / width, view.codec}};
  with_pooling(job, [&]<class Combiner>(const Combiner& combiner) {
    using Result = typename Combiner::Result;
    std::vector<Result> expected;
    for (i64 cell = 0; cell < groups * view.length; ++cell) {
      const i64 group = cell / view.length;
      std::vector<typename Combiner::Total> entries;
      for (i64 k = offsets[group]; k < offsets[group + 1]; ++k) {
        entries.push_back(combiner.total(
            load<typename Combiner::Element>(x.at(order[k], cell % view.length)), 0));
      }
      auto total = Combiner::none();
      join_runs<Combiner>(entries, 32, total);
      expected.push_back(entries.empty() ? Result{} : combiner.finish(total, entries.size()));
    }
    for (const i64 bytes : kVectorBytes) {
      tuning.vector_bytes = bytes;
      Host host;
      std::vector<Result> result(expected.size());
      job.result = result.data();
      reduce_groups(host, kThreeThreads, job);
      FGC_ASSERT(std::memcmp(result.data(), expected.data(), result.size() * sizeof(Result)) == 0);
    }
  });
}

void test_case(u64 seed) {
  Random random(seed);
  tuning = {{kStrategyRules}};
  tuning.task_work = pick<i64>(random, {200, 2000, tuning.task_work});
  tuning.strategy = static_cast<i64>(
      pick(random, {Strategy::kAuto, Strategy::kAuto, Strategy::kAuto, Strategy::kAuto,
                    Strategy::kPacked, Strategy::kCascade, Strategy::kHash}));
  tuning.fit_min_slices = pick<i64>(random, {0, tuning.fit_min_slices, tuning.fit_min_slices});
  tuning.dictionary_levels =
      pick<i64>(random, {0, tuning.dictionary_levels, tuning.dictionary_levels});
  const i64 length = pick<i64>(random, {1, 1, 2, 3, 4, 5, 6, 7, 8, 9, 20, 70, 300});
  const i64 count = 1 + random() % min(pick<i64>(random, {10, 300, 6000, 6000}), 30'000 / length);
  const Matrix x(random, kCodecs[random() % std::size(kCodecs)], count, length);
  test_unique(random, x);
  test_index_of(x);
  test_reduce(random, x);
}

}  // namespace
}  // namespace flaggems_cpp::cpu

int main() {
  for (int seed = 0; seed < 600; ++seed) {
    flaggems_cpp::cpu::test_case(seed);
  }
}
