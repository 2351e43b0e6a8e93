// A set of slices with a hash table over them: what index_of builds for a call, and an Index keeps.
#pragma once

#include <random>

#include "core/row_hash.h"

namespace flaggems_cpp {

// Drawn once, so that no fixed input can make probes long.
inline const HashSeed& process_seed() {
  static const HashSeed seed = [] {
    std::random_device draw;
    return HashSeed{draw(), {draw() | 1, draw() | 1, draw() | 1, draw() | 1}};
  }();
  return seed;
}

// The positions in a set whose slices were removed, in ascending order.
struct Holes {
  const u32* positions = nullptr;
  u32 count = 0;

  FGC_INLINE bool have(u32 position) const {
    u32 at = 0;
    for (u32 left = count; left > 1; left -= left / 2) {
      at += positions[at + left / 2] <= position ? left / 2 : 0;
    }
    return count != 0 && positions[at] == position;
  }

  // Where the k-th new slice goes, in a set that ends at `end`.
  FGC_INLINE u32 for_newcomer(u32 k, u32 end) const {
    return k < count ? positions[k] : end + k - count;
  }
};

// Entries never move, and a search takes one for a slice from `slices.count` on as an empty slot.
// So a copy of this reference stays the same set while more slices are being appended.
struct SliceSet {
  SliceView slices;
  u32* slots;
  SlotFormat format;
  bool equal_nan;
  u32 capacity = 0;  // The slices that it has room for, if it owns their memory.
  Holes holes{};

  // True if a slice that holds a NaN is always new, and never found.
  FGC_INLINE bool nan_differs() const { return !equal_nan && slices.codec.kind == Kind::kFloat; }
};

// What adding a batch tells of each of its slices.
struct Added {
  i64* positions;
  bool* fresh;  // Whether the set lacked it, if that is wanted.
};

// The owner of a set that is being added to.
class Room {
 public:
  Room() = default;
  Room(const Room&) = delete;
  Room& operator=(const Room&) = delete;
  virtual ~Room() = default;

  // The set with this many more slices, which the caller must write and enter. If its slots are
  // other ones than before, it has moved: it has the earlier slices, but the slots are not written
  // yet. Its holes are the earlier ones. Throws if there is no room.
  virtual SliceSet make(u32 added) = 0;
};

}  // namespace flaggems_cpp
