// A set of 32-bit keys that gives each its rank.
#pragma once

#include <algorithm>
#include <bit>

#include "cpu/parallel.h"

namespace flaggems_cpp::cpu {

class Bitmap {
 public:
  // Holds key_at(i) for i < count, all below `key_space`. Each task marks a bitmap of its own.
  template <class KeyAt>
  Bitmap(const Machine& machine, u64 key_space, i64 count, KeyAt key_at)
      : words_(ceil_div<i64>(static_cast<i64>(key_space), 32)),
        parts_(machine, words_, 1),
        entries_(machine.buffer<Entry>(words_)) {
    const Ranges markers(machine, count, 2, 3 * count / words_);
    const Buffer<u32> marks = machine.buffer<u32>(markers.tasks() * words_);
    markers.each([&](i64 task, i64 begin, i64 end) {
      u32* const own = &marks[task * words_];
      std::fill_n(own, words_, 0);
      for (i64 i = begin; i < end; ++i) {
        const u32 key = key_at(i);
        own[key / 32] |= 1U << (key % 32);
      }
    });
    before_ = parts_.scan([&](i64 begin, i64 end) {
      return vectorized([&, merged = marks.get(), entries = entries_.get()] {
        for (i64 task = 1; task < markers.tasks(); ++task) {
          for (i64 word = begin; word < end; ++word) {
            merged[word] |= merged[task * words_ + word];
          }
        }
        u32 marked = 0;
        for (i64 word = begin; word < end; ++word) {
          entries[word] = {merged[word], marked};
          marked += std::popcount(merged[word]);
        }
        return marked;
      });
    });
  }

  u32 size() const { return before_.back(); }

  // Must come before rank(). If `keys` is set, it gets the keys in order.
  template <class Key>
  void number(Key* keys) {
    parts_.each([&, entries = entries_.get()](i64 task, i64 begin, i64 end) {
      const u32 before = before_[task];
      for (i64 word = begin; before != 0 && word < end; ++word) {
        entries[word].before += before;
      }
      Key* next = keys == nullptr ? nullptr : keys + before;
      for (i64 word = begin; next != nullptr && word < end; ++word) {
        for (u32 bits = entries[word].bits; bits != 0; bits &= bits - 1) {
          *next++ = 32 * static_cast<Key>(word) + std::countr_zero(bits);
        }
      }
    });
  }

  u32 rank(u32 key) const {
    const Entry entry = entries_[key / 32];
    return entry.before + std::popcount(entry.bits & ((1U << (key % 32)) - 1));
  }

 private:
  struct Entry {
    u32 bits;
    u32 before;
  };

  i64 words_;
  Ranges parts_;
  Buffer<Entry> entries_;
  std::vector<u32> before_;  // Keys before each of the parts.
};

}  // namespace flaggems_cpp::cpu
