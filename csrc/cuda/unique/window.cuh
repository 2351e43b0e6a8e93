// A window: a range of codes that is narrow enough for a block to keep a bit for each in shared
// memory. These are the steps that find the unique elements in one.
#pragma once

#include "core/backend.h"
#include "cuda/primitives/block.cuh"
#include "cuda/primitives/cache.cuh"
#include "cuda/unique/special_floats.cuh"

namespace flaggems_cpp::cuda {

inline constexpr u32 kWindowThreads = 1024;
// With their ranks, this many bits take 48 KiB.
inline constexpr u32 kWindowCodes = 1 << 18;

using WindowGrid = GridOf<kWindowThreads>;

struct Window {
  u64 base;
  u32 codes;  // 0 if no window fits.

  // Marks are numbered a pair of words at a time.
  FGC_INLINE u32 pairs() const { return ceil_div(codes, 64U); }

  static FGC_INLINE Window between(u64 low, u64 high) {
    return {low, high - low < kWindowCodes ? static_cast<u32>(high - low) + 1 : 0};
  }

  // The widest window around this one, among codes of `width` bytes.
  FGC_INLINE Window widened(int width) const {
    const u64 start = base - min<u64>(base, (kWindowCodes - codes) / 2);
    return {min(start, low_mask(8 * width) - (kWindowCodes - 1)), codes != 0 ? kWindowCodes : 0};
  }
};

// What marking finds beside the marks. Starts from zeros.
struct Findings {
  SpecialFloats specials;
  u32 outside;  // Some code is not in the window.
};

struct WindowMemory {
  u64 marks[kWindowCodes / 64];
  u32 before[kWindowCodes / 64];
  u64 low;
  u64 high;
  Findings findings;

  FGC_DEVICE u32* words() { return reinterpret_cast<u32*>(marks); }
  // The slots in which a block counts follow, as many as the stage has room for.
  FGC_DEVICE u32* slots() { return reinterpret_cast<u32*>(this + 1); }

  FGC_DEVICE u32 rank(u32 offset) const {
    return before[offset / 64] + __popcll(marks[offset / 64] & ((u64{1} << offset % 64) - 1));
  }
};

// The narrowest window for the codes that each(use) shows the block. Ends with a barrier.
template <class Each>
FGC_DEVICE Window window_of(WindowMemory& shared, Each each) {
  if (threadIdx.x == 0) {
    shared.low = kMaxKey;
    shared.high = 0;
    shared.findings = {};
  }
  u64 low = kMaxKey;
  u64 high = 0;
  each([&](u32 /*i*/, u64 code) {
    low = min(low, code);
    high = max(high, code);
  });
  low = warp_min(low);
  high = warp_max(high);
  __syncthreads();
  if (lane() == 0 && low <= high) {
    atomicMin(&shared.low, low);
    atomicMax(&shared.high, high);
  }
  __syncthreads();
  return Window::between(shared.low, shared.high);
}

// Marks the block's share of the elements. Ends with a barrier. Atomics on one word queue up, so
// with `peek` a thread first looks whether its bit is set; a stale look costs only an atomic.
template <class Raw>
FGC_DEVICE void mark_codes(WindowGrid grid, WindowMemory& shared, const SliceView& view,
                           Window window, bool peek, Findings& findings) {
  block_for<kWindowThreads>(window.pairs(), [&](u32 pair) { shared.marks[pair] = 0; });
  __syncthreads();
  const bool floats = sizeof(Raw) <= 2 && view.codec.kind == Kind::kFloat;
  bool outside = false;
  SpecialFloats own{};
  for_each_code<Raw>(grid, view, [&](u32 i, Word<Raw> code) {
    if (floats) {
      own.note<Raw>(view, i, code);
    }
    const Word<Raw> offset = code - static_cast<Word<Raw>>(window.base);
    if (offset >= window.codes) {
      outside = true;
      return;
    }
    u32* const word = &shared.words()[offset / 32];
    if (!peek || (*word >> offset % 32 & 1) == 0) {
      atomicOr(word, 1U << offset % 32);
    }
  });
  if (floats) {
    findings.specials.merge(own);
  }
  if (warp_any(outside) && lane() == 0) {
    atomicOr(&findings.outside, 1U);
  }
  __syncthreads();
}

// Returns the number of marks. Ends with a barrier.
FGC_DEVICE u32 number_marks(WindowMemory& shared, Window window) {
  return scan_array<kWindowThreads>(
      window.pairs(), [&](u32 pair) -> u32 { return __popcll(shared.marks[pair]); },
      [&](u32 pair, u32 before) { shared.before[pair] = before; });
}

struct WindowGroups {
  Nans nans;
  u32 marks;  // The groups, with all NaNs as one.
  u32 count;  // The groups that were asked for, or 0 if the window does not hold them.
};

// Writes the outputs from numbered marks.
template <class Raw>
struct WindowOutputs {
  Span<Raw> values;
  Span<i64> inverse;  // If wanted,
  Span<u64> counts;   // and likewise. These must be zero.
  u32 capacity;       // The most groups that there is room for.
  u32 slots;          // A power of two.
  bool equal_nan;

