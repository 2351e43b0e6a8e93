// Packs each slice into its key, by the block's plan.
#pragma once

#include "cuda/bitmap.cuh"

namespace flaggems_cpp::cuda::inline FGC_SHAPE {

// A column's code in the form that takes the fewest instructions: digits of up to 32 bits, each
// added to the key by a multiplication, which has a pipeline of its own.
struct PackColumn {
  struct alignas(16) Digit {
    u32 from;
    u32 mask;
    u64 weight;
  };

  u64 base;
  u64 left_out;  // The element's bits that no digit takes.
  u32 digits;
  Digit digit[3];

  FGC_DEVICE void set(const ColumnCode& code, const Codec& codec) {
    // Flipping an integer's sign bit is an addition, as far as its own bits go.
    base = code.base - codec.decode(0);
    u64 left = low_mask(8 * codec.width);
    u32 count = 0;
    const auto add = [&](Field field) {
      left &= ~(low_mask(field.bits) << field.from);
      FGC_NO_UNROLL
      for (u32 done = 0; done < field.bits; done += 32) {
        digit[count++] = {field.from + done, static_cast<u32>(low_mask(field.bits) >> done),
                          u64{1} << (field.to + done)};
      }
    };
    add(code.upper);
    add(code.lower);
    left_out = left;
    digits = count;
  }
};

struct PackMemory {
  RecentKeys recent;
  PackColumn column[kPlanColumns];
};

// Builds the keys of kRows slices at once, so that each column's plan is read once for all.
template <class Raw, u32 kRows>
struct Packer {
  using W = Word<Raw>;

  u64 key[kRows] = {};
  bool nan = false;
  W left_out = 0;

  FGC_DEVICE void add(const Codec& codec, int column, W (&element)[kRows]) {
    const PackColumn& plan = stage_memory<PackMemory>().column[column];
    if (codec.kind == Kind::kFloat || codec.kind == Kind::kBool) {
      FGC_UNROLL
      for (W& value : element) {
        value = codec.encode<Raw>(value);
        nan |= value == static_cast<Raw>(kMaxKey);
      }
    }
    W any = 0;
    FGC_UNROLL
    for (W& value : element) {
      value -= static_cast<W>(plan.base);
      any |= value;
    }
    left_out |= any & static_cast<W>(plan.left_out);
    FGC_NO_UNROLL
    for (u32 d = 0; d < plan.digits; ++d) {
      const PackColumn::Digit digit = plan.digit[d];
      FGC_UNROLL
      for (u32 k = 0; k < kRows; ++k) {
        key[k] += (static_cast<u32>(element[k] >> digit.from) & digit.mask) * digit.weight;
      }
    }
  }

  FGC_DEVICE void add_elements(const SliceView& view, const u32* slices, int columns) {
    FGC_NO_UNROLL
    for (int c = 0; c < columns; ++c) {
      const char* column = view.data + c * view.element_stride;
      W element[kRows];
      FGC_UNROLL
      for (u32 k = 0; k < kRows; ++k) {
        element[k] = load<Raw>(column + slices[k] * view.slice_stride);
      }
      add(view.codec, c, element);
    }
  }

  FGC_DEVICE void add_chunk(const SliceView& view, const u32* slices, u32 index, int columns) {
    constexpr int kElements = kChunkBytes / sizeof(Raw);
    const int first = static_cast<int>(index) * kElements;
    if (first >= columns) {
      return;
    }
    Chunk chunk[kRows];
    FGC_UNROLL
    for (u32 k = 0; k < kRows; ++k) {
      chunk[k] = load_once<Chunk>(view.data + index * kChunkBytes + slices[k] * view.slice_stride);
    }
    for (int e = 0; e < kElements && first + e < columns; ++e) {
      W element[kRows];
      FGC_UNROLL
      for (u32 k = 0; k < kRows; ++k) {
        element[k] = chunk[k].template element<Raw>(e);
      }
      add(view.codec, first + e, element);
    }
  }
};

// Writes the keys to lanes.key; or with `bitmap_keys` to lanes.result, marking each in a bitmap of
// that many keys at lanes.place.
//
// A block owns a range of slices, and a team of 2^shift lanes kRows of them at a time. If a team
// has more lanes than one, each reads a chunk.
template <class Raw, u32 kRows, bool kChunks>
FGC_STAGE void pack_keys_of(u32 bitmap_keys, int shift) {
  const SliceView& view = work().view;
  shift = kChunks ? shift : 0;
  const u32 teams = kThreads >> shift;
  const u32 member = threadIdx.x & ((1U << shift) - 1);
  const u32 share = ceil_div(view.count, 32 * gridDim.x) * 32;
  const u32 end = lesser((blockIdx.x + 1) * share, view.count);
  bool nan = false;
  bool misfit = false;
  for (u32 base = blockIdx.x * share + (threadIdx.x >> shift); base - (lane() >> shift) < end;
       base += kRows * teams) {
    u32 slices[kRows];
    FGC_UNROLL
    for (u32 k = 0; k < kRows; ++k) {
      slices[k] = view.source(lesser(base + k * teams, end - 1));
    }
    Packer<Raw, kRows> packer;
    if constexpr (kChunks) {
      packer.add_chunk(view, slices, member, block_state().plan.columns);
    } else {
      packer.add_elements(view, slices, block_state().plan.columns);
    }
    nan |= packer.nan;
    misfit |= packer.left_out != 0;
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
  if (misfit && block_state().guessed) {
    control().misfit[blockIdx.x] = 1;
  }
}

// Returns false if the plan was a guess, and wrong.
FGC_DEVICE bool pack_keys(u32 bitmap_keys) {
  const SliceView& view = work().view;
  const u32 bytes = greater(block_state().plan.columns * view.codec.width, 1);
  const int shift = view.grain == kChunkBytes ? bit_length((bytes - 1) / kChunkBytes) : 0;
  if (static_cast<int>(threadIdx.x) < block_state().plan.columns) {
    stage_memory<PackMemory>().column[threadIdx.x].set(block_state().plan.column[threadIdx.x],
                                                       view.codec);
  }
  __syncthreads();
  with_width(view.codec.width, [&](auto zero) {
    using Raw = decltype(zero);
    const bool few = view.count <= grid_threads() >> shift;
    if (view.grain == kChunkBytes) {
      few ? pack_keys_of<Raw, 1, true>(bitmap_keys, shift)
          : pack_keys_of<Raw, 4, true>(bitmap_keys, shift);
    } else {
      few ? pack_keys_of<Raw, 1, false>(bitmap_keys, 0)
          : pack_keys_of<Raw, 4, false>(bitmap_keys, 0);
    }
  });
  grid_barrier(Stage::kPack);
  return !block_state().guessed || !any_block(control().misfit);
}

}  // namespace flaggems_cpp::cuda::inline FGC_SHAPE
