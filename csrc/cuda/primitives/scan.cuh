// A prefix sum over the whole grid, as two stages: one adds up each block's items, the next gives
// every item the sum of those before it.
//
// CUB's device-wide scan tells the total only at its end, and needs its count on the host. Here the
// host learns the total while the second stage is still writing, and the count may be on the
// device.
//
// `Items` has `count` and value(i), and weight(value) if that is what an item adds to the sum. For
// the second stage it has put(i, sum before, value), which whole warps call; lanes past the end
// have i >= count and the value 0, which must weigh nothing. It may have an Answer, and
// answer(total).
#pragma once

#include "cuda/primitives/block.cuh"
#include "cuda/primitives/loops.cuh"
#include "cuda/runtime/launcher.cuh"

namespace flaggems_cpp::cuda {

// The items that a warp owns in both stages.
struct WarpItems {
  static constexpr u32 kBatch = 4;

  u32 begin;
  u32 end;

  FGC_DEVICE WarpItems(Grid grid, u32 count) {
    const u64 size = 32 * ceil_div<u64>(count, grid.threads());
    const u64 start = (grid.block * Grid::kWarps + warp()) * size;
    begin = static_cast<u32>(min<u64>(start, count));
    end = static_cast<u32>(min<u64>(start + size, count));
  }

  // Calls use(i, value(i)) in order with the whole warp, with several loads in flight.
  template <class Value, class Use>
  FGC_DEVICE void each(Value value, Use use) const {
    FGC_NO_UNROLL
    for (u32 base = begin; base < end; base += min(32 * kBatch, end - base)) {
      u32 values[kBatch];
      FGC_UNROLL
      for (u32 k = 0; k < kBatch; ++k) {
        values[k] = 32 * k + lane() < end - base ? value(base + 32 * k + lane()) : 0;
      }
      // The values move up, so that `use` is compiled only once.
      FGC_NO_UNROLL
      for (u32 done = 0; done < min(32 * kBatch, end - base); done += 32) {
        use(base + done + lane(), values[0]);
        FGC_UNROLL
        for (u32 k = 1; k < kBatch; ++k) {
          values[k - 1] = values[k];
        }
      }
    }
  }
};

template <class Items>
FGC_DEVICE u32 weight_of(u32 value) {
  if constexpr (requires { Items::weight(value); }) {
    return Items::weight(value);
  } else {
    return value;
  }
}

// A sum for each block, and after those one for each warp.
inline constexpr u32 kScanSums = kMaxBlocks * (1 + Grid::kWarps);

// Many small blocks even out items that take longer.
inline u32 scan_blocks(u32 count) {
  return blocks_for(count, 2 * kThreads, kMaxBlocks);
}

template <class Items>
struct AddUp {
  static constexpr Traits kTraits{kThreads, 8};

  Items items;
  Span<u32> sums;

  u32 blocks(u32 /*full*/) const { return scan_blocks(Count(items.count).most); }

  FGC_DEVICE void run(Grid grid) const {
    u32 sum = 0;
    WarpItems(grid, Count(items.count).get())
        .each([&](u32 i) { return items.value(i); },
              [&](u32 /*i*/, u32 value) { sum += weight_of<Items>(value); });
    const Scan warps = scan_warps(warp_sum(sum));
    if (lane() == 0) {
      sums[kMaxBlocks + grid.block * Grid::kWarps + warp()] = warps.before;
    }
    if (threadIdx.x == 0) {
      sums[grid.block] = warps.total;
    }
  }
};

template <class Items>
struct AnswerOf {};

template <HasAnswer Items>
struct AnswerOf<Items> {
  using Answer = typename Items::Answer;
};

template <class Items>
struct Number : AnswerOf<Items> {
  static constexpr Traits kTraits{kThreads, 8};

  Items items;
  Span<u32> sums;

  u32 blocks(u32 /*full*/) const { return scan_blocks(Count(items.count).most); }

  template <class... Replies>
  FGC_DEVICE void run(Grid grid, Replies... reply) const {
    u32 before = sums[kMaxBlocks + grid.block * Grid::kWarps + warp()];
    Scan own{0, 0};
    map_strided(
        threadIdx.x, kThreads, grid.blocks, [&](u32 block) { return sums[block]; },
        [&](u32 block, u32 sum) {
          own = {own.before + (block < grid.block ? sum : 0), own.total + sum};
        });
    before += block_sum(own.before);
    if constexpr (sizeof...(reply) != 0) {
      const u32 total = block_sum(own.total);
      if (grid.thread() == 0) {
        (reply.send(items.answer(total)), ...);
      }
    }
    WarpItems(grid, Count(items.count).get())
        .each([&](u32 i) { return items.value(i); },
              [&](u32 i, u32 value) {
                items.put(i, before + warp_exclusive_sum(weight_of<Items>(value)), value);
                before += warp_sum(weight_of<Items>(value));
              });
  }
};

// Items that turn sizes into starts. The last of the `count` starts is the sum of all sizes.
struct Starts {
  Span<u32> size;  // If this is not there, all are 1.
  Span<u32> start;
  u32 count;

  FGC_DEVICE u32 value(u32 i) const { return i + 1 >= count ? 0 : size ? size[i] : 1; }
  FGC_DEVICE void put(u32 i, u32 before, u32 /*value*/) const {
    if (i < count) {
      start[i] = before;
    }
  }
};

template <class Items>
void scan(Launcher& run, const Items& items, Span<u32> sums) {
  run(AddUp<Items>{items, sums});
  run(Number<Items>{{}, items, sums});
}

// The same, after which the launcher has the items' answer to read.
template <class Items>
void scan_asking(Launcher& run, const Items& items, Span<u32> sums) {
  run(AddUp<Items>{items, sums});
  run.start_asking(Number<Items>{{}, items, sums});
}

}  // namespace flaggems_cpp::cuda
