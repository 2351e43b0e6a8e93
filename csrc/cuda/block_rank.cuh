// Ranks up to kBlockCapacity keys with one block, and writes their groups.
#pragma once

#include "cuda/trie.cuh"
#include "cuda/work.cuh"

namespace flaggems_cpp::cuda::inline FGC_SHAPE {

// In a rank: no other key is equal.
inline constexpr u32 kAlone = 1U << 31;

// Spreads `samples` positions evenly, with jitter, over [0, count).
class Sampler {
 public:
  FGC_DEVICE Sampler(u32 samples, u32 count)
      : count_(count), step_(kNone / samples), stride_(scale_to(step_, count)) {}

  FGC_DEVICE u32 position(u32 k) const {
    return scale_to(k * step_, count_) + scale_to(scramble(k), stride_);
  }

 private:
  u32 count_;
  u32 step_;
  u32 stride_;
};

// Ranks the work's piece, whose keys are at the positions in BlockRankMemory::listed. Every step
// starts with a barrier.
//
// Registers hold 32 bits of each key at a time; wider keys are read again.
class BlockRanker {
 public:
  FGC_DEVICE explicit BlockRanker(const u64* keys)
      : memory_(stage_memory<BlockRankMemory>()),
        piece_(work().bucket.piece),
        owned_(piece_.count),
        trie_(piece_.count) {
    owned_.fill(position_, [&](u32 k) { return memory_.listed[Owned::item(k)]; });
    const u64 low = piece_.range.low;
    const int shift = greater(key_bits() - 32, 0);
    u64 whole[kItems];
    owned_.fill(whole, [&](u32 k) { return global(keys)[position_[k]]; });
    FGC_UNROLL
    for (u32 k = 0; k < kItems; ++k) {
      word_[k] = static_cast<u32>((whole[k] - low) >> shift);
    }
    trie_.split(word_, key_bits() - shift);
    if (key_bits() > 32 && !trie_.all_alone()) {
      const u32* halves = global(reinterpret_cast<const u32*>(keys));
      const u32 base = static_cast<u32>(piece_.range.low);
      owned_.fill(word_, [&](u32 k) { return halves[2 * u64{position_[k]}] - base; });
      trie_.split_sparingly(word_);
    }
  }

  FGC_DEVICE u32 groups() const { return trie_.cells(); }

  // Tells apart the slices that share a key by the columns that it leaves out. Tags must be slice
  // numbers, and the keys are lost.
  FGC_DEVICE void split_by_tails(const u32* tags) {
    if (trie_.all_alone()) {
      return;
    }
    count_members(nullptr);
    u32 tied = 0;
    owned_.each([&](u32 k) { tied |= (memory_.cells.size[trie_.cell(k)] > 1 ? 1U : 0U) << k; });
    const Scan slots = block_scan(__popc(tied));
    // Calls f(k, the place of a tied key in a list of them all).
    const auto each_tied = [&](auto f) {
      u32* slot = memory_.listed + slots.before;
      FGC_UNROLL
      for (u32 k = 0; k < kItems; ++k) {
        if ((tied >> k & 1) != 0) {
          f(k, *slot++);
        }
      }
    };
    const SliceView& view = work().view;
    for (int byte = block_state().plan.exact * view.codec.width;
         byte < view.slice_bytes() && !trie_.all_alone(); byte += 4) {
      __syncthreads();
      each_tied([&](u32 k, u32& slot) { slot = position_[k]; });
      __syncthreads();
      with_width(view.codec.width,
                 [&](auto zero) { read_tails<decltype(zero)>(tags, slots.total, byte); });
      __syncthreads();
      FGC_UNROLL
      for (u32& word : word_) {
        word = 0;
      }
      each_tied([&](u32 k, u32 slot) { word_[k] = slot; });
      trie_.split_sparingly(word_);
    }
  }

  // Writes each key's rank, and each group's tag and size.
  FGC_DEVICE void write_ranks(const RankOutputs& out, const u32* tags) {
    count_members(out.tag != nullptr ? tags : nullptr);
    const bool dense = out.dense;
    if (!dense) {
      find_starts();
    }
    const u32 before = dense ? piece_.groups_before : piece_.keys_before;
    if (u32* results = out.result; results != nullptr) {
      owned_.each([&](u32 k) {
        const u32 size = memory_.cells.size[trie_.cell(k)];
        global(results)[position_[k]] =
            (before + (dense ? trie_.cell(k) : size >> 16)) | ((size & 0xffff) == 1 ? kAlone : 0);
      });
    }
    u32* const smallest = out.tag;
    u32* const sizes = out.size;
    FGC_NO_UNROLL
    for (u32 group = threadIdx.x; group < groups(); group += kThreads) {
      const u32 size = memory_.cells.size[group];
      const u32 entry = piece_.bucket_start + before + (dense ? group : size >> 16);
      if (smallest != nullptr) {
        global(smallest)[entry] = memory_.cells.tag[group];
      }
      if (sizes != nullptr) {
        global(sizes)[entry] = size & 0xffff;
      }
    }
  }

  // Writes each group's key, after write_ranks().
  FGC_DEVICE void write_keys(const u64* keys, u64* out) {
    __syncthreads();
    each_leader(keys, [&](u32 k, u64 key) { memory_.key[trie_.cell(k)] = key; });
    __syncthreads();
    out += piece_.bucket_start + piece_.groups_before;
    FGC_NO_UNROLL
    for (u32 group = threadIdx.x; group < groups(); group += kThreads) {
      global(out)[group] = memory_.key[group];
    }
  }

