// The bitmap strategy: a bit per possible key, and a prefix sum that turns bits into ranks.
#pragma once

#include "cuda/labels.cuh"

namespace flaggems_cpp::cuda {

// Each word of 32 bits lies beside the number of bits before it, so that a rank takes one load.
// The grid must pass a barrier between clear(), mark(), number() and rank().
class Bitmap {
 public:
  FGC_DEVICE Bitmap(void* memory, u64 keys)
      : words_(global(static_cast<uint2*>(memory))),
        count_(static_cast<u32>(ceil_div<u64>(keys, 32))) {}

  FGC_DEVICE void clear() const {
    grid_for(count_, [&](u32 word) { words_[word] = uint2{0, 0}; });
  }

  // A stale answer costs an atomic and no more.
  FGC_DEVICE bool seems_marked(u32 key) const { return (words_[key / 32].x >> (key % 32) & 1) != 0; }
  FGC_DEVICE void mark(u32 key) const { atomicOr(&words_[key / 32].x, 1U << (key % 32)); }

  // Calls f(rank, key) for each marked key and returns their number.
  template <class F>
  FGC_DEVICE u32 number(F f) const {
    return grid_scan(
        control().block_sums, count_, [&](u32 word) -> u32 { return __popc(words_[word].x); },
        [&](u32 word, u32 rank, u32 marked) {
          if (marked == 0) {
            return;
          }
          words_[word].y = rank;
          for (u32 bits = words_[word].x; bits != 0; bits &= bits - 1) {
            f(rank++, 32 * word + __ffs(static_cast<int>(bits)) - 1);
          }
        });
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
  u64* const group_keys = global(lanes.moved_key);
  u32* const size = global(lanes.size);
  u32* const first = sink.firsts || !decodable ? lanes.first : nullptr;
  const u32 groups = bitmap.number([&](u32 group, u32 key) {
    if (decodable) {
      group_keys[group] = key;
    }
  });
  sink.counted(strategy, groups);
  grid_for(groups, [&](u32 group) {
    size[group] = 0;
    if (first != nullptr) {
      first[group] = kNone;
    }
  });
  grid_barrier(Stage::kScan);

  const u32* keys = global(lanes.result);
  tally(size, first, [&](u32 slice) { return bitmap.rank(keys[slice]); });
  update([&](Work& w) { w.found(groups, strategy, first != nullptr, decodable); });
}

}  // namespace flaggems_cpp::cuda
