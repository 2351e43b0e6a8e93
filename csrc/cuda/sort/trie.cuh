// Sorts a block's keys into cells of equal ones, a few bits at a time, in shared memory.
//
// Each level is a bitmap with a bit for every cell and next digit. The set bits are the new cells,
// and a prefix sum numbers them in order. The cost depends on the keys' width, and hardly on their
// distribution.
#pragma once

#include "cuda/primitives/block.cuh"
#include "cuda/primitives/loops.cuh"

namespace flaggems_cpp::cuda {

// Thread t of a block owns items t + k * kThreads.
template <class Policy>
class ThreadItems {
 public:
  FGC_DEVICE explicit ThreadItems(u32 items)
      : count_((items + Policy::kThreads - 1 - threadIdx.x) / Policy::kThreads) {
    FGC_ASSERT(items <= Policy::kCapacity);
  }

  // Calls f(k), unrolled so that k can index registers.
  template <class F>
  FGC_DEVICE void each(F f) const {
    FGC_UNROLL
    for (u32 k = 0; k < Policy::kItems; ++k) {
      if (k >= count_) {
        break;
      }
      f(k);
    }
  }

  // Likewise, but also for a few k past the last item, so that the calls' loads overlap.
  template <class F>
  FGC_DEVICE void each_and_more(F f) const {
    constexpr u32 kTogether = 4;
    FGC_UNROLL
    for (u32 k = 0; k < Policy::kItems; ++k) {
      if (k % kTogether == 0 && k >= count_) {
        break;
      }
      f(k);
    }
  }

  // Calls f(k, whether the thread has that item) with whole warps, which end each call together.
  template <class F>
  FGC_DEVICE void each_in_step(F f) const {
    const u32 most = __shfl_sync(kAllLanes, count_, 0);
    FGC_UNROLL
    for (u32 k = 0; k < Policy::kItems; ++k) {
      if (k >= most) {
        break;
      }
      f(k, k < count_);
      __syncwarp();
    }
  }

  // Sets array[k] to f(k), and the rest to zero. Having no branches, it keeps all loads in flight.
  template <class T, class F>
  FGC_DEVICE void fill(T (&array)[Policy::kItems], F f) const {
    FGC_UNROLL
    for (u32 k = 0; k < Policy::kItems; ++k) {
      array[k] = k < count_ ? f(k) : 0;
    }
  }

  static FGC_DEVICE u32 item(u32 k) { return threadIdx.x + k * Policy::kThreads; }

 private:
  u32 count_;
};

template <class Policy>
union TrieMemory {
  // Groups of four words of a level's bitmap: as many as fit, with their sums and gaps, in 8 bytes
  // a key.
  static constexpr u32 kFullQuads = Policy::kItems / 3 * Policy::kThreads;
  static constexpr u32 kQuads = kFullQuads + kFullQuads / 30;

  struct {
    uint4 marks[kQuads];
    uint2 before[kQuads];  // 16 bits for each word.
  } level;
  // Between levels, two words for each cell.
  struct {
    u32 size[Policy::kCapacity];
    u32 value[Policy::kCapacity];
  } cells;
  u64 key[Policy::kCapacity];
};

// Every function starts after a barrier, and then takes over the shared memory.
template <class Policy>
class Trie {
 public:
  static constexpr u32 kThreads = Policy::kThreads;
  using Words = u32[Policy::kItems];
  using Memory = TrieMemory<Policy>;
  static constexpr int kNever = 64;

  FGC_DEVICE Trie(Memory& memory, u32 count)
      : memory_(memory), count_(count), owned_(count), cells_(min(count, 1U)) {}

  FGC_DEVICE Memory& memory() const { return memory_; }
  FGC_DEVICE const ThreadItems<Policy>& owned() const { return owned_; }
  FGC_DEVICE u32 cells() const { return cells_; }
  FGC_DEVICE u32 cell(u32 k) const { return cell_[k]; }
  FGC_DEVICE bool all_alone() const { return cells_ == count_; }

