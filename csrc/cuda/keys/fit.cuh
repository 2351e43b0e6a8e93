// Makes the columns' models from a sample, and the slices' fitted keys from those.
#pragma once

#include "core/key_model.h"
#include "cuda/primitives/block.cuh"
#include "cuda/primitives/loops.cuh"

namespace flaggems_cpp::cuda {

struct Models {
  ModelShape shape;
  Span<Level> levels;  // ModelShape::kModelLevels for each.
  Span<u32> counts;    // Of each model's levels.
};

// A block owns models.
struct MakeModels {
  static constexpr Traits kTraits{kMostThreads, 1};

  struct Shared {
    u64 code[ModelShape::kMostSamples];
    u16 run_start[ModelShape::kMostSamples + 1];
    u16 kept[ModelShape::kMostSamples];  // Runs.
  };

  SliceView view;
  Models models;  // The number of samples is a power of two.
  u32 seed;

  u32 blocks(u32 /*full*/) const { return models.shape.models; }

  FGC_DEVICE void run(GridOf<kMostThreads> grid, Shared& shared) const {
    const ModelShape& shape = models.shape;
    for (u32 model = grid.block; model < shape.models; model += grid.blocks) {
      map_strided<2>(
          threadIdx.x, kMostThreads, shape.samples,
          [&](u32 k) { return shape.draw(view, model, k, seed); },
          [&](u32 k, u64 code) { shared.code[k] = code; });
      sort(shared.code);
      const auto starts = [&](u32 k) { return k == 0 || shared.code[k] != shared.code[k - 1]; };
      const u32 runs = list(shape.samples, starts, shared.run_start);
      if (threadIdx.x == 0) {
        shared.run_start[runs] = static_cast<u16>(shape.samples);
      }
      __syncthreads();
      const u32 count = list(
          runs,
          [&](u32 r) { return shape.keeps(shared.run_start[r], shared.run_start[r + 1], runs); },
          shared.kept);
      block_for<kMostThreads>(count, [&](u32 index) {
        const u32 begin = shared.run_start[shared.kept[index]];
        models.levels[model * ModelShape::kModelLevels + index] = shape.level(
            shared.code[begin], begin, shared.run_start[shared.kept[index] + 1], index, count);
      });
      if (threadIdx.x == 0) {
        models.counts[model] = count;
      }
      __syncthreads();
    }
  }

 private:
  // Lists the items that pass a test, and returns their number. Ends with a barrier.
  template <class Test>
  static FGC_DEVICE u32 list(u32 items, Test test, u16* passed) {
    return scan_array<kMostThreads>(
        items, [&](u32 i) { return test(i) ? 1U : 0U; },
        [&](u32 i, u32 before) {
          if (test(i)) {
            passed[before] = static_cast<u16>(i);
          }
        });
  }

  // A bitonic sort. Starts and ends with a barrier.
  FGC_DEVICE void sort(u64* code) const {
    __syncthreads();
    for (u32 size = 2; size <= models.shape.samples; size *= 2) {
      for (u32 gap = size / 2; gap > 0; gap /= 2) {
        map_strided<1>(
            threadIdx.x, kMostThreads, models.shape.samples / 2,
            [&](u32 pair) {
              const u32 i = 2 * pair - (pair & (gap - 1));
              return Chunk{code[i], code[i + gap]};
            },
            [&](u32 pair, Chunk two) {
              const u32 i = 2 * pair - (pair & (gap - 1));
              if ((i & size) == 0 ? two.low > two.high : two.low < two.high) {
                code[i] = two.high;
                code[i + gap] = two.low;
              }
            });
        __syncthreads();
      }
    }
  }
};

// A thread owns slices, and reads each only until it runs out of keys.
struct FitKeys {
  static constexpr Traits kTraits{kThreads, 5};

  struct Shared {
    Level level[ModelShape::kMostLevels];
    u32 start[ModelShape::kMostModels + 1];  // Of each model.
  };