  // Writes every (2^shift)-th key in sorted order.
  FGC_DEVICE void write_quantiles(const u64* keys, u64* quantiles, int shift) {
    count_members(nullptr);
    find_starts();
    each_leader(keys, [&](u32 k, u64 key) {
      const u32 size = memory_.cells.size[trie_.cell(k)];
      const u32 start = piece_.bucket_start + piece_.keys_before + (size >> 16);
      FGC_NO_UNROLL
      for (u32 i = start >> shift; i < (start + (size & 0xffff)) >> shift; ++i) {
        quantiles[i] = key;
      }
    });
  }

 private:
  FGC_DEVICE int key_bits() const { return bit_length(piece_.range.high - piece_.range.low); }

  // Calls f(k, its key) for one member of each cell.
  template <class F>
  FGC_DEVICE void each_leader(const u64* keys, F f) const {
    const auto leads = [&](u32 k) { return (leads_ >> k & 1) != 0; };
    u64 whole[kItems];
    if (key_bits() > 32) {
      FGC_UNROLL
      for (u32 k = 0; k < kItems; ++k) {
        whole[k] = leads(k) ? global(keys)[position_[k]] : 0;
      }
    } else {
      const u64 low = piece_.range.low;
      FGC_UNROLL
      for (u32 k = 0; k < kItems; ++k) {
        whole[k] = low + word_[k];
      }
    }
    FGC_UNROLL
    for (u32 k = 0; k < kItems; ++k) {
      if (leads(k)) {
        f(k, whole[k]);
      }
    }
  }

  // Replaces each listed position by four bytes of its slice's codes, from `byte` on.
  template <class Raw>
  FGC_DEVICE void read_tails(const u32* tags, u32 count, int byte) const {
    constexpr int kWidth = sizeof(Raw);
    constexpr int kCodes = kWidth < 4 ? 4 / kWidth : 1;
    const SliceView& view = work().view;
    const int last = static_cast<int>(view.length) - 1;
    bool nan = false;
    const auto tail_at = [&](u32 i) {
      const char* slice = view.slice(global(tags)[memory_.listed[i]]);
      u64 codes = 0;
      FGC_UNROLL
      for (int c = 0; c < kCodes; ++c) {
        const u64 code = view.code<Raw>(slice, lesser(byte / kWidth + c, last));
        nan |= code == static_cast<Raw>(kMaxKey);
        codes = codes << (8 * kWidth % 64) | code;
      }
      return static_cast<u32>(kWidth == 8 && byte % 8 == 0 ? codes >> 32 : codes);
    };
    FGC_NO_UNROLL
    for (u32 i = threadIdx.x; i < count; i += 2 * kThreads) {
      const u32 other = i + kThreads < count ? i + kThreads : i;
      const uint2 words{tail_at(i), tail_at(other)};
      memory_.listed[i] = words.x;
      memory_.listed[other] = words.y;
    }
    note_nan(nan && view.codec.kind == Kind::kFloat);
  }

  // Finds each cell's size, a member to lead it, and if there are `tags` its smallest.
  FGC_DEVICE void count_members(const u32* tags) {
    __syncthreads();
    FGC_NO_UNROLL
    for (u32 group = threadIdx.x; group < groups(); group += kThreads) {
      memory_.cells.size[group] = 0;
      if (tags != nullptr) {
        memory_.cells.tag[group] = kNone;
      }
    }
    __syncthreads();
    if (tags != nullptr) {
      Trie::Words own;
      owned_.fill(own, [&](u32 k) { return global(tags)[position_[k]]; });
      owned_.each([&](u32 k) { atomicMin(&memory_.cells.tag[trie_.cell(k)], own[k]); });
    }
    leads_ = 0;
    owned_.each([&](u32 k) {
      leads_ |= (atomicAdd(&memory_.cells.size[trie_.cell(k)], 1U) == 0 ? 1U : 0U) << k;
    });
    __syncthreads();
  }

  // Puts the number of smaller keys above each cell's size.
  FGC_DEVICE void find_starts() {
    scan_in_place(
        memory_.cells.size, groups(), [](u32 size) { return size; },
        [](u32 before, u32 size) { return before << 16 | size; });
  }

  BlockRankMemory& memory_;
  const Piece& piece_;
  Owned owned_;
  Trie trie_;
  u32 leads_ = 0;
  Trie::Words position_;
  Trie::Words word_;  // Of a narrow key, its offset in the range.
};

template <bool kTails>
FGC_STAGE void rank_groups() {
  const Lanes& lanes = work().lanes;
  const RankOutputs& out = work().task.out;
  BlockRanker ranker(lanes.moved_key);
  if constexpr (kTails) {
    ranker.split_by_tails(lanes.result);
  }
  ranker.write_ranks(out, lanes.result);
  if (!kTails && out.key != nullptr) {
    ranker.write_keys(lanes.moved_key, out.key);
  }
  update([&](Work& w) { w.bucket.piece.groups_before += ranker.groups(); });
}

// Writes every (2^shift)-th of the listed keys in sorted order.
FGC_STAGE void rank_quantiles(const u64* keys, u64* quantiles, int shift) {
  BlockRanker(keys).write_quantiles(keys, quantiles, shift);
}

// Carries out the work's task on its piece, and adds the groups to those before the next.
FGC_DEVICE void rank_listed() {
  if (work().task.tails) {
    rank_groups<true>();
  } else {
    rank_groups<false>();
  }
}

}  // namespace flaggems_cpp::cuda::inline FGC_SHAPE
