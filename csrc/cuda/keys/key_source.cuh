// Where a stage gets its keys: packed from slices as it goes, stored, or made from labels.
#pragma once

#include "cuda/keys/pack.cuh"
#include "cuda/keys/plan.cuh"
#include "cuda/primitives/loops.cuh"

namespace flaggems_cpp::cuda {

// Draws one random position from each of some equal stretches of [0, count). The seed differs from
// call to call, so that no input can be made to mislead the sample.
struct Sampler {
  u64 step = 0;  // The length of a stretch, times 2^32. With zero, position k is k.
  u32 seed = 0;

  static FGC_INLINE Sampler of(u32 samples, u32 count, u32 seed) {
    return {samples == count ? 0 : (u64{count} << 32) / samples, seed};
  }
  // Every position is 0.
  static FGC_INLINE Sampler blind() { return {1, 0}; }

  FGC_INLINE u32 position(u32 k) const {
    if (step == 0) {
      return k;
    }
    const u32 begin = static_cast<u32>(k * step >> 32);
    return begin + scale_to(scramble(k + seed), static_cast<u32>((k + 1) * step >> 32) - begin);
  }
};

// Keys that need no packing.
struct PlainKeys {
  Span<u64> stored;
  // Otherwise key i is label i above i, which puts the members of each group in input order.
  Span<u32> labels;
  int index_bits = 0;

  FGC_INLINE explicit operator bool() const { return stored || labels; }
  FGC_DEVICE u64 operator[](u32 i) const {
    return stored ? stored[i] : u64{labels[i]} << index_bits | i;
  }
};

struct KeySource {
  static constexpr u32 kBatch = 4;

  u32 count;
  int bits;  // Keys are below 2^bits.
  // With a plan, the keys are packed from the slices by it, unless it says that they are fitted.
  // They are then the leading bits of the plain ones.
  PlainKeys plain{};
  SliceView view{};
  const StoredPlan* plan = nullptr;
  Flag nan{};
  Flag misfit{};       // Has a word only if the plan is a guess.
  Flag undecodable{};  // If it has a word: some code does not tell its element's bits.
  Sampler sampler{};

  FGC_INLINE KeySource sampled(const Sampler& by, u32 samples) const {
    KeySource sample = *this;
    sample.count = samples;
    sample.misfit = {};
    sample.sampler = by;
    return sample;
  }

  // The block must call this, and pass a barrier, before it asks for keys.
  FGC_DEVICE void prepare(PackPlan& shared) const {
    if (plan == nullptr || threadIdx.x >= kPlanColumns) {
      return;
    }
    const int columns = plan->plan.columns;
    if (static_cast<int>(threadIdx.x) < columns) {
      shared.column[threadIdx.x].set(plan->column[threadIdx.x], view.codec);
    }
    if (threadIdx.x == 0) {
      const ColumnCode& first = plan->column[0];
      const bool words = view.length == 1 && view.codec.width >= 4 && view.contiguous() &&
                         plan->plan.fitted == 0 && columns == 1 && first.lower.bits == 0;
      shared.word_mask = words ? low_mask(first.upper.bits) : 0;
      shared.columns = columns;
      shared.fitted_bits = plan->plan.fitted != 0 ? plan->plan.bits : -1;
    }
  }