  SliceView view;
  Models models;
  Span<u64> keys;
  Span<u32> upper_halves;  // Of the keys.
  Span<u8> exact;          // The slice equals all that share its key.
  u32* bits;               // Rises to the most that a key needs.
  Flag nan;

  u32 blocks(u32 full) const { return blocks_for(view.count, kThreads, full); }

  FGC_DEVICE void run(Grid grid, Shared& shared) const {
    const u32 columns = load_models(shared);
    u32 most_bits = 0;
    bool nan_seen = false;
    FGC_NO_UNROLL
    for (u32 i = grid.spread_thread(); i < view.count; i += grid.threads()) {
      const KeyInterval interval = with_width(view.codec.width, [&](auto zero) {
        return code_slice<decltype(zero)>(shared, columns, view.slice(i), nan_seen);
      });
      const int own = columns == view.length ? interval.bits() : KeyInterval::kIncomplete;
      most_bits = max<u32>(most_bits, own);
      keys[i] = interval.key();
      upper_halves[i] = static_cast<u32>(interval.key() >> 32);
      exact[i] = own != KeyInterval::kIncomplete ? 1 : 0;
    }
    nan.raise_if(nan_seen && view.codec.kind == Kind::kFloat);
    most_bits = warp_max(most_bits);
    if (lane() == 0 && most_bits != 0) {
      atomicMax(bits, most_bits);
    }
  }

 private:
  // Returns the columns whose models have room. If those are not all, they have so many frequent
  // codes that they fill a key. Ends with a barrier.
  FGC_DEVICE u32 load_models(Shared& shared) const {
    const ModelShape& shape = models.shape;
    const u32 count = threadIdx.x < shape.models ? models.counts[threadIdx.x] : 0;
    const u32 start = block_scan(count).before;
    if (threadIdx.x <= shape.models) {
      shared.start[threadIdx.x] = start;
    }
    const u32 loaded = block_sum(count != 0 && start + count <= ModelShape::kMostLevels ? 1 : 0);
    constexpr u32 kTeam = 8;
    for (u32 model = threadIdx.x / kTeam; model < loaded; model += kThreads / kTeam) {
      map_strided(
          threadIdx.x % kTeam, kTeam, shared.start[model + 1] - shared.start[model],
          [&](u32 k) { return models.levels[model * ModelShape::kModelLevels + k]; },
          [&](u32 k, const Level& level) { shared.level[shared.start[model] + k] = level; });
    }
    __syncthreads();
    return min(loaded << shape.pooling, shape.columns);
  }

  template <class Raw>
  FGC_DEVICE KeyInterval code_slice(const Shared& shared, u32 columns, const char* slice,
                                    bool& nan_seen) const {
    constexpr u32 kElements = kChunkBytes / sizeof(Raw);
    const Codec codec = view.codec;
    const auto read = [&](u32 column) {
      return view.grain == kChunkBytes ? view.chunk<Chunk>(slice, column / kElements)
                                       : view.chunk<Raw>(slice, column / kElements);
    };
    KeyInterval interval;
    Chunk next = read(0);
    FGC_NO_UNROLL
    for (u32 column = 0; column < columns && interval.has(2);) {
      Chunk chunk = next;
      const u32 end = min(column + kElements, columns);
      next = end < columns ? read(end) : next;
      FGC_NO_UNROLL
      for (; column < end; ++column) {
        const Word<Raw> code = codec.encode<Raw>(static_cast<Raw>(chunk.low));
        const u32 model = column >> models.shape.pooling;
        nan_seen |= code == static_cast<Raw>(kMaxKey);
        const u32 start = shared.start[model];
        interval.add(code, &shared.level[start], shared.start[model + 1] - start);
        if constexpr (sizeof(Raw) == 8) {
          chunk.low = chunk.high;
        } else {
          constexpr int kBits = 8 * sizeof(Raw);
          chunk = {chunk.low >> kBits | chunk.high << (64 - kBits), chunk.high >> kBits};
        }
      }
    }
    return interval;
  }
};

}  // namespace flaggems_cpp::cuda
