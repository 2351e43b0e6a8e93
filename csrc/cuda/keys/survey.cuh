// Finds the range and the varying bits of the leading columns, in a sample or in all slices.
#pragma once

#include "core/key_plan.h"
#include "cuda/primitives/loops.cuh"

namespace flaggems_cpp::cuda {

// Elements that a thread has in flight.
inline constexpr u32 kSurveyBatch = 8;

FGC_DEVICE ColumnRange over_warp(const ColumnRange& own) {
  return {warp_min(own.low), warp_max(own.high), warp_or(own.varying)};
}

struct SurveyMemory {
  ColumnRange thread[kThreads];
  ColumnRange column[kPlanColumns];
};

// A thread owns one column of every `step`-th slice from `begin`; slice_at maps those numbers.
template <class Raw, class SliceAt>
FGC_DEVICE ColumnRange survey_column(const SliceView& view, u32 column, u32 begin, u32 end,
                                     u32 step, SliceAt slice_at) {
  using W = Word<Raw>;
  const W reference = view.code<Raw>(view.slice(0), column);
  const char* base = view.data + column * view.element_stride;
  W low = reference;
  W high = reference;
  W varying = 0;
  for (u32 i = begin; i < end; i += kSurveyBatch * step) {
    W raw[kSurveyBatch];
    FGC_UNROLL
    for (u32 k = 0; k < kSurveyBatch; ++k) {
      raw[k] = load<Raw>(base + slice_at(min(i + k * step, end - 1)) * view.slice_stride);
    }
    FGC_UNROLL
    for (const W element : raw) {
      const W code = view.codec.encode<Raw>(element);
      low = min(low, code);
      high = max(high, code);
      varying |= code ^ reference;
    }
  }
  return {low, high, varying};
}

// Surveys the block's share of `slices` slices into SurveyMemory::column. Ends with a barrier.
template <class SliceAt>
FGC_DEVICE void survey_block(Grid grid, SurveyMemory& memory, const SliceView& view, u32 columns,
                             u32 slices, SliceAt slice_at) {
  const u32 rows = min(kThreads / columns, ceil_div(slices, u32{kSurveyBatch}));
  if (threadIdx.x < rows * columns) {
    const bool down = view.column_major();
    const u32 column = down ? threadIdx.x / rows : threadIdx.x % columns;
    const u32 row = down ? threadIdx.x % rows : threadIdx.x / columns;
    memory.thread[column * rows + row] = with_width(view.codec.width, [&](auto zero) {
      return survey_column<decltype(zero)>(view, column, grid.block * rows + row, slices,
                                           grid.blocks * rows, slice_at);
    });
  }
  __syncthreads();
  // With few rows a thread merges a column sooner than a warp gets through its columns.
  if (rows <= 16) {
    block_for(columns, [&](u32 c) {
      ColumnRange range = ColumnRange::empty();
      for (u32 r = 0; r < rows; ++r) {
        range.merge(memory.thread[c * rows + r]);
      }
      memory.column[c] = range;
    });
  } else {
    for (u32 c = warp(); c < columns; c += Grid::kWarps) {
      ColumnRange range = ColumnRange::empty();
      for (u32 r = lane(); r < rows; r += 32) {
        range.merge(memory.thread[c * rows + r]);
      }
      range = over_warp(range);
      if (lane() == 0) {
        memory.column[c] = range;
      }
    }
  }
  __syncthreads();
}

// The ranges that all blocks have found, in a form that starts from zeros.
struct SharedRanges {
  u64 inverted_low[kPlanColumns];
  u64 high[kPlanColumns];
  u64 varying[kPlanColumns];

  FGC_DEVICE void merge(u32 column, const ColumnRange& range) {
    atomicMax(&inverted_low[column], ~range.low);
    atomicMax(&high[column], range.high);
    atomicOr(&varying[column], range.varying);
  }
  FGC_DEVICE ColumnRange of(u32 column) const {
    return {~inverted_low[column], high[column], varying[column]};
  }
};

// Surveys all slices.
struct Survey {
  static constexpr Traits kTraits{kThreads, 5};
  using Shared = SurveyMemory;

  SliceView view;
  Count leading_columns;
  SharedRanges* ranges;

