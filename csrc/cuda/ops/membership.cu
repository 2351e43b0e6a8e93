// Marks the elements that occur among others.
#include "cuda/backend.h"
#include "cuda/primitives/fill.cuh"
#include "cuda/runtime/launcher.cuh"
#include "cuda/slices/binned_set.cuh"
#include "cuda/slices/lookups.cuh"
#include "cuda/slices/value_bits.cuh"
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

SearchOutputs outputs_of(const Membership& job) {
  return {.present = {job.found, job.elements.count}, .invert = job.invert};
}

// Uses a bitmap in these words if the tests lie close enough, and otherwise has hash() launch the
// stages of a table in them, which starts with all bits set. The host does not wait to know which.
template <class Raw, class Hash>
void look_up_surveyed(Context& context, const Device& device, const Membership& job,
                      Span<u32> words, u32 count, Hash hash) {
  const Buffer<TestRange> range(context, 1);
  const ValueBits bits{words, count, range.get()};
  Launcher run(device, {reinterpret_cast<u32*>(range.get()), sizeof(TestRange) / sizeof(u32)});
  run(SurveyTests<Raw>{job.tests, range.get()});
  run(ClearValueBits{bits});
  run.only_if({&range.get()->fits, 1}, [&] {
    run(EnterValueBits<Raw>{bits, job.tests});
    run(LookUpValueBits<Raw>{bits, job});
  });
  run.only_if({&range.get()->fits, 0}, [&] { hash(run); });
}

template <class Raw>
void look_up_binned(Context& context, const Device& device, const Membership& job) {
  BinnedSet set{.sectors = BinnedSet::sectors_for(job.tests.count),
                .has_empty = job.tests.codec.kind != Kind::kFloat};
  // A few bins' parts of the table fit L2. With few bins, a run would keep its warp for too long.
  const u32 bins =
      max(blocks_for(set.slot_count() * sizeof(u64), device.l2_bytes / 5, BinnedHashes::kMostBins),
          64U);
  BinnedHashes tests{job.tests.count, bins};
  BinnedHashes elements{job.elements.count, bins};
  Ledger ledger;
  // The elements' hashes take the place of the tests'.
  const Buffer<char> memory = allocate_scratch<1>(context, ledger, [&](Arena<1>& arena) {
    arena.place(set.slots, "slots", set.slot_count(), kAlways);
    arena.place(elements.hashes, "hashes", max(tests.count, elements.count), kAlways);
    arena.place(elements.starts, "starts", max(tests.start_count(), elements.start_count()),
                kAlways);
    arena.place(elements.places, "places", elements.count, kAlways);
  });
  tests.hashes = elements.hashes;
  tests.starts = elements.starts;
  const u64 seed = u64{process_seed().factor[0]} << 32 | process_seed().offset;
  const Span<bool> found(job.found, elements.count);
  const u32 words = static_cast<u32>(2 * set.slot_count());
  look_up_surveyed<Raw>(context, device, job, set.slots.as<u32>(), words, [&](Launcher& run) {
    run(OrderHashes<Raw>{tests, job.tests, job.tests.data, seed});
    run(EnterHashes{set, tests});
    run(OrderHashes<Raw>{elements, job.elements, job.tests.data, seed});
    run(FindHashes{set, elements, found});
    run(RestoreOrder{elements, found, job.invert});
  });
}

template <class Raw>
void look_up_many(Context& context, const Device& device, const Membership& job) {
  // The words of a binned set are counted in 32 bits.
  if (job.tests.count >= tuning.binned_tests && job.tests.count < 1 << 29) {
    look_up_binned<Raw>(context, device, job);
    return;
  }
  const SlotFormat format = format_for_lookups(device, job.tests.count, job.elements.count);
  const Buffer<u32> words(context, format.slots());
  const SliceSet set{job.tests, words.get(), format, false};
  look_up_surveyed<Raw>(context, device, job, {words.get(), format.slots()}, format.slots(),
                        [&](Launcher& run) {
                          enter(run, set);
                          find(run, set, job.elements, outputs_of(job));
                        });
}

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
  context.announce(Strategy::kHash);
  if (job.tests.count < tuning.surveyed_tests || hashes_queries(count, job.tests.count)) {
    look_up(run, context, job.elements, job.tests, false, outputs_of(job));
    return;
  }
  (job.tests.codec.width == 4 ? look_up_many<u32> : look_up_many<u64>)(context, device, job);
}

}  // namespace flaggems_cpp::cuda
