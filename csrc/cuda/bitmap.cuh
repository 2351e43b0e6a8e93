// The bitmap strategy: a bit per possible key, and a prefix sum that turns bits into ranks.
#pragma once

#include "cuda/labels.cuh"

namespace flaggems_cpp::cuda::inline FGC_SHAPE {

inline constexpr u32 kRecentKeys = 16 * kThreads;

struct RecentKeys {
  alignas(16) u32 key[kRecentKeys];
};

// Each word of 32 bits lies beside the number of bits before it, so that a rank takes one load.
// The grid must pass a barrier between clear(), mark(), number(), and list() or rank().
class Bitmap {
 public:
  FGC_DEVICE Bitmap(void* memory, u64 keys)
      : words_(global(static_cast<uint2*>(memory))),
        count_(static_cast<u32>(ceil_div<u64>(keys, 32))) {}

  FGC_DEVICE void clear() const {
    grid_for(count_, [&](u32 word) { words_[word] = uint2{0, 0}; });
  }

  FGC_DEVICE void mark(u32 key) const { atomicOr(&words_[key / 32].x, 1U << (key % 32)); }

  // Skips the keys that this block marked lately, so that frequent ones do not queue on one word.
  // forget_recent() and a barrier must come first.
  FGC_DEVICE void mark_unless_recent(u32 key) const {
    const u32 slot = scale_to(key * 0x9e3779b1U, kRecentKeys);
    if (atomicExch(&stage_memory<RecentKeys>().key[slot], key) != key) {
      mark(key);
    }
  }

  static FGC_DEVICE void forget_recent() {
    auto* keys = reinterpret_cast<uint4*>(stage_memory<RecentKeys>().key);
    for (u32 i = threadIdx.x; i < kRecentKeys / 4; i += kThreads) {
      keys[i] = uint4{kNone, kNone, kNone, kNone};
    }
  }

  // Returns the number of marked keys.
  FGC_DEVICE u32 number() const {
    return grid_scan(
        control().block_sums, count_, [&](u32 word) -> u32 { return __popc(words_[word].x); },
        [&](u32 word, u32 rank, u32 marked) {
          if (marked != 0) {
            words_[word].y = rank;
          }
        });
  }

  // Writes the marked keys in order. Where they are dense, the warp shares out each word's bits.
  template <class Key>
  FGC_DEVICE void list(Key* keys) const {
    constexpr u32 kBatch = 4;
    for (u32 base = 32 * spread_warp(); base < count_; base += kBatch * grid_threads()) {
      uint2 words[kBatch];
      FGC_UNROLL
      for (u32 k = 0, at = base + lane(); k < kBatch; ++k, at += grid_threads()) {
        words[k] = at < count_ ? words_[at] : uint2{0, 0};
      }
      FGC_UNROLL
      for (u32 k = 0, first = base; k < kBatch; ++k, first += grid_threads()) {
        uint2 own = words[k];
        const bool dense = __popc(own.x) > 6;
        for (u32 waiting = warp_ballot(dense); waiting != 0; waiting &= waiting - 1) {
          const int source = __ffs(static_cast<int>(waiting)) - 1;
          const u32 bits = __shfl_sync(kAllLanes, own.x, source);
          const u32 rank = __shfl_sync(kAllLanes, own.y, source) + count_below(bits, lane());
          if ((bits >> lane() & 1) != 0) {
            keys[rank] = 32 * (first + source) + lane();
          }
        }
        for (; !dense && own.x != 0; own.x &= own.x - 1) {
          keys[own.y++] = 32 * (first + lane()) + __ffs(static_cast<int>(own.x)) - 1;
        }
      }
    }
  }

  FGC_DEVICE u32 rank(u32 key) const {
    const uint2 word = words_[key / 32];
    return word.y + count_below(word.x, key % 32);
  }

 private:
  uint2* words_;
  u32 count_;
};

// Groups the slices by the keys in lanes.result, which are below `key_space` and marked in the
// bitmap at lanes.place. With `decodable`, the groups keep their keys.
FGC_STAGE void group_by_bitmap(u64 key_space, Strategy strategy, bool decodable) {
  const Lanes& lanes = work().lanes;
  const LabelSink& sink = work().sink;
  const Bitmap bitmap(lanes.place, key_space);
  u32* const size = global(lanes.size);
  u32* const first = sink.firsts || !decodable ? lanes.first : nullptr;
  const u32 groups = bitmap.number();
  counted(strategy, groups);
  grid_for(groups, [&](u32 group) {
    size[group] = 0;
    if (first != nullptr) {
      first[group] = kNone;
    }
  });
  grid_barrier(Stage::kScan);

  if (decodable) {
    bitmap.list(global(lanes.moved_key));
  }
  const u32* keys = global(lanes.result);
  tally(size, first, [&](u32 slice) { return bitmap.rank(keys[slice]); });
  update([&](Work& w) { w.found(groups, strategy, first != nullptr, decodable); });
}

}  // namespace flaggems_cpp::cuda::inline FGC_SHAPE
