// Reads slices of one element.
#pragma once

#include "core/slice_view.h"
#include "cuda/primitives/loops.cuh"

namespace flaggems_cpp::cuda {

// How many aligned chunks the leading elements fill.
FGC_INLINE u32 whole_chunks(const SliceView& view) {
  const bool in_chunks = view.slice_stride == view.codec.width &&
                         reinterpret_cast<std::uintptr_t>(view.data) % kChunkBytes == 0;
  return in_chunks ? static_cast<u32>(u64{view.count} * view.codec.width / kChunkBytes) : 0;
}

// Calls use(i, an array with the bits of the elements from i on) for the grid's share of them. A
// thread's come in order.
template <class Raw, u32 kBlockThreads, class Use>
FGC_DEVICE void for_each_chunk(GridOf<kBlockThreads> grid, const SliceView& view, Use use) {
  constexpr u32 kPerChunk = kChunkBytes / sizeof(Raw);
  const u32 chunks = whole_chunks(view);
  map_strided(
      grid.thread(), grid.threads(), chunks,
      [&](u32 c) { return load<Chunk>(view.data + u64{c} * kChunkBytes); },
      [&](u32 c, Chunk chunk) {
        Word<Raw> raw[kPerChunk];
        FGC_UNROLL
        for (u32 e = 0; e < kPerChunk; ++e) {
          raw[e] = chunk.element<Raw>(static_cast<int>(e));
        }
        use(c * kPerChunk, raw);
      });
  map_strided(
      chunks * kPerChunk + grid.thread(), grid.threads(), view.count,
      [&](u32 i) { return load<Raw>(view.data + i * view.slice_stride); },
      [&](u32 i, Raw bits) {
        const Word<Raw> raw[] = {bits};
        use(i, raw);
      });
}

// Likewise use(i, its bits).
template <class Raw, u32 kBlockThreads, class Use>
FGC_DEVICE void for_each_element(GridOf<kBlockThreads> grid, const SliceView& view, Use use) {
  for_each_chunk<Raw>(grid, view, [&]<u32 kCount>(u32 first, const Word<Raw>(&raw)[kCount]) {
    FGC_UNROLL
    for (u32 e = 0; e < kCount; ++e) {
      use(first + e, raw[e]);
    }
  });
}

// Likewise use(i, its code).
template <class Raw, u32 kBlockThreads, class Use>
FGC_DEVICE void for_each_code(GridOf<kBlockThreads> grid, const SliceView& view, Use use) {
  for_each_element<Raw>(grid, view,
                        [&](u32 i, Word<Raw> raw) { use(i, view.codec.encode<Raw>(raw)); });
}

}  // namespace flaggems_cpp::cuda
