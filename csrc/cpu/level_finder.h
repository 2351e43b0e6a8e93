// A hash table that finds nearly all of a column's levels by an element's bits, without a branch.
#pragma once

#include <algorithm>
#include <vector>

#include "core/key_model.h"

namespace flaggems_cpp::cpu {

// An Entry's `code` holds the bits of its level. There are 1 to ModelShape::kModelLevels of them.
template <class Entry>
class LevelFinder {
 public:
  // The table as a value that can stay in registers.
  struct Handle {
    const Entry* entries;
    const u8* slots;
    u64 factor;
    int shift;

    // The only entry that is likely to have these bits.
    const Entry& candidate(u64 raw) const { return entries[slots[raw * factor >> shift]]; }
  };

  LevelFinder() = default;
  explicit LevelFinder(std::vector<Entry> entries)
      : entries_(std::move(entries)),
        shift_(64 - min(2 * bit_length(u64{entries_.size()}), kMostSlotBits)),
        slots_(u64{1} << (64 - shift_)) {
    constexpr u32 kTries = 8;
    const auto found = [&](const Entry& entry) {
      return &handle().candidate(entry.code) == &entry;
    };
    for (u32 attempt = 0; attempt < kTries; ++attempt) {
      factor_ = finish_hash(attempt + 1) | 1;
      for (std::size_t index = 0; index < entries_.size(); ++index) {
        slots_[entries_[index].code * factor_ >> shift_] = static_cast<u8>(index);
      }
      if (std::ranges::all_of(entries_, found)) {
        break;
      }
    }
  }

  Handle handle() const { return {entries_.data(), slots_.data(), factor_, shift_}; }

 private:
  static constexpr int kMostSlotBits = 13;

  std::vector<Entry> entries_;
  int shift_ = 0;
  std::vector<u8> slots_;
  u64 factor_ = 0;
};

}  // namespace flaggems_cpp::cpu
