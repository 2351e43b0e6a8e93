// Keys for slices that leave their pivot by going on with a run of one value.
//
// One-hot rows, padding and masks do so. Their next bits are all the same, so each round would only
// halve their ties. Instead they are compared with a second pivot, which goes on with the run for
// ever, and that tells them apart by where their own runs end.
#pragma once

#include "core/cascade_key.h"
#include "cuda/slices/team.cuh"

namespace flaggems_cpp::cuda {

// Bounds the time that a warp spends on a slice's run.
inline constexpr u32 kMostRunChunks = 8192;

// The element that a slice has before some chunk, or its first, repeated.
FGC_DEVICE u64 run_before(const SliceView& view, const char* slice, u32 chunk) {
  return with_width(view.codec.width, [&]<class Raw>(Raw /*zero*/) {
    const i64 element = max<i64>(i64{chunk} * (kChunkBytes / sizeof(Raw)) - 1, 0);
    return load<Raw>(slice + element * view.element_stride) * (kMaxKey / low_mask(8 * sizeof(Raw)));
  });
}

// What a slice would have in some chunk if it were all one run.
FGC_DEVICE Chunk chunk_of_run(const SliceView& view, u64 run, u32 chunk) {
  const int bits =
      8 * static_cast<int>(min<i64>(view.slice_bytes() - i64{chunk} * kChunkBytes, kChunkBytes));
  return {run & low_mask(bits), run & low_mask(max(bits - 64, 0))};
}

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

// A CascadeKey whose next bits may be a second one.
class RunKey {
 public:
  RunKey(const SliceView& view, int budget)
      : first_(view, budget),
        usable_(view.chunks() >= kFewestChunks &&
                first_.next_bits() > CascadeKey::position_bits(view)),
        second_(view, usable_ ? first_.next_bits() : budget) {}

  FGC_DEVICE bool usable() const { return usable_; }

  // For a slice that first differs from its pivot in `chunk`. If runs count, `end` has the first
  // chunk that may not be all run_before(), and gets that before which slices with this key agree.
  //
  // The slices that take a second key are those that leave the pivot just as the run does, so all
  // keys with one position code are of one kind.
  template <class Raw>
  FGC_DEVICE u64 of(const SliceView& view, const char* slice, const char* pivot, u32 chunk,
                    u32* end) const {
    const Chunk other = view.chunk<Raw>(pivot, chunk);
    const u64 run = end != nullptr ? run_before(view, pivot, chunk) : 0;
    const u32 run_end = end != nullptr ? *end : chunk;
    const u64 key = first_.of<Raw>(view.codec, view.chunk<Raw>(slice, chunk),
                                   CascadeKey::after<Raw>(view, slice, chunk), other, chunk);
    if (end == nullptr) {
      return key;
    }
    const u64 of_run = first_.of<Raw>(view.codec, chunk_of_run(view, run, chunk), {}, other, chunk);
    if (of_run == 0 || (key ^ of_run) >> first_.next_bits() != 0) {
      *end = chunk;
      return key;
    }
    const u64 second = second_.of<Raw>(view.codec, view.chunk<Raw>(slice, run_end),
                                       CascadeKey::after<Raw>(view, slice, run_end),
                                       chunk_of_run(view, run, run_end), run_end);
    return (key & ~low_mask(first_.next_bits())) | (second != 0 ? second : second_.of_pivot());
  }

 private:
  static constexpr i64 kFewestChunks = 16;

  CascadeKey first_;
  bool usable_;
  CascadeKey second_;
};

}  // namespace flaggems_cpp::cuda
