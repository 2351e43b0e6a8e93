// Finds the buckets of keys among splitters in shared memory.
#pragma once

#include "core/floats.h"
#include "cuda/primitives/block.cuh"
#include "cuda/primitives/loops.cuh"

namespace flaggems_cpp::cuda {

// The range of the splitters is cut into equal zones, and each zone into equal parts, the more the
// more splitters it has. A shortcut for each part names the buckets that overlap it, and a search
// covers only those. This lies in shared memory.
template <u32 kBlockThreads>
class BucketSearch {
 public:
  // The splitters must be in place, with a barrier since. Ends with a barrier.
  FGC_DEVICE void build(const u64* splitters, u32 count) {
    Scale scale = Scale::of(splitters, count);
    const u32 parts = min(8 * count + 2 * kZones, u32{kMostParts});
    const auto each_splitter = [&](auto f) {
      __syncthreads();
      block_for<kBlockThreads>(count - 1, [&](u32 b) { f(scale.position(splitters[b + 1])); });
      __syncthreads();
    };
    block_for<kBlockThreads>(kZones, [&](u32 zone) { zone_[zone] = 0; });
    block_for<kBlockThreads>(parts, [&](u32 part) { shortcut_[part] = 0; });
    each_splitter([&](u32 position) { atomicAdd(&zone_[position >> 16], 1U); });
    const u32 held = threadIdx.x < kZones ? zone_[threadIdx.x] : 0;
    // If no zone is crowded, all get as many parts, and a search need not look that up.
    const bool crowded = block_any(held > 3 * (parts / kZones) || scale.shift < 0);
    scale.even_parts = crowded ? 0 : parts / kZones;
    if (threadIdx.x == 0) {
      scale_ = scale;
    }
    const u32 own = threadIdx.x >= kZones ? 0
                    : crowded             ? 1 + held * (parts - kZones) / count
                                          : scale.even_parts;
    const u32 first = block_scan<kBlockThreads>(own).before;
    if (threadIdx.x < kZones) {
      zone_[threadIdx.x] = first << 16 | own;
    }
    each_splitter([&](u32 position) { atomicAdd(&shortcut_[part_at(position)], 1U); });
    scan_array<kBlockThreads>(
        parts, [&](u32 p) { return shortcut_[p]; },
        [&](u32 p, u32 before) { shortcut_[p] = (before + shortcut_[p]) << 16 | before; });
  }

  // For each key, the last bucket whose splitter is at most that. The searches go in step, so that
  // their loads overlap. `repeats` tells that some buckets share a frequent splitter.
  template <u32 kKeys>
  FGC_DEVICE void find(const u64* splitters, const u64 (&key)[kKeys], u32 (&bucket)[kKeys],
                       bool repeats) const {
    const Scale scale = scale_;
    u32 part[kKeys];
    const auto locate = [&](auto part_of) {
      FGC_UNROLL
      for (u32 k = 0; k < kKeys; ++k) {
        part[k] = part_of(key[k]);
      }
    };
    if (scale.even_parts != 0) {
      locate([&](u64 own) { return scale.linear(own) * scale.even_parts >> 16; });
    } else if (scale.shift >= 0) {
      locate([&](u64 own) { return part_at(scale.linear(own)); });
    } else {
      locate([&](u64 own) { return part_at(scale.logarithmic(own)); });
    }
    u32 last[kKeys];
    u32 spans = 0;
    FGC_UNROLL
    for (u32 k = 0; k < kKeys; ++k) {
      const u32 both = shortcut_[part[k]];
      bucket[k] = both & 0xffff;
      last[k] = both >> 16;
    }
    // One copy of it would hold up the whole warp for a search among all those buckets.
    if (repeats) {
      FGC_UNROLL
      for (u32 k = 0; k < kKeys; ++k) {
        bucket[k] = splitters[last[k]] <= key[k] ? last[k] : bucket[k];
      }
    }
    FGC_UNROLL
    for (u32 k = 0; k < kKeys; ++k) {
      spans |= last[k] - bucket[k];
    }
    FGC_NO_UNROLL
    for (u32 step = (1U << bit_length(spans)) / 2; step != 0; step /= 2) {
      u32 tried[kKeys];
      u64 splitter[kKeys];
      FGC_UNROLL
      for (u32 k = 0; k < kKeys; ++k) {
        // Keys that are done read one address, which costs no bank conflicts.
        tried[k] = bucket[k] + step <= last[k] ? bucket[k] + step : 0;
        splitter[k] = splitters[tried[k]];
      }
      FGC_UNROLL
      for (u32 k = 0; k < kKeys; ++k) {
        bucket[k] = splitter[k] <= key[k] ? max(bucket[k], tried[k]) : bucket[k];
      }
    }
  }

 private:
  static constexpr u32 kZones = 256;
  static constexpr u32 kMostParts = 4 * kBlockThreads;
  static constexpr u32 kLastPosition = (kZones << 16) - 1;

  // Gives keys positions that never fall as they rise: the zone above 16 bits within it.
  struct alignas(16) Scale {
    u64 lowest;
    // Negative for a logarithmic scale, which suits Zipf's law, and spreads out a short range.
    int shift;
    u32 even_parts = 0;  // Those of a zone, if all have as many.

    static FGC_DEVICE Scale of(const u64* splitters, u32 count) {
      const u64 lowest = splitters[min(count - 1, 1U)];
      const u64 span = splitters[count - 1] - lowest;
      const bool skewed = splitters[count / 2] - lowest < span / kZones;
      return {lowest, skewed || span < kLastPosition / 8
                          ? -1
                          : max(bit_length(span) - bit_length(kLastPosition), 0)};
    }

    FGC_DEVICE u32 position(u64 key) const { return shift < 0 ? logarithmic(key) : linear(key); }

    // Four zones to an octave.
    FGC_DEVICE u32 logarithmic(u64 key) const {
      constexpr u32 kOne = 127 << 23;
      const float offset = key <= lowest ? 1 : static_cast<float>(key - lowest);
      return min((same_bits<u32>(offset) - kOne) >> 5, u32{kLastPosition});
    }

    FGC_DEVICE u32 linear(u64 key) const {
      const u64 offset = key - lowest;
      return key < lowest ? 0 : static_cast<u32>(min<u64>(offset >> shift, kLastPosition));
    }
  };

  FGC_DEVICE u32 part_at(u32 position) const {
    const u32 zone = zone_[position >> 16];
    return (zone >> 16) + ((position & 0xffff) * (zone & 0xffff) >> 16);
  }

  Scale scale_;
  u32 zone_[kZones];          // Its first part above the number of them.
  u32 shortcut_[kMostParts];  // The last bucket above the first.
};

}  // namespace flaggems_cpp::cuda