  // Gets key `first`, and every kBlockThreads-th after it. Those from `end` on repeat the last one.
  template <u32 kBlockThreads>
  FGC_DEVICE void load_keys(const PackPlan& shared, u32 first, u32 end, u64 (&key)[kBatch]) const {
    u32 row[kBatch];
    FGC_UNROLL
    for (u32 k = 0; k < kBatch; ++k) {
      row[k] = min(first + k * kBlockThreads, end - 1);
    }
    if (sampler.step != 0) {
      FGC_UNROLL
      for (u32& own : row) {
        own = sampler.position(own);
      }
    }
    if (plan != nullptr && shared.word_mask != 0) {
      report(view.codec.width == 4 ? pack_words<u32>(view, shared, row, key)
                                   : pack_words<u64>(view, shared, row, key));
      return;
    }
    if (plan == nullptr || shared.fitted_bits >= 0) {
      const int leading_bits = plan == nullptr ? 64 : shared.fitted_bits;
      FGC_UNROLL
      for (u32 k = 0; k < kBatch; ++k) {
        key[k] = leading_bits == 0 ? 0 : plain[row[k]] >> (64 - leading_bits);
      }
      return;
    }
    if (view.subset != nullptr) {
      FGC_UNROLL
      for (u32& own : row) {
        own = view.subset[own];
      }
    }
    with_width(view.codec.width, [&]<class Raw>(Raw /*zero*/) {
      if (view.grain != kChunkBytes) {
        pack<Raw, kBatch, 0>(shared, row, key);
      } else if (sizeof(Raw) < 4 || shared.columns * sizeof(Raw) <= kChunkBytes) {
        pack<Raw, kBatch, 1>(shared, row, key);
      } else if constexpr (sizeof(Raw) >= 4) {
        // The halves change places, so that this is compiled only once.
        FGC_NO_UNROLL
        for (u32 half = 0; half < 2; ++half) {
          key[0] = key[2];
          key[1] = key[3];
          pack<Raw, 2, 2>(shared, row, key + 2);
          row[0] = row[2];
          row[1] = row[3];
        }
      }
    });
  }

  // Calls f(i, its key, i < end) with whole warps. Thread t owns begin + t, and every
  // kBlockThreads-th key after it.
  template <u32 kBlockThreads, class F>
  FGC_DEVICE void for_each(const PackPlan& shared, u32 begin, u32 end, F f) const {
    FGC_NO_UNROLL
    for (u32 base = begin + threadIdx.x; base - lane() < end; base += kBatch * kBlockThreads) {
      u64 key[kBatch] = {};
      load_keys<kBlockThreads>(shared, base, end, key);
      FGC_UNROLL
      for (u32 k = 0; k < kBatch; ++k) {
        f(base + k * kBlockThreads, key[k], base + k * kBlockThreads < end);
      }
    }
  }

 private:
  // kChunks at a time are loaded from each slice, or with 0 single elements.
  template <class Raw, u32 kRows, int kChunks>
  FGC_DEVICE void pack(const PackPlan& shared, const u32* row, u64* key) const {
    Packer<Raw, kRows> packer{view, shared, shared.columns};
    FGC_UNROLL
    for (u32 k = 0; k < kRows; ++k) {
      packer.slice[k] = view.data + row[k] * view.slice_stride;
    }
    if constexpr (kChunks == 0) {
      packer.add_elements();
    } else {
      packer.template add_chunks<kChunks>();
    }
    FGC_UNROLL
    for (u32 k = 0; k < kRows; ++k) {
      key[k] = packer.key[k];
    }
    report({packer.nan, packer.negative_zero, packer.left_out != 0});
  }

  FGC_DEVICE void report(const PackFindings& found) const {
    if ((found.nan || found.negative_zero) && view.codec.kind == Kind::kFloat) {
      nan.raise_if(found.nan);
      undecodable.raise_if(true);
    }
    misfit.raise_if(found.misfit);
  }
};

// Writes out a source's keys. A block owns a range of them.
struct StoreKeys {
  static constexpr Traits kTraits{};
  using Shared = PackPlan;

  KeySource source;
  Span<u64> keys;

  // A batch takes as long however few keys it has, so those of many keys are kept full.
  u32 blocks(u32 full) const {
    return blocks_for(source.count,
                      source.count > full * kThreads ? KeySource::kBatch * kThreads : kThreads,
                      full);
  }

  FGC_DEVICE void run(Grid grid, Shared& shared) const {
    const Share share = Share::of(grid, source.count);
    source.prepare(shared);
    __syncthreads();
    source.for_each<kThreads>(shared, share.begin, share.end, [&](u32 i, u64 key, bool valid) {
      if (valid) {
        keys[i] = key;
      }
    });
  }
};

}  // namespace flaggems_cpp::cuda
