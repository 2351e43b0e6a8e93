// A set of single elements that lie close together, as a bit for each code between their ends.
#pragma once

#include "core/backend.h"
#include "cuda/primitives/fill.cuh"
#include "cuda/slices/elements.cuh"

namespace flaggems_cpp::cuda {

// What a survey of the tests leaves. It must start out as zeros.
struct alignas(16) TestRange {
  u64 inverted_low;
  u64 high;
  u32 fits;  // Whether the bitmap has room for it.
};

// The bits start out set, as the slots of a hash table do, and those of the tests are cleared.
struct ValueBits {
  Span<u32> words;
  u32 count;
  TestRange* range;

  FGC_DEVICE u64 low() const { return ~range->inverted_low; }
  FGC_DEVICE u64 last_bit() const { return range->high - low(); }
  FGC_DEVICE bool fits() const {
    return low() <= range->high && last_bit() < min<u64>(32 * u64{count}, kNone);
  }
};

// NaNs are left out.
template <class Raw>
struct SurveyTests {
  static constexpr Traits kTraits{kThreads, 6};

  SliceView tests;
  TestRange* range;

  u32 blocks(u32 full) const { return blocks_for(tests.count, 16 * kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    Raw low = ~Raw{0};
    Raw high = 0;
    for_each_code<Raw>(grid, tests, [&](u32 /*i*/, Raw code) {
      low = min(low, code);
      high = tests.codec.is_nan(code) ? high : max(high, code);
    });
    const u64 lowest = warp_min(u64{low});
    const u64 highest = warp_max(u64{high});
    u64& end = lane() == 0 ? range->inverted_low : range->high;
    if (const u64 own = lane() == 0 ? ~lowest : highest; lane() < 2 && own > end) {
      atomicMax(&end, own);
    }
  }
};

// Prepares the words for the bitmap if that fits, and otherwise for a hash table.
struct ClearValueBits : ValueBits {
  static constexpr Traits kTraits{};

  u32 blocks(u32 full) const { return blocks_for(count, 8 * kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    Fill{words, fits() ? static_cast<u32>(last_bit() / 32) + 1 : count, kNone}.run(grid);
    if (grid.thread() == 0) {
      range->fits = fits() ? 1 : 0;
    }
  }
};

template <class Raw>
struct EnterValueBits : ValueBits {
  static constexpr Traits kTraits{kThreads, 8};
  static constexpr u32 kRecent = 2 * kThreads;

  // The bits that the block cleared lately, so that frequent ones do not queue on one word.
  struct Shared {
    u32 recent[kRecent];
  };

  SliceView tests;

  u32 blocks(u32 full) const { return blocks_for(tests.count, kThreads, full); }

  FGC_DEVICE void run(Grid grid, Shared& shared) const {
    block_for(kRecent, [&](u32 k) { shared.recent[k] = kNone; });
    __syncthreads();
    map_strided<2>(
        grid.thread(), grid.threads(), tests.count,
        [&](u32 i) { return load<Raw>(tests.data + i * tests.slice_stride); },
        [&, low = low(), last = last_bit()](u32 /*i*/, Raw raw) {
          const u64 offset = tests.codec.template encode<Raw>(raw) - low;
          const u32 bit = static_cast<u32>(offset);
          if (offset <= last && atomicExch(&shared.recent[bit % kRecent], bit) != bit &&
              (words[bit / 32] >> bit % 32 & 1) != 0) {
            atomicAnd(&words[bit / 32], ~(1U << bit % 32));
          }
        });
  }
};

template <class Raw>
struct LookUpValueBits : ValueBits {
  static constexpr Traits kTraits{kThreads, 8};

  Membership job;

  u32 blocks(u32 full) const { return blocks_for(job.elements.count, kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    const SliceView& view = job.elements;
    const Span<bool> found(job.found, view.count);
    map_strided(
        grid.thread(), grid.threads(), view.count,
        [&](u32 i) { return load<Raw>(view.data + i * view.slice_stride); },
        [&, low = low(), last = last_bit()](u32 i, Raw raw) {
          const u64 bit = view.codec.template encode<Raw>(raw) - low;
          found[i] = (bit <= last && (words[bit / 32] >> bit % 32 & 1) == 0) != job.invert;
        });
  }
};

}  // namespace flaggems_cpp::cuda
