// Fitted keys, for slices whose information a plan cannot pack: few values far apart, outliers, or
// mostly one value.
//
// They are an arithmetic code. A slice starts with the interval of all keys, and each column
// narrows it to the share that a model of that column gives its code. Shares lie in the order of
// their codes, so keys order as their slices do, and a common code costs almost no bits. The models
// come from a sample, but every code has a share: a poor sample only leaves more ties.
#pragma once

#include "core/row_hash.h"

namespace flaggems_cpp {

// A code that the sample showed, and its share, in 2^32nds. The codes between two levels divide
// what lies between their shares evenly.
struct alignas(16) Level {
  u64 code;
  u32 start;
  u32 end;
};

// Which columns are coded, and by which models.
struct ModelShape {
  static constexpr u32 kMostModels = 128;
  static constexpr u32 kMostLevels = 2048;  // In all models together, frequent codes aside.
  static constexpr u32 kModelLevels = 256;  // In one, with those.
  static constexpr u32 kMostSamples = 2048;

  u32 columns;
  int pooling;  // Neighbouring columns share a model, two to this power of them.
  u32 models;
  u32 levels;  // Each one's share of kMostLevels.
  u32 samples;

  static FGC_INLINE ModelShape of(u32 columns, u32 samples) {
    const int pooling = bit_length((columns - 1) / kMostModels);
    const u32 models = ((columns - 1) >> pooling) + 1;
    return {columns, pooling, models, min(kMostLevels / models, u32{kModelLevels}), samples};
  }

  // The k-th code of a model's sample.
  FGC_INLINE u64 draw(const SliceView& view, u32 model, u32 k, u32 seed) const {
    const u32 column = min((model << pooling) + (k & ((1U << pooling) - 1)), columns - 1);
    return view.code_any(view.slice(sampled_slice(k, view.count, seed)), column);
  }

  // Whether the run [begin, end) of a sorted sample with this many runs becomes a level. If there
  // are too many, the quantiles do, and as many frequent codes as a model has room for. A code that
  // is no level costs a key many bits.
  FGC_INLINE bool keeps(u32 begin, u32 end, u32 runs) const {
    const u32 step = ceil_div(samples, levels - 1);
    const bool frequent = end - begin > 1 && (end - begin) * (kModelLevels - levels) >= samples;
    return runs <= levels || frequent || end == samples || ceil_div(begin, step) * step < end;
  }

  // That run, as the model's level `index`.
  FGC_INLINE Level level(u64 code, u32 begin, u32 end, u32 index, u32 count) const {
    constexpr u32 kUnseen = 1 << 16;  // The least share of a gap, and of each end.
    const u32 unit = (kMaxU32 - (count + 1) * kUnseen) / samples;
    return {code, begin * unit + (index + 1) * kUnseen, end * unit + (index + 1) * kUnseen};
  }
};

// The keys that the slices with some leading columns share.
class KeyInterval {
 public:
  // More than any complete key has.
  static constexpr int kIncomplete = 65;

  // With fewer keys left, further columns cannot tell slices apart.
  FGC_INLINE bool has(u64 keys) const { return size_ >= keys; }

  // Narrows it to a share, in 2^32nds.
  FGC_INLINE void narrow(u32 start, u32 end) {
    const u64 before = share(start);
    size_ = share(end) - before;
    low_ += before;
  }

  // Narrows it by the next column's code. The model has `count` levels, in order.
  FGC_INLINE void add(u64 code, const Level* levels, u32 count) {
    u32 at = 0;
    for (u32 left = count; left > 1; left -= left / 2) {
      at += levels[at + left / 2].code <= code ? left / 2 : 0;
    }
    const Level level = levels[at];
    if (code == level.code) {
      narrow(level.start, level.end);
    } else if (code > level.code && at + 1 < count) {
      narrow(level.end, levels[at + 1].start);
      divide(code - level.code - 1, bit_length(levels[at + 1].code - level.code - 2));
    } else {
      // Beyond the sample's range, near codes get larger shares than far ones.
      const bool below = code < level.code;
      const u64 distance = below ? level.code - code : code - level.code;
      const int bits = bit_length(distance) - 1;
      const u64 flip = below ? kMaxKey : 0;
      narrow(below ? 0 : level.end, below ? level.start : kMaxU32);
      divide((static_cast<u64>(bits) ^ flip) & 63, 6);
      divide((distance ^ flip) & low_mask(bits), bits);
    }
  }

  // A slice that ran out of keys lies on the edge of an interval, so none shares the key of a slice
  // that is exact: one that has two or more left after its last column.
  FGC_INLINE u64 key() const { return low_ + size_ / 2; }

  // After the last column: the leading bits of the key that set it apart from other exact slices.
  FGC_INLINE int bits() const { return has(2) ? 65 - bit_length(size_) : kIncomplete; }

 private:
  FGC_INLINE u64 share(u32 fraction) const {
#if defined(__CUDACC__)
    return (size_ >> 32) * fraction + (u64{static_cast<u32>(size_)} * fraction >> 32);
#else
    return static_cast<u64>(static_cast<__uint128_t>(size_) * (u64{fraction} << 32) >> 64);
#endif
  }

  // Takes one of 2^bits equal parts. If there are fewer keys than that, neighbours share one.
  FGC_INLINE void divide(u64 part, int bits) {
    if (size_ == 0) {
      return;
    }
    const int lacking = bits - (bit_length(size_) - 1);
    size_ = lacking > 0 ? 0 : size_ >> bits;
    low_ += lacking <= 0 ? part * size_ : lacking < 64 ? part >> lacking : 0;
  }

  u64 low_ = 0;
  u64 size_ = kMaxKey;
};

// What a sample's slice shows of whether a plan's keys would tie though their slices differ.
struct TieProbe {
  static constexpr u32 kSlices = 256;

  u32 keyed;  // A hash of the columns that the key covers,
  u32 later;  // of a few of the others,
  u32 next;   // and of a few that a fitted key would reach at a bit each, if the slices are longer.

  // Requires an incomplete plan, whose key covers `columns` columns.
  static FGC_INLINE TieProbe of(const SliceView& view, const char* slice, int columns) {
    constexpr int kLater = 8;
    return with_width(view.codec.width, [&](auto zero) {
      const auto mix = [&](u64 hash, i64 column) {
        hash = (hash ^ view.code<decltype(zero)>(slice, column)) * 0x9e3779b97f4a7c15ULL;
        return hash ^ hash >> 32;
      };
      u64 keyed = 0;
      u64 later = 0;
      FGC_UNROLL_BY_4
      for (int column = 0; column < columns; ++column) {
        keyed = mix(keyed, column);
      }
      const i64 step = max<i64>((view.length - columns) / kLater, 1);
      FGC_UNROLL
      for (int k = 0; k < kLater; ++k) {
        later = mix(later, max<i64>(view.length - 1 - k * step, columns));
      }
      u64 next = 0;
      if (view.length > 128) {
        next = mix(mix(mix(mix(next, 39), 47), 55), 63);
      }
      return TieProbe{static_cast<u32>(keyed), static_cast<u32>(later), static_cast<u32>(next)};
    });
  }

  FGC_INLINE bool clashes(const TieProbe& other) const {
    return keyed == other.keyed && later != other.later;
  }
};

}  // namespace flaggems_cpp