  FGC_INLINE u32 blocks_for_columns(u32 columns, u32 most) const {
    return blocks_for(view.count, kSurveyBatch * (kThreads / columns), most);
  }
  u32 blocks(u32 full) const { return blocks_for_columns(leading_columns.most, full); }

  FGC_DEVICE void run(Grid grid, Shared& shared) const {
    const u32 columns = leading_columns.get();
    grid.blocks = blocks_for_columns(columns, grid.blocks);
    if (grid.block >= grid.blocks) {
      return;
    }
    if (view.subset == nullptr) {
      survey_block(grid, shared, view, columns, view.count, [](u32 i) { return i; });
    } else {
      survey_block(grid, shared, view, columns, view.count, [&](u32 i) { return view.subset[i]; });
    }
    block_for(columns, [&](u32 c) { ranges->merge(c, shared.column[c]); });
  }
};

// The same for integers or bools of one or two bytes that fill aligned words. A thread owns one
// word of some slices.
template <class Raw>
struct SurveyWords {
  static constexpr Traits kTraits{kThreads, 5};
  static constexpr u32 kPerWord = sizeof(u32) / sizeof(Raw);
  static constexpr u32 kBits = 8 * sizeof(Raw);

  struct Shared {
    u32 low[kPlanColumns];
    u32 high[kPlanColumns];
    u32 varying[kPlanColumns / kPerWord];
  };

  SliceView view;
  Count leading_columns;
  SharedRanges* ranges;

  u32 blocks(u32 full) const {
    return blocks_for(view.count,
                      kSurveyBatch * (kThreads / ceil_div(leading_columns.most, kPerWord)), full);
  }

  FGC_DEVICE void run(Grid grid, Shared& shared) const {
    const u32 columns = leading_columns.get();
    const u32 words = ceil_div(columns, kPerWord);
    const u32 rows = kThreads / words;
    if (grid.block * rows >= view.count) {
      return;
    }
    block_for(kPlanColumns, [&](u32 c) {
      shared.low[c] = kMaxU32;
      shared.high[c] = 0;
    });
    block_for(words, [&](u32 word) { shared.varying[word] = 0; });
    __syncthreads();
    if (threadIdx.x < rows * words) {
      survey(shared, threadIdx.x % words, grid.block * rows + threadIdx.x / words,
             grid.blocks * rows);
    }
    __syncthreads();
    block_for(columns, [&](u32 c) {
      const Raw varying = static_cast<Raw>(shared.varying[c / kPerWord] >> c % kPerWord * kBits);
      ranges->merge(c, {shared.low[c], shared.high[c], varying});
    });
  }

 private:
  FGC_DEVICE void survey(Shared& shared, u32 word, u32 begin, u32 step) const {
    const Folder folder(view.codec);
    const u32 flips = static_cast<u32>(view.codec.flip()) * (kMaxU32 / static_cast<Raw>(kMaxKey));
    const auto read = [&](u32 i) { return load<u32>(view.slice(i) + word * sizeof(u32)); };
    const auto codes_of = [&](u32 raw) {
      return view.codec.kind == Kind::kBool ? static_cast<u32>(folder.fold_bools(raw))
                                            : raw ^ flips;
    };
    const u32 reference = codes_of(read(0));
    u32 low[kPerWord];
    u32 high[kPerWord];
    u32 varying = 0;
    FGC_UNROLL
    for (u32 e = 0; e < kPerWord; ++e) {
      low[e] = high[e] = static_cast<Raw>(reference >> e * kBits);
    }
    map_strided<kSurveyBatch>(begin, step, view.count, read, [&](u32 /*i*/, u32 raw) {
      const u32 codes = codes_of(raw);
      varying |= codes ^ reference;
      FGC_UNROLL
      for (u32 e = 0; e < kPerWord; ++e) {
        low[e] = min<u32>(low[e], static_cast<Raw>(codes >> e * kBits));
        high[e] = max<u32>(high[e], static_cast<Raw>(codes >> e * kBits));
      }
    });
    atomicOr(&shared.varying[word], varying);
    FGC_UNROLL
    for (u32 e = 0; e < kPerWord; ++e) {
      atomicMin(&shared.low[word * kPerWord + e], low[e]);
      atomicMax(&shared.high[word * kPerWord + e], high[e]);
    }
  }
};

}  // namespace flaggems_cpp::cuda
