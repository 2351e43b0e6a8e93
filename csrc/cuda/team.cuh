// Teams of lanes that hash and compare slices together. Whole warps call these; a team that has
// nothing to do passes active = false.
#pragma once

#include "core/row_hash.h"
#include "cuda/warp.cuh"

namespace flaggems_cpp::cuda {

// Chunks that each lane has in flight.
inline constexpr u32 kTeamDepth = 2;

// The lanes that share a slice, as a power of two. Strided slices get a thread each, so that
// neighbouring lanes read neighbouring slices.
FGC_INLINE int team_shift(const SliceView& view) {
  return view.column_major() ? 0 : lesser(bit_length((view.chunks() - 1) / kTeamDepth), 5);
}

class Team {
 public:
  FGC_DEVICE explicit Team(const SliceView& view) : shift_(team_shift(view)), folder_(view.codec) {}

  FGC_DEVICE u32 size() const { return 1U << shift_; }
  FGC_DEVICE u32 per_warp() const { return 32U >> shift_; }
  FGC_DEVICE u32 index() const { return lane() >> shift_; }
  FGC_DEVICE u32 member() const { return lane() & (size() - 1); }
  FGC_DEVICE bool leads() const { return member() == 0; }

  template <class T>
  FGC_DEVICE T from_leader(T value) const {
    return shift_ == 0 ? value : __shfl_sync(kAllLanes, value, static_cast<int>(lane() - member()));
  }

  FGC_DEVICE bool any(bool condition) const {
    return (warp_ballot(condition) >> (lane() - member()) & (kAllLanes >> (32 - size()))) != 0;
  }

  // Sets `nan` in lanes that meet one.
  FGC_DEVICE u64 hash(const SliceView& view, const char* slice, bool active, bool& nan) const {
    const i64 end = active ? view.chunks() : 0;
    u64 sum = 0;
    const auto add = [&](Chunk chunk, i64 index) {
      nan |= has_nan(folder_, chunk);
      sum += hash_chunk(fold(folder_, chunk), index);
    };
    i64 at = member();
    if (view.grain == kChunkBytes) {
      for (; at + size() < end; at += kTeamDepth * size()) {
        const Chunk first = load<Chunk>(slice + at * kChunkBytes);
        const Chunk second = load<Chunk>(slice + (at + size()) * kChunkBytes);
        add(first, at);
        add(second, at + size());
      }
    }
    for (; at < end; at += size()) {
      add(view.chunk(slice, at), at);
    }
    for (u32 step = 1; step < size(); step *= 2) {
      sum += __shfl_xor_sync(kAllLanes, sum, static_cast<int>(step));
    }
    return sum;
  }

  // The first chunk in [begin, end) in which the slices differ, or kMaxKey. Sets `nan` in lanes
  // that meet one in `a`, which they may do a little past that chunk.
  FGC_DEVICE u64 first_difference(const SliceView& a_view, const char* a, const SliceView& b_view,
                                  const char* b, i64 begin, i64 end, bool active, bool& nan) const {
    const bool aligned = a_view.grain == kChunkBytes && b_view.grain == kChunkBytes;
    const auto differ = [&](Chunk own, Chunk other) {
      nan |= has_nan(folder_, own);
      return !equal(folder_, own, other);
    };
    u64 found = kMaxKey;
    for (active = active && begin < end; warp_any(active);) {
      u32 hit = kNone;
      const i64 at = begin + member();
      if (active && aligned && at + size() < end) {
        const Chunk a0 = load<Chunk>(a + at * kChunkBytes);
        const Chunk b0 = load<Chunk>(b + at * kChunkBytes);
        const Chunk a1 = load<Chunk>(a + (at + size()) * kChunkBytes);
        const Chunk b1 = load<Chunk>(b + (at + size()) * kChunkBytes);
        hit = differ(a1, b1) ? member() + size() : hit;
        hit = differ(a0, b0) ? member() : hit;
      } else if (active) {
        FGC_NO_UNROLL
        for (u32 step = 0; step < kTeamDepth * size() && at + step < end; step += size()) {
          if (differ(a_view.chunk(a, at + step), b_view.chunk(b, at + step))) {
            hit = lesser(hit, member() + step);
          }
        }
      }
      if (shift_ != 0 && warp_any(hit != kNone)) {
        for (u32 step = 1; step < size(); step *= 2) {
          hit = lesser(hit, __shfl_xor_sync(kAllLanes, hit, static_cast<int>(step)));
        }
      }
      found = hit != kNone ? begin + hit : found;
      begin += kTeamDepth * size();
      active = active && hit == kNone && begin < end;
    }
    return found;
  }

 private:
  int shift_;
  Folder folder_;
};

}  // namespace flaggems_cpp::cuda
