// The size of a block, and what follows from it.
//
// The grouping kernel is compiled for two sizes, each in a namespace of its own. A file that wants
// the small one defines FGC_SMALL_BLOCKS before it includes anything.
#pragma once

#include "cuda/tuning.h"

#ifdef FGC_SMALL_BLOCKS
#define FGC_SHAPE small_blocks
#else
#define FGC_SHAPE large_blocks
#endif

namespace flaggems_cpp::cuda::inline FGC_SHAPE {

#ifdef FGC_SMALL_BLOCKS
inline constexpr u32 kThreads = kSmallBlockThreads;
#else
inline constexpr u32 kThreads = kLargeBlockThreads;
#endif

inline constexpr u32 kWarps = kThreads / 32;
inline constexpr u32 kBlockCapacity = kItems * kThreads;

}  // namespace flaggems_cpp::cuda::inline FGC_SHAPE