  // Splits the cells by the words' lowest `bits` bits. From some level on, it first looks for the
  // bits in which the words agree within every cell, and skips them.
  FGC_DEVICE void split(const Words& words, int bits, int sparing_from = kNever) {
    FGC_NO_UNROLL
    for (int level = 0; bits > 0 && !all_alone(); ++level) {
      bits = level >= sparing_from ? bit_length(differing_bits(words)) : bits;
      bits = bits > 0 ? descend(words, bits) : 0;
    }
  }

  // Likewise, but it stops once a level has set so few apart that the next would likely find none.
  FGC_DEVICE void split_most(const Words& words, int bits) {
    FGC_NO_UNROLL
    while (bits > 0 && !all_alone()) {
      const u32 before = cells_;
      const int left = descend(words, bits);
      bits = before == 1 || 4 * (cells_ - before) >> (bits - left) != 0 ? left : 0;
    }
  }

  // Takes over cells that were found in another way.
  template <class CellOf>
  FGC_DEVICE void set_cells(u32 cells, CellOf cell_of) {
    cells_ = cells;
    owned_.each_in_step([&](u32 k, bool owns) {
      if (owns) {
        cell_[k] = cell_of(k);
      }
    });
  }

  // The first split: by the offsets of some numbers from `base`, which have `bits` bits. low(k)
  // loads a number's low word and, if there are over 32, high(k) its high word. If there are not,
  // `words` keeps the offsets.
  template <class Low, class High>
  FGC_DEVICE void split_numbers(Words& words, u64 base, int bits, Low low, High high) {
    constexpr int kLevelBits = 6;
    const int shift = max(bits - 32, 0);
    if (shift > 0) {
      owned_.fill(words, low);
      owned_.fill(cell_, high);
      FGC_UNROLL
      for (u32 k = 0; k < Policy::kItems; ++k) {
        words[k] = static_cast<u32>(((u64{cell_[k]} << 32 | words[k]) - base) >> shift);
        cell_[k] = 0;
      }
    }
    FGC_NO_UNROLL
    for (bool top = true; top || (shift > 0 && !all_alone()); top = false) {
      if (!top || shift == 0) {
        owned_.fill(words, low);
        FGC_UNROLL
        for (u32& word : words) {
          word -= static_cast<u32>(base);
        }
      }
      // Of numbers this wide, two levels set apart most that differ.
      split(words, top ? bits - shift : shift, shift <= kLevelBits ? kNever : top ? 2 : 0);
      if (!top) {
        break;
      }
    }
  }

  // Leaves each cell's size in cells.size. Bit k of the result says that item k leads its cell; one
  // member of each does.
  FGC_DEVICE u32 count_members() const {
    __syncthreads();
    block_for<kThreads>(cells_, [&](u32 cell) { memory_.cells.size[cell] = 0; });
    __syncthreads();
    u32 leads = 0;
    owned_.each([&](u32 k) {
      leads |= (atomicAdd(&memory_.cells.size[cell_[k]], 1U) == 0 ? 1U : 0U) << k;
    });
    __syncthreads();
    return leads;
  }

  // After count_members(), puts the number of smaller keys above each cell's size.
  FGC_DEVICE void find_starts() const {
    u32* const size = memory_.cells.size;
    __syncthreads();
    scan_array<kThreads>(
        cells_, [&](u32 cell) { return size[cell]; },
        [&](u32 cell, u32 before) { size[cell] |= before << 16; });
  }
  FGC_DEVICE u32 size_of(u32 cell) const { return memory_.cells.size[cell] & 0xffff; }
  FGC_DEVICE u32 start_of(u32 cell) const { return memory_.cells.size[cell] >> 16; }

  // Leaves in cells.value the word of some member of each cell.
  FGC_DEVICE void pick(const Words& words) const {
    __syncthreads();
    owned_.each([&](u32 k) { atomicExch(&memory_.cells.value[cell_[k]], words[k]); });
    __syncthreads();
  }

  // The same where the members of a cell agree, so that their stores need not take turns.
  FGC_DEVICE void pick_common(const Words& words) const {
    __syncthreads();
    owned_.each([&](u32 k) { memory_.cells.value[cell_[k]] = words[k]; });
    __syncthreads();
  }

