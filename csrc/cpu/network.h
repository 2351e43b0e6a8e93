// A bitonic sorting network for 32-bit keys that are held in vectors.
#pragma once

#include "cpu/vectors.h"

namespace flaggems_cpp::cpu {

// Key i lies in row i % kRows, at lane i / kRows. The network mostly compares keys that are close
// together, and those then share a lane, so that no shuffle is needed.
template <int kRows, int kLanes>
class Network {
 public:
  static constexpr int kKeys = kRows * kLanes;

  // `from` and `to` may be the same.
  static FGC_INLINE void sort(const u32* from, u32* to) {
    Row rows[kRows];
    unrolled<kRows>([&](auto row) { std::memcpy(&rows[row], from + row * kLanes, sizeof(Row)); });
    // Each level merges sorted runs of 2^level keys in pairs.
    unrolled<std::countr_zero(u32{kKeys})>([&]<i64 kLevel>(Constant<kLevel>) {
      compare<(2 << kLevel) - 1>(rows);
      unrolled<kLevel>(
          [&]<i64 kStep>(Constant<kStep>) { compare<1 << (kLevel - 1 - kStep)>(rows); });
    });
    transpose(rows);
    unrolled<kRows>([&](auto row) { std::memcpy(to + row * kLanes, &rows[row], sizeof(Row)); });
  }

 private:
  using Row = Vector<u32, kLanes>;

  static FGC_INLINE void order(Row& low, Row& high) {
    const Row a = low;
    const Row b = high;
    low = a < b ? a : b;
    high = a < b ? b : a;
  }

  // Puts keys i and i ^ kFlip in order, for every i.
  template <u32 kFlip>
  static FGC_INLINE void compare(Row (&rows)[kRows]) {
    constexpr int kRowFlip = kFlip % kRows;
    constexpr int kLaneFlip = kFlip / kRows;
#pragma GCC unroll 16
    for (int row = 0; row < kRows; ++row) {
      if (row > (row ^ kRowFlip)) {
        continue;
      }
      if constexpr (kLaneFlip == 0) {
        order(rows[row], rows[row ^ kRowFlip]);
      } else {
        order_across<kLaneFlip, kRowFlip == 0>(rows[row], rows[row ^ kRowFlip]);
      }
    }
  }

  // Puts lane i of `own` and lane i ^ kFlip of `other` in order.
  template <int kFlip, bool kSameRow>
  static FGC_INLINE void order_across(Row& own, Row& other) {
    const auto flipped = [](int i) { return i ^ kFlip; };
    const auto blended = [](int i) { return i < (i ^ kFlip) ? i : kLanes + i; };
    Row low = own;
    Row high;
    shuffle(other, other, flipped, high);
    order(low, high);
    shuffle(low, high, blended, own);
    if constexpr (!kSameRow) {
      shuffle(high, low, blended, other);
      shuffle(other, other, flipped, other);
    }
  }
};

}  // namespace flaggems_cpp::cpu
