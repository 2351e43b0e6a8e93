// Marks the elements that occur among others.
#include "cuda/backend.h"
#include "cuda/primitives/fill.cuh"
#include "cuda/runtime/launcher.cuh"
#include "cuda/slices/elements.cuh"
#include "cuda/tuning.h"

namespace flaggems_cpp::cuda {
namespace {

constexpr u32 kElementBatch = 8;

// Compares each element with all of at most kThreads tests.
template <class Raw>
struct CompareWithAll {
  static constexpr Traits kTraits{kThreads, 6};

  struct Shared {
    Word<Raw> test[kThreads];
  };

  Membership job;

  u32 blocks(u32 /*full*/) const { return ceil_div(job.elements.count, kElementBatch * kThreads); }

  FGC_DEVICE void run(Grid grid, Shared& shared) const {
    const SliceView& view = job.elements;
    const Span<bool> found(job.found, view.count);
    const u32 first = grid.block * kElementBatch * kThreads + threadIdx.x;
    Word<Raw> code[kElementBatch];
    bool equal[kElementBatch] = {};
    FGC_UNROLL
    for (u32 k = 0; k < kElementBatch; ++k) {
      code[k] =
          load<Raw>(view.data + min(first + k * kThreads, view.count - 1) * view.slice_stride);
    }
    block_for(job.tests.count,
              [&](u32 t) { shared.test[t] = job.tests.template code<Raw>(job.tests.slice(t), 0); });
    __syncthreads();
    FGC_UNROLL
    for (Word<Raw>& own : code) {
      own = view.codec.template encode<Raw>(own);
    }
    for (u32 t = 0; t < job.tests.count; ++t) {
      const Word<Raw> test = shared.test[t];
      FGC_UNROLL
      for (u32 k = 0; k < kElementBatch; ++k) {
        equal[k] |= code[k] == test;
      }
    }
    FGC_UNROLL
    for (u32 k = 0; k < kElementBatch; ++k) {
      if (const u32 i = first + k * kThreads; i < view.count) {
        found[i] = (equal[k] && !view.codec.is_nan(code[k])) != job.invert;
      }
    }
  }
};

// A bit for every value of a type of one or two bytes.
template <class Raw>
struct ValueSet {
  static constexpr u32 kWords = (1 << 8 * sizeof(Raw)) / 32;

  u32 words[kWords];

  FGC_DEVICE bool has(u32 code) const { return (words[code / 32] >> code % 32 & 1) != 0; }
};

// A block marks its share of the tests in shared memory first. The set must be empty.
template <class Raw>
struct MarkTests {
  static constexpr Traits kTraits{kMostThreads, 2};
  using Shared = ValueSet<Raw>;

  SliceView tests;
  Shared* set;
  bool peek = tuning.peek_at_marks != 0;

  u32 blocks(u32 full) const { return blocks_for(tests.count, 16 * kMostThreads, full); }

  FGC_DEVICE void run(GridOf<kMostThreads> grid, Shared& own) const {
    block_for<kMostThreads>(Shared::kWords, [&](u32 word) { own.words[word] = 0; });
    __syncthreads();
    for_each_code<Raw>(grid, tests, [&](u32 /*i*/, u32 code) {
      if (!peek || !own.has(code)) {
        atomicOr(&own.words[code / 32], 1U << code % 32);
      }
    });
    __syncthreads();
    block_for<kMostThreads>(Shared::kWords, [&](u32 word) {
      if (own.words[word] != 0) {
        atomicOr(&set->words[word], own.words[word]);
      }
    });
  }
};

template <class Raw>
struct LookUpMarks {
  static constexpr Traits kTraits{kThreads, 8};

  Membership job;
  const ValueSet<Raw>* set;

  u32 blocks(u32 full) const { return blocks_for(job.elements.count, 4 * kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    const SliceView& view = job.elements;
    const Span<bool> found(job.found, view.count);
    map_strided<kElementBatch>(
        grid.thread(), grid.threads(), view.count,
        [&](u32 i) { return load<Raw>(view.data + i * view.slice_stride); },
        [&](u32 i, Raw raw) {
          const u32 code = view.codec.encode<Raw>(raw);
          found[i] = (set->has(code) && !view.codec.is_nan(code)) != job.invert;
        });
  }
};

template <class Raw>
void look_up_marks(Launcher& run, Context& context, const Membership& job) {
  constexpr u32 kWords = ValueSet<Raw>::kWords;
  const Buffer<ValueSet<Raw>> set(context, 1);
  context.announce(Strategy::kBitmap);
  run(Fill{{reinterpret_cast<u32*>(set.get()), kWords}, kWords, 0});
  run(MarkTests<Raw>{job.tests, set.get()});
  run(LookUpMarks<Raw>{job, set.get()});
}

struct MarkFound {
  static constexpr Traits kTraits{kThreads, 8};

  Span<i64> positions;
  Span<bool> found;
  u32 count;
  bool invert;

  u32 blocks(u32 full) const { return blocks_for(count, 4 * kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    grid_map(
        grid, count, [&](u32 i) { return positions[i]; },
        [&](u32 i, i64 position) { found[i] = (position >= 0) != invert; });
  }
};

}  // namespace

void mark_members(Context& context, const Device& device, const Membership& job) {
  Launcher run(device);
  const u32 count = job.elements.count;
  if (job.tests.count <= min<i64>(tuning.few_tests, kThreads)) {
    context.announce(Strategy::kAllPairs);
    with_width(job.tests.codec.width, [&](auto zero) { run(CompareWithAll<decltype(zero)>{job}); });
    return;
  }
  if (job.tests.codec.width <= 2) {
    (job.tests.codec.width == 1 ? look_up_marks<u8> : look_up_marks<u16>)(run, context, job);
    return;
  }
  const Buffer<i64> positions(context, count);
  index_of(context, device, job.elements, job.tests, false, positions.get());
  run(MarkFound{{positions.get(), count}, {job.found, count}, count, job.invert});
}

}  // namespace flaggems_cpp::cuda
