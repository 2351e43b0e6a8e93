// Packs each slice into its key, by the block's plan.
#pragma once

#include "cuda/bitmap.cuh"

namespace flaggems_cpp::cuda {

// A thread owns kRows slices, so that it reads each column's plan once for all of them.
template <class Raw, u32 kRows>
struct Packer {
  u64 key[kRows] = {};
  bool nan = false;

  template <class Element>
  FGC_DEVICE void add(const Codec& codec, int column, Element element) {
    const ColumnCode plan = block_state().plan.column[column];
    FGC_UNROLL
    for (u32 k = 0; k < kRows; ++k) {
      const Word<Raw> code = codec.encode<Raw>(element(k));
      nan |= code == static_cast<Raw>(kMaxKey);
      key[k] |= plan.pack(code);
    }
  }

  FGC_DEVICE void add_elements(const SliceView& view, const char* const* slices, int columns) {
    for (int c = 0; c < columns; ++c) {
      Word<Raw> raw[kRows];
      FGC_UNROLL
      for (u32 k = 0; k < kRows; ++k) {
        raw[k] = load<Raw>(slices[k] + c * view.element_stride);
      }
      add(view.codec, c, [&](u32 k) { return raw[k]; });
    }
  }

  FGC_DEVICE void add_chunks(const SliceView& view, const char* const* slices, int columns) {
    constexpr int kElements = kChunkBytes / sizeof(Raw);
    for (int c = 0; c < columns; c += kElements) {
      Chunk chunk[kRows];
      FGC_UNROLL
      for (u32 k = 0; k < kRows; ++k) {
        chunk[k] = load<Chunk>(slices[k] + c * sizeof(Raw));
      }
      for (int e = 0; e < kElements && c + e < columns; ++e) {
        add(view.codec, c + e, [&](u32 k) { return chunk[k].template element<Raw>(e); });
      }
    }
  }
};

// Writes the keys to lanes.key; or with `bitmap_keys` to lanes.result, marking each in a bitmap
// of that many keys at lanes.place.
template <class Raw>
FGC_STAGE void pack_keys_of(u64 bitmap_keys) {
  const SliceView& view = work().view;
  const Lanes& lanes = work().lanes;
  constexpr u32 kRows = 4;
  const int columns = block_state().plan.columns;
  const Bitmap bitmap(lanes.place, bitmap_keys);
  u64* const keys = global(lanes.key);
  u32* const small_keys = global(lanes.result);
  bool nan = false;
  for (u32 base = 32 * spread_warp() + lane(); base < view.count; base += kRows * grid_threads()) {
    const auto each = [&](auto f) {
      FGC_UNROLL
      for (u32 k = 0; k < kRows; ++k) {
        const u32 i = base + k * grid_threads();
        f(k, i < view.count ? i : base, i < view.count);
      }
    };
    const char* slices[kRows];
    each([&](u32 k, u32 i, bool /*valid*/) { slices[k] = view.slice(i); });
    Packer<Raw, kRows> packer;
    if (view.grain == kChunkBytes) {
      packer.add_chunks(view, slices, columns);
    } else {
      packer.add_elements(view, slices, columns);
    }
    nan |= packer.nan;
    if (bitmap_keys == 0) {
      each([&](u32 k, u32 i, bool valid) {
        if (valid) {
          keys[i] = packer.key[k];
        }
      });
      continue;
    }
    bool marked[kRows];
    each([&](u32 k, u32 /*i*/, bool /*valid*/) {
      marked[k] = bitmap.seems_marked(static_cast<u32>(packer.key[k]));
    });
    each([&](u32 k, u32 i, bool valid) {
      if (valid) {
        small_keys[i] = static_cast<u32>(packer.key[k]);
        if (!marked[k]) {
          bitmap.mark(static_cast<u32>(packer.key[k]));
        }
      }
    });
  }
  note_nan(nan && view.codec.kind == Kind::kFloat);
}

FGC_DEVICE void pack_keys(u64 bitmap_keys) {
  with_width(work().view.codec.width,
             [&](auto zero) { pack_keys_of<decltype(zero)>(bitmap_keys); });
  grid_barrier(Stage::kPack);
}

}  // namespace flaggems_cpp::cuda
