// Loads and stores with a hint for the caches.
#pragma once

#include "core/slice_view.h"
#include "cuda/runtime/stage.cuh"

namespace flaggems_cpp::cuda {

FGC_DEVICE void prefetch([[maybe_unused]] const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
#endif
}

// For `count` entries from `first` on. A block calls this.
template <u32 kBlockThreads, class T>
FGC_DEVICE void prefetch_range(Span<T> array, u64 first, u32 count) {
  constexpr u32 kFetched = 64 / sizeof(T);
  FGC_NO_UNROLL
  for (u32 i = kFetched * threadIdx.x; i < count; i += kFetched * kBlockThreads) {
    prefetch(array.data() + first + i);
  }
}

// load() for input that is not needed again, so that it leaves the caches before keys and tables
// do. Narrower loads get no hint, since the next one needs the same sector.
template <class T>
FGC_DEVICE T load_once(const char* at) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, Chunk>) {
    const ulonglong2 pair = __ldcs(reinterpret_cast<const ulonglong2*>(at));
    return {pair.x, pair.y};
  }
#endif
  return load<T>(at);
}

// Likewise for SliceView::chunk().
template <class Unit>
FGC_DEVICE Chunk chunk_once(const SliceView& view, const char* slice, i64 index) {
  return std::is_same_v<Unit, Chunk> ? load_once<Chunk>(slice + index * kChunkBytes)
                                     : view.chunk<Unit>(slice, index);
}

// Likewise for a slice of one chunk, which gets the hint also if it is one word.
template <class Unit>
FGC_DEVICE Chunk short_slice_once(const SliceView& view, const char* slice) {
#ifdef __CUDA_ARCH__
  if (std::is_same_v<Unit, u64> && view.slice_bytes() == sizeof(u64)) {
    return {__ldcs(reinterpret_cast<const u64*>(slice)), 0};
  }
#endif
  return chunk_once<Unit>(view, slice, 0);
}

// Likewise for scratch.
template <class T>
FGC_DEVICE T load_last(const T& word) {
#ifdef __CUDA_ARCH__
  return __ldcs(&word);
#else
  return word;
#endif
}

// Likewise stores to an output, which no kernel of ours reads.
template <class T>
FGC_DEVICE void store_output(T* at, std::type_identity_t<T> value) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, Chunk>) {
    __stcs(reinterpret_cast<ulonglong2*>(at), ulonglong2{value.low, value.high});
  } else {
    __stcs(at, value);
  }
#else
  *at = value;
#endif
}

}  // namespace flaggems_cpp::cuda
