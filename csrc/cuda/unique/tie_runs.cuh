// Keys for slices that leave their pivot by going on with a run of one value.
//
// One-hot rows, padding and masks do so. Their next bits are all the same, so each round would only
// halve their ties. Instead they are compared with a second pivot, which goes on with the run for
// ever, and that tells them apart by where their own runs end.
#pragma once

#include "core/cascade_key.h"
#include "cuda/slices/team.cuh"

namespace flaggems_cpp::cuda {

// The endless run of the element that a pivot has before some chunk.
struct Run {
  // Bounds the time that a warp spends on a slice.
  static constexpr u32 kMostChunks = 8192;

  SliceView view;
  const char* element;

  FGC_DEVICE Run(const SliceView& slices, const char* pivot, u32 chunk)
      : view(slices),
        element(pivot + max<i64>(i64{chunk} * kChunkBytes / view.codec.width - 1, 0) *
                            view.element_stride) {
    view.element_stride = 0;
  }

  FGC_DEVICE Chunk repeated() const {
    const u64 word = with_width(view.codec.width, [&]<class Raw>(Raw /*zero*/) {
      return load<Raw>(element) * (kMaxKey / low_mask(8 * sizeof(Raw)));
    });
    return {word, word};
  }
};

// The first chunk from `begin` on that is not `repeated`, but at most `last`. A warp calls this.
template <class Unit>
FGC_OUTLINED u32 end_of_run(const SliceView& view, const char* slice, Chunk repeated, u32 begin,
                            u32 last) {
  constexpr u32 kBatch = sizeof(Unit) == kChunkBytes ? 8 : 2;
  const Folder folder(view.codec);
  FGC_NO_UNROLL
  for (; begin < last; begin += 32 * kBatch) {
    Chunk chunk[kBatch];
    FGC_UNROLL
    for (u32 k = 0; k < kBatch; ++k) {
      const u32 at = begin + 32 * k + lane();
      chunk[k] = at < last ? view.chunk<Unit>(slice, at) : repeated;
    }
    u32 end = last;
    FGC_UNROLL
    for (u32 k = kBatch; k-- > 0;) {
      end = equal(folder, chunk[k], repeated) ? end : begin + 32 * k + lane();
    }
    if (end = warp_min(end); end < last) {
      return end;
    }
  }
  return last;
}

// Replaces the next bits of a CascadeKey.
class RunKey {
 public:
  // For CascadeKeys of `budget` bits.
  RunKey(const SliceView& view, int budget)
      : first_(view, budget),
        usable_(view.chunks() >= kFewestChunks &&
                first_.next_bits() > CascadeKey::position_bits(view)),
        second_(view, usable_ ? first_.next_bits() : budget) {}

  FGC_DEVICE bool usable() const { return usable_; }

  // For a slice that differs from its pivot in `chunk`, and from the Run there in no chunk before
  // `end`. Sets that to the chunk before which all slices with the same key agree.
  //
  // The slices that take a second key are those that leave the pivot just as the run does, so all
  // keys with one position code are of one kind.
  FGC_DEVICE u64 of(const SliceView& view, const char* slice, const char* pivot, u32 chunk,
                    u32& end) const {
    const Run run(view, pivot, chunk);
    const u64 key = compare(first_, view, slice, view, pivot, chunk);
    const u64 of_run = compare(first_, run.view, run.element, view, pivot, chunk);
    if (of_run == 0 || (key ^ of_run) >> first_.next_bits() != 0) {
      end = chunk;
      return key;
    }
    const u64 second = compare(second_, view, slice, run.view, run.element, end);
    return (key & ~low_mask(first_.next_bits())) | (second != 0 ? second : second_.of_pivot());
  }

  static __device__ __noinline__ u64 compare(const CascadeKey& key, const SliceView& view,
                                             const char* slice, const SliceView& pivots,
                                             const char* pivot, u32 chunk) {
    return key.of(view, slice, pivots, pivot, chunk);
  }

 private:
  static constexpr i64 kFewestChunks = 16;

  CascadeKey first_;
  bool usable_;
  CascadeKey second_;
};

}  // namespace flaggems_cpp::cuda
