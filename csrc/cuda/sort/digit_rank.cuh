// Ranks a tile's items by a digit, in their input order where that is equal. Each warp owns a
// stretch of the tile, which it takes 32 items at a time.
#pragma once

#include "cuda/primitives/block.cuh"

namespace flaggems_cpp::cuda {

// The lanes whose digit is the same.
template <int kBits>
FGC_DEVICE u32 peers_of(u32 digit) {
  u32 peers = kAllLanes;
  FGC_UNROLL
  for (int bit = 0; bit < kBits; ++bit) {
#ifdef __CUDA_ARCH__
    // In this form, one instruction makes the predicates of several bits.
    u32 alike = 0;
    asm volatile(
        "{ .reg .pred set; and.b32 %0, %1, %2; setp.ne.u32 set, %0, 0;"
        "vote.sync.ballot.b32 %0, set, 0xffffffff; @!set not.b32 %0, %0; }"
        : "=r"(alike)
        : "r"(digit), "r"(1U << bit));
    peers &= alike;
#else
    peers &= warp_ballot((digit >> bit & 1) != 0) ^ ((digit >> bit & 1) - 1);
#endif
  }
  return peers;
}

// Counts the warp's next items, and returns each one's rank among the warp's with its digit.
template <int kBits>
FGC_DEVICE u32 count_digit(u32 digit, u16* counts) {
  const u32 peers = peers_of<kBits>(digit);
  __syncwarp();
  const u32 rank = counts[digit] + count_below(peers, lane());
  __syncwarp();
  if (peers >> lane() == 1) {
    counts[digit] = static_cast<u16>(rank + 1);
  }
  return rank;
}

// For each warp and digit: first the number of its items, and then where they start in the tile's
// order. They lie in shared memory. Thread t owns the digits 2t and 2t + 1.
template <u32 kBlockThreads>
class DigitCounts {
 public:
  static constexpr u32 kWarps = kBlockThreads / 32;

  // Two digits' numbers.
  struct Pair {
    u32 even;
    u32 odd;
  };

  static FGC_INLINE u32 bytes(int bits) { return kWarps * sizeof(u16) << bits; }

  FGC_DEVICE DigitCounts(void* memory, int bits)
      : words_(static_cast<u32*>(memory)), pairs_(1U << bits >> 1) {
    FGC_ASSERT(bits > 0 && pairs_ <= kBlockThreads);
    FGC_NO_UNROLL
    for (u32 pair = lane(); pair < pairs_; pair += 32) {
      words_[warp() * pairs_ + pair] = 0;
    }
  }

  FGC_DEVICE u16* of_warp() const { return reinterpret_cast<u16*>(words_ + warp() * pairs_); }
  FGC_DEVICE bool owns_digits() const { return threadIdx.x < pairs_; }

  // Returns the starts of the thread's digits. Begins with a barrier, and needs one after it.
  FGC_DEVICE Pair find_starts() const {
    __syncthreads();
    u32 both = 0;
    if (owns_digits()) {
      FGC_UNROLL
      for (u32 w = 0; w < kWarps; ++w) {
        both += words_[w * pairs_ + threadIdx.x];
      }
    }
    const u32 even = block_scan<kBlockThreads>((both & 0xffff) + (both >> 16)).before;
    const Pair starts{even, even + (both & 0xffff)};
    if (owns_digits()) {
      both = starts.odd << 16 | starts.even;
      FGC_UNROLL
      for (u32 w = 0; w < kWarps; ++w) {
        const u32 own = words_[w * pairs_ + threadIdx.x];
        words_[w * pairs_ + threadIdx.x] = both;
        both += own;
      }
    }
    return starts;
  }

 private:
  u32* words_;
  u32 pairs_;
};

}  // namespace flaggems_cpp::cuda
