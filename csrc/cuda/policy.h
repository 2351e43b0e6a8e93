// The shapes of the blocks that sort, and which of them a GPU has the shared memory for.
#pragma once

#include "core/portable.h"

namespace flaggems_cpp::cuda {

// A block that holds kItems keys in each thread's registers. Sixteen fit 64 registers, which lets a
// multiprocessor run 1024 threads.
template <u32 kBlockThreads, u32 kThreadItems = 16>
struct Policy {
  static constexpr u32 kThreads = kBlockThreads;
  static constexpr u32 kItems = kThreadItems;
  static constexpr u32 kCapacity = kThreads * kItems;
  static constexpr u32 kPerMultiprocessor = 1024 / kThreads;
};

using CompactPolicy = Policy<256>;  // For 64 KiB: Turing.
using MediumPolicy = Policy<512>;   // For 99 KiB or more: sm_80 to sm_89, and sm_120.
using LargePolicy = Policy<1024>;   // For 227 KiB: sm_90 and sm_100.

// For whole slices, which take twice the shared memory of keys, or more.
using MediumWholePolicy = Policy<512, 8>;
using LargeWholePolicy = Policy<1024, 8>;

// The threads of the largest policy that fits, short of the large one unless that is `wanted`.
inline u32 policy_threads(u32 shared_bytes, bool large_wanted) {
  if (large_wanted && shared_bytes >= 200 << 10) {
    return LargePolicy::kThreads;
  }
  return shared_bytes >= 96 << 10 ? MediumPolicy::kThreads : CompactPolicy::kThreads;
}

// Calls f with the policy of this many threads.
template <class F>
auto with_policy(u32 threads, F f) {
  if (threads == LargePolicy::kThreads) {
    return f(LargePolicy{});
  }
  return threads == MediumPolicy::kThreads ? f(MediumPolicy{}) : f(CompactPolicy{});
}

}  // namespace flaggems_cpp::cuda
