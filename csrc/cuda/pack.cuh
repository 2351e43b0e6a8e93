// Packs each slice into its key, by the block's plan.
#pragma once

#include "cuda/bitmap.cuh"

namespace flaggems_cpp::cuda {

// Builds the keys of kRows slices at once, so that each column's plan is read once for all.
template <class Raw, u32 kRows>
struct Packer {
  using W = Word<Raw>;

  u64 key[kRows] = {};
  bool nan = false;

  FGC_DEVICE void add(const Codec& codec, int column, W (&element)[kRows]) {
    const ColumnCode plan = block_state().plan.column[column];
    W base = static_cast<W>(plan.base);
    if (codec.kind == Kind::kFloat || codec.kind == Kind::kBool) {
      FGC_UNROLL
      for (W& value : element) {
        value = codec.encode<Raw>(value);
        nan |= value == static_cast<Raw>(kMaxKey);
      }
    } else {
      // Flipping the sign bit is an addition, as far as the element's own bits go.
      base -= codec.encode<Raw>(0);
    }
    add(plan.upper, base, element);
    if (plan.lower.bits != 0) {
      add(plan.lower, base, element);
    }
  }

  FGC_DEVICE void add(Field field, W base, const W (&code)[kRows]) {
    const W mask = static_cast<W>(low_mask(field.bits));
    FGC_UNROLL
    for (u32 k = 0; k < kRows; ++k) {
      key[k] |= u64{((code[k] - base) >> field.from) & mask} << field.to;
    }
  }

  FGC_DEVICE void add_elements(const SliceView& view, const char* const* slices, int columns) {
    FGC_NO_UNROLL
    for (int c = 0; c < columns; ++c) {
      W element[kRows];
      FGC_UNROLL
      for (u32 k = 0; k < kRows; ++k) {
        element[k] = load<Raw>(slices[k] + c * view.element_stride);
      }
      add(view.codec, c, element);
    }
  }

  FGC_DEVICE void add_chunk(const Codec& codec, const char* const* slices, u32 index, int columns) {
    constexpr int kElements = kChunkBytes / sizeof(Raw);
    const int first = static_cast<int>(index) * kElements;
    if (first >= columns) {
      return;
    }
    Chunk chunk[kRows];
    FGC_UNROLL
    for (u32 k = 0; k < kRows; ++k) {
      chunk[k] = load<Chunk>(slices[k] + index * kChunkBytes);
    }
    for (int e = 0; e < kElements && first + e < columns; ++e) {
      W element[kRows];
      FGC_UNROLL
      for (u32 k = 0; k < kRows; ++k) {
        element[k] = chunk[k].template element<Raw>(e);
      }
      add(codec, first + e, element);
    }
  }
};

// Writes the keys to lanes.key; or with `bitmap_keys` to lanes.result, marking each in a bitmap of
// that many keys at lanes.place.
//
// A block owns a range of slices, and a team of 2^shift lanes kRows of them at a time. If a team
// has more lanes than one, each reads a chunk.
template <class Raw, u32 kRows>
FGC_STAGE void pack_keys_of(u64 bitmap_keys, int shift) {
  const SliceView& view = work().view;
  const u32 teams = kThreads >> shift;
  const u32 member = threadIdx.x & ((1U << shift) - 1);
  const u32 share = ceil_div(view.count, 32 * gridDim.x) * 32;
  const u32 end = lesser((blockIdx.x + 1) * share, view.count);
  bool nan = false;
  for (u32 base = blockIdx.x * share + (threadIdx.x >> shift); base - (lane() >> shift) < end;
       base += kRows * teams) {
    const char* slices[kRows];
    FGC_UNROLL
    for (u32 k = 0; k < kRows; ++k) {
      slices[k] = view.slice(lesser(base + k * teams, end - 1));
    }
    Packer<Raw, kRows> packer;
    if (view.grain == kChunkBytes) {
      packer.add_chunk(view.codec, slices, member, block_state().plan.columns);
    } else {
      packer.add_elements(view, slices, block_state().plan.columns);
    }
    nan |= packer.nan;
    FGC_NO_UNROLL
    for (int step = 1; step < 1 << shift; step *= 2) {
      FGC_UNROLL
      for (u64& key : packer.key) {
        key |= __shfl_xor_sync(kAllLanes, key, step);
      }
    }

    const auto each_owned = [&](auto f) {
      FGC_UNROLL
      for (u32 k = 0; k < kRows; ++k) {
        if (base + k * teams < end && member == 0) {
          f(base + k * teams, packer.key[k]);
        }
      }
    };
    if (bitmap_keys == 0) {
      u64* const keys = global(work().lanes.key);
      each_owned([&](u32 i, u64 key) { keys[i] = key; });
    } else {
      const Bitmap bitmap(work().lanes.place, bitmap_keys);
      u32* const keys = global(work().lanes.result);
      each_owned([&](u32 i, u64 key) {
        keys[i] = static_cast<u32>(key);
        bitmap.mark_unless_recent(static_cast<u32>(key));
      });
    }
  }
  note_nan(nan && view.codec.kind == Kind::kFloat);
}

FGC_DEVICE void pack_keys(u64 bitmap_keys) {
  const SliceView& view = work().view;
  const u32 bytes = greater(block_state().plan.columns * view.codec.width, 1);
  const int shift = view.grain == kChunkBytes ? bit_length((bytes - 1) / kChunkBytes) : 0;
  with_width(view.codec.width, [&](auto zero) {
    if (view.count <= grid_threads() >> shift) {
      pack_keys_of<decltype(zero), 1>(bitmap_keys, shift);
    } else {
      pack_keys_of<decltype(zero), 4>(bitmap_keys, shift);
    }
  });
  grid_barrier(Stage::kPack);
}

}  // namespace flaggems_cpp::cuda
