// Teams of lanes that hash and compare slices together. Whole warps call these; a team that has
// nothing to do passes active = false.
#pragma once

#include "core/row_hash.h"
#include "cuda/primitives/cache.cuh"
#include "cuda/primitives/warp.cuh"

namespace flaggems_cpp::cuda {

// Chunks that each lane has in flight.
inline constexpr u32 kTeamDepth = 2;

// The lanes that share a slice, as a power of two. Strided slices get a thread each, so that
// neighbouring lanes read neighbouring slices.
FGC_INLINE int team_shift(const SliceView& view) {
  return view.column_major() ? 0 : min(bit_length((view.chunks() - 1) / kTeamDepth), 5);
}

// fold(), with the rare NaN off the usual path.
FGC_DEVICE Chunk fold_noting_nan(const Folder& folder, Chunk chunk, bool& nan) {
  if (folder.kind() == Kind::kFloat && !has_nan(folder, chunk)) {
    return {folder.fold_zeros(chunk.low), folder.fold_zeros(chunk.high)};
  }
  nan = nan || folder.kind() == Kind::kFloat;
  return fold(folder, chunk);
}

// A Unit is as wide as the grain of every view that the team reads.
template <class Unit>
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
  FGC_DEVICE u64 hash(const SliceView& view, const char* slice, const HashSeed& seed, bool active,
                      bool& nan) const {
    constexpr u32 kBatch = sizeof(Unit) == kChunkBytes ? 4 : 2;
    const i64 end = active ? view.chunks() : 0;
    u64 sum = 0;
    FGC_NO_UNROLL
    for (i64 at = member(); at < end; at += kBatch * size()) {
      const u32 left = static_cast<u32>(min<i64>(end - at, kBatch * size()));
      Chunk chunks[kBatch] = {};
      FGC_UNROLL
      for (u32 k = 0; k < kBatch; ++k) {
        if (k * size() < left) {
          chunks[k] = view.chunk<Unit>(slice, at + k * size());
        }
      }
      FGC_UNROLL
      for (u32 k = 0; k < kBatch; ++k) {
        if (k * size() < left) {
          sum += hash_chunk(fold_noting_nan(folder_, chunks[k], nan), at + k * size(), seed);
        }
      }
    }
    FGC_NO_UNROLL
    for (u32 step = 1; step < size(); step *= 2) {
      sum += __shfl_xor_sync(kAllLanes, sum, static_cast<int>(step));
    }
    return finish_hash(sum);
  }

  // The first chunk in [begin, end) in which the slices differ, or kMaxKey. With kNan, sets `nan`
  // in lanes that meet one in `a`, which they may do a little past that chunk.
  template <bool kNan>
  FGC_DEVICE u64 first_difference(const SliceView& a_view, const char* a, const SliceView& b_view,
                                  const char* b, i64 begin, i64 end, bool active, bool& nan) const {
    if (sizeof(Unit) == kChunkBytes && size() == 32 && active) {
      begin = skip_identical<kNan>(a, b, begin, end, nan);
      if (begin >= end || !folder_.folds()) {
        return begin < end ? begin : kMaxKey;
      }
    }
    u64 found = kMaxKey;
    FGC_NO_UNROLL
    for (active = active && begin < end; warp_any(active);) {
      u32 hit = kNone;
      const i64 at = begin + member();
      if (active && at < end) {
        const i64 second = at + size();
        const Chunk a0 = chunk_once<Unit>(a_view, a, at);
        const Chunk b0 = b_view.chunk<Unit>(b, at);
        Chunk a1 = a0;
        Chunk b1 = b0;
        if (second < end) {
          a1 = chunk_once<Unit>(a_view, a, second);
          b1 = b_view.chunk<Unit>(b, second);
        }
        nan = nan || (kNan && (has_nan(folder_, a0) || has_nan(folder_, a1)));
        if (!equal(folder_, a0, b0)) {
          hit = member();
        } else if (!equal(folder_, a1, b1)) {
          hit = member() + size();
        }
      }
      if (shift_ != 0 && warp_any(hit != kNone)) {
        FGC_NO_UNROLL
        for (u32 step = 1; step < size(); step *= 2) {
          hit = min(hit, __shfl_xor_sync(kAllLanes, hit, static_cast<int>(step)));
        }
      }
      found = hit != kNone ? begin + hit : found;
      begin += kTeamDepth * size();
      active = active && hit == kNone && begin < end;
    }
    return found;
  }

 private:
  // Moves a whole warp to the first chunk whose bits differ, in few instructions.
  template <bool kNan>
  FGC_DEVICE i64 skip_identical(const char* a, const char* b, i64 begin, i64 end, bool& nan) const {
    constexpr u32 kBatch = 4;
    FGC_NO_UNROLL
    for (; begin < end; begin += 32 * kBatch) {
      const u32 last = static_cast<u32>(min<i64>(end - begin, 32 * kBatch)) - 1;
      Chunk own[kBatch];
      Chunk other[kBatch];
      FGC_UNROLL
      for (u32 k = 0; k < kBatch; ++k) {
        const i64 offset = (begin + min(32 * k + lane(), last)) * kChunkBytes;
        own[k] = load_once<Chunk>(a + offset);
        other[k] = load<Chunk>(b + offset);
      }
      if (kNan && folder_.kind() == Kind::kFloat) {
        u64 nans = 0;
        FGC_UNROLL
        for (const Chunk& chunk : own) {
          nans |= folder_.nans(chunk.low) | folder_.nans(chunk.high);
        }
        nan = nan || nans != 0;
      }
      u32 hit = kNone;
      FGC_UNROLL
      for (u32 k = kBatch; k-- > 0;) {
        hit = own[k] == other[k] ? hit : 32 * k + lane();
      }
      hit = warp_min(hit);
      if (hit != kNone) {
        return begin + hit;
      }
    }
    return begin;
  }

  int shift_;
  Folder folder_;
};

}  // namespace flaggems_cpp::cuda
