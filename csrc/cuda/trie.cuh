// Sorts a block's keys into cells of equal ones, a few bits at a time, in shared memory.
//
// Each level is a bitmap with a bit for every cell and next digit. The set bits are the new cells,
// and a prefix sum numbers them in order. The cost depends on the keys' width, and hardly on their
// distribution.
#pragma once

#include "cuda/grid.cuh"

namespace flaggems_cpp::cuda::inline FGC_SHAPE {

// Groups of four words that a thread scans. An odd number avoids bank conflicts.
inline constexpr u32 kTrieQuads = 3;
inline constexpr u32 kGuides = 256;

struct BlockRankMemory {
  union {
    struct {
      uint4 bits[kTrieQuads * kThreads];
      uint2 before[kTrieQuads * kThreads];  // 16 bits for each word.
    } level;
    struct {
      u32 size[kBlockCapacity];
      u32 tag[kBlockCapacity];
    } cells;
    u64 key[kBlockCapacity];
    // A caller's positions, which are read before anything is written. No ranking takes more than
    // half of them.
    u32 listed[2 * kBlockCapacity];
  };
  u64 guide[kGuides];  // These outlast a ranking.
};

// Thread t of a block owns items t + k * kThreads.
class Owned {
 public:
  FGC_DEVICE explicit Owned(u32 items) : count_((items + kThreads - 1 - threadIdx.x) / kThreads) {}

  // Calls f(k), unrolled so that k can index registers.
  template <class F>
  FGC_DEVICE void each(F f) const {
    FGC_UNROLL
    for (u32 k = 0; k < kItems; ++k) {
      if (k >= count_) {
        break;
      }
      f(k);
    }
  }

  // Sets array[k] to f(k), and the rest to zero. Having no branches, it keeps all loads in flight.
  template <class T, class F>
  FGC_DEVICE void fill(T (&array)[kItems], F f) const {
    FGC_UNROLL
    for (u32 k = 0; k < kItems; ++k) {
      array[k] = k < count_ ? f(k) : 0;
    }
  }

  static FGC_DEVICE u32 item(u32 k) { return threadIdx.x + k * kThreads; }

 private:
  u32 count_;
};

// Every function starts with a barrier, and then takes over the shared memory.
class Trie {
 public:
  using Words = u32[kItems];

  FGC_DEVICE explicit Trie(u32 count) : count_(count), owned_(count) {}

  FGC_DEVICE u32 cells() const { return cells_; }
  FGC_DEVICE u32 cell(u32 k) const { return cell_[k]; }
  FGC_DEVICE bool all_alone() const { return cells_ == count_; }

  // Splits the cells by words of `bits` bits.
  FGC_DEVICE void split(const Words& words, int bits) {
    while (bits > 0 && !all_alone()) {
      bits = descend(words, bits);
    }
  }

  // The same for words that mostly agree within a cell: it skips the bits in which all do.
  FGC_DEVICE void split_sparingly(const Words& words) {
    for (int bits = 32; bits > 0 && !all_alone();) {
      bits = bit_length(differing_bits(words));
      bits = bits > 0 ? descend(words, bits) : 0;
    }
  }

 private:
  FGC_DEVICE u32 differing_bits(const Words& words) const {
    u32* const some_member = stage_memory<BlockRankMemory>().cells.tag;
    __syncthreads();
    owned_.each([&](u32 k) { atomicExch(&some_member[cell_[k]], words[k]); });
    __syncthreads();
    u32 bits = 0;
    owned_.each([&](u32 k) { bits |= some_member[cell_[k]] ^ words[k]; });
    return block_or(bits);
  }

  // Splits the cells by as many of the lowest `left` bits as fit, from the top. Returns the rest.
  FGC_DEVICE int descend(const Words& words, int left) {
    auto& level = stage_memory<BlockRankMemory>().level;
    const u32 room = 128 * kThreads * (count_ > 2 * kThreads ? kTrieQuads : 1);
    int bits = bit_length(room) - bit_length(cells_);
    bits = lesser(cells_ << bits > room ? bits - 1 : bits, left);
    left -= bits;
    const u32 quads = ceil_div(cells_ << bits, 128U);
    __syncthreads();
    FGC_NO_UNROLL
    for (u32 quad = threadIdx.x; quad < quads; quad += kThreads) {
      level.bits[quad] = uint4{0, 0, 0, 0};
    }
    __syncthreads();
    u32* const marks = reinterpret_cast<u32*>(level.bits);
    const u32 mask = (1U << bits) - 1;
    owned_.each([&](u32 k) {
      cell_[k] = cell_[k] << bits | (words[k] >> left & mask);
      atomicOr(&marks[cell_[k] / 32], 1U << (cell_[k] % 32));
    });
    __syncthreads();
    cells_ = quads > kThreads ? number<kTrieQuads>(quads) : number<1>(quads);
    __syncthreads();
    const u16* before = reinterpret_cast<const u16*>(level.before);
    owned_.each([&](u32 k) {
      cell_[k] = before[cell_[k] / 32] + count_below(marks[cell_[k] / 32], cell_[k] % 32);
    });
    return left;
  }

  // Notes the marks before each word, and returns their total.
  template <u32 kQuads>
  static FGC_DEVICE u32 number(u32 quads) {
    auto& level = stage_memory<BlockRankMemory>().level;
    uint2 before[kQuads] = {};
    u32 sum = 0;
    FGC_UNROLL
    for (u32 k = 0, quad = kQuads * threadIdx.x; k < kQuads; ++k, ++quad) {
      if (quad < quads) {
        const uint4 marks = level.bits[quad];
        const u32 one = sum + __popc(marks.x);
        const u32 two = one + __popc(marks.y);
        const u32 three = two + __popc(marks.z);
        before[k] = uint2{sum | one << 16, two | three << 16};
        sum = three + __popc(marks.w);
      }
    }
    const Scan scan = block_scan(sum);
    const u32 both = scan.before * 0x10001U;
    FGC_UNROLL
    for (u32 k = 0, quad = kQuads * threadIdx.x; k < kQuads; ++k, ++quad) {
      if (quad < quads) {
        level.before[quad] = uint2{before[k].x + both, before[k].y + both};
      }
    }
    return scan.total;
  }

  u32 count_;
  Owned owned_;
  u32 cells_ = 1;
  Words cell_ = {};
};

}  // namespace flaggems_cpp::cuda::inline FGC_SHAPE