  FGC_DEVICE WindowGroups groups_of(const Findings& findings, u32 marks) const {
    const Nans nans = findings.specials.nans();
    return {nans, marks, findings.outside != 0 ? 0 : marks + added_groups(nans.count, equal_nan)};
  }

  FGC_INLINE u32 shared_bytes() const {
    return sizeof(WindowMemory) + (counts ? 2 * slots * sizeof(u32) : 0);
  }

  FGC_DEVICE void clear_counts(WindowGrid grid) const {
    grid_for(grid, counts ? capacity : 0, [&](u32 group) { counts[group] = 0; });
  }

  FGC_DEVICE void write(WindowGrid grid, WindowMemory& shared, const SliceView& view,
                        const Codec& codec, Window window, u32 groups) const {
    for (u32 word = grid.spread_warp(); word < 2 * window.pairs(); word += grid.warps()) {
      if (const u32 offset = 32 * word + lane(); (shared.words()[word] >> lane() & 1) != 0) {
        values[shared.rank(offset)] = static_cast<Raw>(codec.decode(window.base + offset));
      }
    }
    if (inverse || counts) {
      tally(grid, shared, view, window, groups);
    }
  }

 private:
  // A block counts in slots. If the groups outnumber those, a slot belongs to the first group that
  // asks for it, which the frequent ones do early, and the others are counted in global memory.
  FGC_DEVICE void tally(WindowGrid grid, WindowMemory& shared, const SliceView& view, Window window,
                        u32 groups) const {
    constexpr u32 kBatch = 8;
    constexpr u32 kTile = kBatch * kWindowThreads;
    const u32 used = counts ? min(slots, groups) : 0;
    const bool contested = groups > slots;
    u32* const size = shared.slots();
    u32* const owner = size + slots;
    block_for<kWindowThreads>(used, [&](u32 slot) {
      size[slot] = 0;
      owner[slot] = contested ? kNone : slot;
    });
    __syncthreads();
    FGC_NO_UNROLL
    for (u32 tile = grid.block * kTile; tile < view.count; tile += grid.blocks * kTile) {
      Raw raw[kBatch];
      FGC_UNROLL
      for (u32 k = 0, i = tile + threadIdx.x; k < kBatch; ++k, i += kWindowThreads) {
        raw[k] = load<Raw>(view.data + min(i, view.count - 1) * view.slice_stride);
      }
      FGC_UNROLL
      for (u32 k = 0, i = tile + threadIdx.x; k < kBatch; ++k, i += kWindowThreads) {
        if (i - lane() >= view.count) {
          break;
        }
        // The bounds matter only if another stream has changed the element since it was marked.
        const u32 offset = static_cast<u32>(view.codec.encode<Raw>(raw[k]) - window.base);
        const u32 group = min(shared.rank(min(offset, window.codes - 1)), groups - 1);
        if (inverse && i < view.count) {
          store_output(&inverse[i], group);
        }
        if (counts && contested) {
          count_run(size, owner, i < view.count ? group : kNone);
        } else if (counts && i < view.count) {
          atomicAdd(&size[group], 1U);
        }
      }
    }
    __syncthreads();
    block_for<kWindowThreads>(used, [&](u32 slot) {
      if (size[slot] != 0) {
        atomicAdd(&counts[owner[slot]], u64{size[slot]});
      }
    });
  }

  FGC_DEVICE void count_run(u32* size, u32* owner, u32 group) const {
    const LaneRun run = run_of(group);
    if (group == kNone || run.first != lane()) {
      return;
    }
    const u32 slot = group & (slots - 1);
    if (const u32 held = atomicCAS(&owner[slot], kNone, group); held == kNone || held == group) {
      atomicAdd(&size[slot], run.length);
    } else {
      atomicAdd(&counts[group], u64{run.length});
    }
  }
};

}  // namespace flaggems_cpp::cuda
