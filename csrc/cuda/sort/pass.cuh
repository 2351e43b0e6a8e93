// A pass of the partition: the tiles that it takes its keys in, the bins that it moves them to, and
// its record of where each went.
//
// One pass moves the keys straight to their buckets. With many buckets a tile would have only a few
// keys for each, so a first pass moves them to bins of many buckets. Each of those is a *segment*
// of the second pass's input.
#pragma once

#include "cuda/primitives/cache.cuh"
#include "cuda/sort/buckets.cuh"

namespace flaggems_cpp::cuda {

struct Tile {
  u32 segment;
  u32 begin;  // In the pass's input; a multiple of 32.
  u32 count;
};

// Every segment is cut into as many tiles, of about one size.
struct Tiles {
  u32 segments;
  u32 per_segment;
  u32 length;      // Of a segment, gaps included.
  Span<u32> fill;  // The keys of each, if it has gaps.

  FGC_INLINE u32 count() const { return segments * per_segment; }
  FGC_INLINE u32 largest() const { return size_for(length); }

  FGC_DEVICE Tile operator[](u32 tile) const {
    const u32 segment = tile / per_segment;
    const u32 keys = fill ? fill[segment] : length;
    const u32 size = size_for(keys);
    const u32 begin = tile % per_segment * size;
    return {segment, segment * length + begin, min(size, keys - min(begin, keys))};
  }

 private:
  FGC_INLINE u32 size_for(u32 keys) const { return ceil_div(keys, 32 * per_segment) * 32; }
};

// Where a key of a tile goes.
struct Destination {
  static constexpr u32 kCopy = 1 << 15;  // It is only counted.
  static constexpr u32 kWide = 1 << 14;  // Its bin keeps high words.

  u32 word;  // The bin within the segment, above the flags, above the key's number in the tile.

  FGC_DEVICE u32 bin() const { return word >> 16; }
  FGC_DEVICE u32 key() const { return word & (kWide - 1); }
  FGC_DEVICE bool is_copy() const { return (word & kCopy) != 0; }

  // With the low bits of `number` as the key's.
  FGC_DEVICE Destination with(u32 number) const {
    return {(word & ~(kWide - 1)) | (number & (kWide - 1))};
  }
};

// When the slots get tags.
enum class Tags : u8 {
  kNever,
  kAlways,
  kWithoutCopies,  // Unless the sort counts those.
  kIfUndecodable,  // For whole slices. A pass knows that beforehand only if it counts copies.
};

struct Pass {
  Tiles tiles;
  u32 bins;      // For each segment.
  u32 step;      // Buckets in a bin.
  u32 capacity;  // Slots of a bin.
  Span<u32> fill;
  KeySlots slots;
  // The record, if it is wanted. A tile's destinations stand in the order of their bins. The one at
  // position p of that order is for slot p + the shift of its tile and bin.
  Span<u32> destinations;
  Span<u32> shifts;

  // The first bucket of a bin.
  FGC_DEVICE u32 bucket(u32 segment, u32 bin) const { return (segment * bins + bin) * step; }

  FGC_DEVICE u32& shift(u32 tile, u32 bin) const { return shifts[tile * bins + bin]; }

  // A block of kMostThreads calls this.
  FGC_DEVICE void prefetch_record(const Tile& tile) const {
    prefetch_range<kMostThreads>(destinations, tile.begin, tile.count);
  }
};

}  // namespace flaggems_cpp::cuda