  // Likewise the number of the item that leads it. This must directly follow count_members().
  FGC_DEVICE void pick_leaders(u32 leads) const {
    owned_.each([&](u32 k) {
      if ((leads >> k & 1) != 0) {
        memory_.cells.value[cell_[k]] = ThreadItems<Policy>::item(k);
      }
    });
    __syncthreads();
  }

  // Likewise the smallest word.
  FGC_DEVICE void pick_smallest(const Words& words) const {
    __syncthreads();
    block_for<kThreads>(cells_, [&](u32 cell) { memory_.cells.value[cell] = kNone; });
    __syncthreads();
    owned_.each([&](u32 k) { atomicMin(&memory_.cells.value[cell_[k]], words[k]); });
    __syncthreads();
  }
  FGC_DEVICE u32 picked(u32 cell) const { return memory_.cells.value[cell]; }

 private:
  FGC_DEVICE u32 differing_bits(const Words& words) const {
    pick(words);
    u32 bits = 0;
    owned_.each([&](u32 k) { bits |= picked(cell_[k]) ^ words[k]; });
    return block_or<kThreads>(bits);
  }

  // Where a bit lies in a level. Gaps keep keys with regular steps from meeting in a few banks.
  static FGC_DEVICE u32 spread(u32 bit) { return bit + 32 * (bit >> 10); }

  // Splits the cells by as many of the lowest `left` bits as fit, from the top. Returns the rest.
  FGC_DEVICE int descend(const Words& words, int left) {
    auto& level = memory_.level;
    const u32 room = 128 * (count_ > 2 * kThreads ? u32{Memory::kFullQuads} : u32{kThreads});
    int bits = bit_length(room) - bit_length(cells_);
    bits = min(cells_ << bits > room ? bits - 1 : bits, left);
    FGC_ASSERT(bits > 0);
    left -= bits;
    const u32 quads = spread((cells_ << bits) - 1) / 128 + 1;
    __syncthreads();
    block_for<kThreads>(quads, [&](u32 quad) { level.marks[quad] = uint4{0, 0, 0, 0}; });
    __syncthreads();
    u32* const marks = reinterpret_cast<u32*>(level.marks);
    const u32 mask = (1U << bits) - 1;
    owned_.each([&](u32 k) {
      cell_[k] = spread(cell_[k] << bits | (words[k] >> left & mask));
      atomicOr(&marks[cell_[k] / 32], 1U << (cell_[k] % 32));
    });
    __syncthreads();
    cells_ = number(quads);
    __syncthreads();
    const u16* before = reinterpret_cast<const u16*>(level.before);
    // Cell 0 stays that, so the items past the last do no harm.
    owned_.each_and_more([&](u32 k) {
      cell_[k] = before[cell_[k] / 32] + count_below(marks[cell_[k] / 32], cell_[k] % 32);
    });
    return left;
  }

  // Notes the marks before each word, and returns their total. A thread owns a run of quads, whose
  // odd length avoids bank conflicts.
  FGC_DEVICE u32 number(u32 quads) const {
    auto& level = memory_.level;
    const u32 run = ceil_div(quads, u32{kThreads}) | 1;
    const u32 end = min((threadIdx.x + 1) * run, quads);
    u32 sum = 0;
    FGC_NO_UNROLL
    for (u32 quad = threadIdx.x * run; quad < end; ++quad) {
      const uint4 marks = level.marks[quad];
      const u32 one = sum + __popc(marks.x);
      const u32 two = one + __popc(marks.y);
      const u32 three = two + __popc(marks.z);
      level.before[quad] = uint2{sum | one << 16, two | three << 16};
      sum = three + __popc(marks.w);
    }
    const Scan scan = block_scan<kThreads>(sum);
    const u32 both = scan.before * 0x10001U;
    FGC_NO_UNROLL
    for (u32 quad = threadIdx.x * run; quad < end; ++quad) {
      const uint2 own = level.before[quad];
      level.before[quad] = uint2{own.x + both, own.y + both};
    }
    return scan.total;
  }

  Memory& memory_;
  u32 count_;
  ThreadItems<Policy> owned_;
  u32 cells_;
  Words cell_ = {};
};

}  // namespace flaggems_cpp::cuda
