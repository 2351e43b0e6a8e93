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
      : words_(ceil_div<i64>(static_cast<i64>(key_space), 64)),
        parts_(machine, words_, 2 + min<i64>(count / words_, 16)) {
    const Ranges markers(machine, count, 2, 3 * count / (2 * words_));
    marks_ = machine.buffer<u64>(markers.tasks() * words_);
    ranks_ = machine.buffer<u32>(words_);
    markers.each([&](i64 task, i64 begin, i64 end) {
      vectorized<32>([=, own = &marks_[task * words_], words = words_] {
        std::fill_n(own, words, 0);
        for (i64 i = begin; i < end; ++i) {
          const u32 key = key_at(i);
          own[key / 64] |= u64{1} << (key % 64);
        }
      });
    });
    before_ = parts_.scan([&](i64 begin, i64 end) {
      return vectorized<32>([=, merged = marks_.get(), tasks = markers.tasks(), words = words_] {
        for (i64 task = 1; task < tasks; ++task) {
          for (i64 word = begin; word < end; ++word) {
            merged[word] |= merged[task * words + word];
          }
        }
        u32 marked = 0;
        for (i64 word = begin; word < end; ++word) {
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
    parts_.each([&](i64 task, i64 begin, i64 end) {
      vectorized<32>(
          [=, marks = marks_.get(), ranks = ranks_.get(), next = before_[task]]() mutable {
            for (; begin < end; begin += kBatch) {
              Unlisted words[kBatch];
              i64 count = 0;
              for (i64 word = begin, last = min(begin + kBatch, end); word < last; ++word) {
                const u64 bits = marks[word];
                ranks[word] = next;
                words[count] = {bits, static_cast<u32>(64 * word), next};
                count += bits != 0 ? 1 : 0;
                next += std::popcount(bits);
              }
              list(words, keys != nullptr ? count : 0, keys);
            }
          });
    });
  }

  u32 rank(u32 key) const {
    return ranks_[key / 64] + std::popcount(marks_[key / 64] & ((u64{1} << (key % 64)) - 1));
  }

 private:
  static constexpr i64 kBatch = 256;

  // The keys of a word that are still to be listed.
  struct Unlisted {
    u64 bits;
    u32 first_key;
    u32 rank;
  };

  // Each round takes one key from every word that has any: a loop over one word's keys would end
  // where no processor could predict.
  template <class Key>
  static void list(Unlisted* words, i64 count, Key* keys) {
    while (count > 0) {
      i64 left = 0;
      for (i64 k = 0; k < count; ++k) {
        const auto [bits, first_key, rank] = words[k];
        keys[rank] = first_key + std::countr_zero(bits);
        words[left] = {bits & (bits - 1), first_key, rank + 1};
        left += (bits & (bits - 1)) != 0 ? 1 : 0;
      }
      count = left;
    }
  }

  i64 words_;
  Ranges parts_;             // Of the words, which cost more the more keys they hold.
  Buffer<u64> marks_;        // The tasks' bitmaps, of which the first becomes their union.
  Buffer<u32> ranks_;        // Keys before each word,
  std::vector<u32> before_;  // and before each of the parts.
};

}  // namespace flaggems_cpp::cpu
