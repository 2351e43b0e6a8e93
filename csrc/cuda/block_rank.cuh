// Ranks up to kBlockCapacity keys with one block, and writes their groups.
#pragma once

#include "cuda/trie.cuh"
#include "cuda/work.cuh"

namespace flaggems_cpp::cuda {

// In a rank: no other key is equal.
inline constexpr u32 kAlone = 1U << 31;

// Keys that a block ranks at once.
struct Piece {
  KeyRange range;  // It need not be tight.
  u32 count;
  u32 bucket_start;  // Entries for groups are placed from here.
  u32 keys_before;   // In the bucket's earlier pieces.
  u32 groups_before;
};

// The k-th of `samples` positions spread evenly, with jitter, over [0, count).
FGC_DEVICE u32 sample_position(u32 k, u32 samples, u32 count) {
  const u32 stride = count / samples;
  return scale_to(k * (kNone / samples), count) + scale_to(scramble(k), stride);
}

// Ranks the keys at the positions in BlockRankMemory::listed. With kWide, their range may exceed 32
// bits. Every step starts with a barrier.
template <bool kWide>
class BlockRanker {
 public:
  FGC_DEVICE BlockRanker(const u64* keys, const Piece& piece)
      : memory_(stage_memory<BlockRankMemory>()),
        piece_(piece),
        owned_(piece.count),
        trie_(piece.count) {
    const int bits = bit_length(piece.range.high - piece.range.low);
    shift_ = kWide ? greater(bits - 32, 0) : 0;
    owned_.each([&](u32 k) {
      position_[k] = memory_.listed[Owned::item(k)];
      if constexpr (kWide) {
        const u64 key = global(keys)[position_[k]];
        upper_[k] = static_cast<u32>(key >> 32);
        lower_[k] = static_cast<u32>(key);
      } else {
        upper_[k] = static_cast<u32>(global(keys)[position_[k]]);
      }
    });
    owned_.each([&](u32 k) {
      if constexpr (kWide) {
        const u64 offset = (u64{upper_[k]} << 32 | lower_[k]) - piece.range.low;
        upper_[k] = static_cast<u32>(offset >> shift_);
        lower_[k] = static_cast<u32>(offset);
      } else {
        upper_[k] -= static_cast<u32>(piece.range.low);
      }
    });
    trie_.split(upper_, bits - shift_);
    if (shift_ != 0) {
      trie_.split_sparingly(lower_);
    }
  }

  FGC_DEVICE u32 groups() const { return trie_.cells(); }

  // Tells apart the slices that share a key by the columns that it leaves out. Tags must be slice
  // numbers, and the keys are lost.
  FGC_DEVICE void split_by_tails(const u32* tags) {
    if (trie_.all_alone()) {
      return;
    }
    const SliceView& view = work().view;
    count_members(nullptr);
    u32 tied = 0;
    owned_.each([&](u32 k) { tied |= (memory_.cells.size[trie_.cell(k)] > 1 ? 1U : 0U) << k; });
    const int end = static_cast<int>(view.slice_bytes());
    for (int byte = block_state().plan.exact * view.codec.width; byte < end && !trie_.all_alone();
         byte += 4) {
      FGC_UNROLL
      for (u32 k = 0; k < kItems; ++k) {
        upper_[k] = (tied >> k & 1) != 0 ? global(tags)[position_[k]] : 0;
      }
      if (const u32* subset = view.subset; subset != nullptr) {
        owned_.each([&](u32 k) { upper_[k] = global(subset)[upper_[k]]; });
      }
      with_width(view.codec.width, [&](auto zero) { read_tails<decltype(zero)>(tied, byte); });
      trie_.split_sparingly(upper_);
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
  FGC_DEVICE void write_keys(u64* keys) {
    __syncthreads();
    owned_.each([&](u32 k) {
      if ((leads_ >> k & 1) != 0) {
        memory_.key[trie_.cell(k)] = key(k);
      }
    });
    __syncthreads();
    keys += piece_.bucket_start + piece_.groups_before;
    FGC_NO_UNROLL
    for (u32 group = threadIdx.x; group < groups(); group += kThreads) {
      global(keys)[group] = memory_.key[group];
    }
  }

  // Writes every (2^shift)-th key in sorted order.
  FGC_DEVICE void write_quantiles(u64* quantiles, int shift) {
    count_members(nullptr);
    find_starts();
    owned_.each([&](u32 k) {
      if ((leads_ >> k & 1) != 0) {
        const u32 size = memory_.cells.size[trie_.cell(k)];
        const u32 start = piece_.bucket_start + piece_.keys_before + (size >> 16);
        FGC_NO_UNROLL
        for (u32 i = start >> shift; i < (start + (size & 0xffff)) >> shift; ++i) {
          quantiles[i] = key(k);
        }
      }
    });
  }

 private:
  FGC_DEVICE u64 key(u32 k) const {
    return piece_.range.low + (kWide ? u64{upper_[k]} << shift_ | lower_[k] : upper_[k]);
  }

  // Replaces the tied slices' numbers in upper_ by four bytes of their codes, from `byte` on.
  template <class Raw>
  FGC_DEVICE void read_tails(u32 tied, int byte) {
    constexpr int kWidth = sizeof(Raw);
    constexpr u32 kBatch = 4;
    const SliceView& view = work().view;
    bool nan = false;
    FGC_UNROLL
    for (u32 first = 0; first < kItems; first += kBatch) {
      const auto each_tied = [&](auto f) {
        FGC_UNROLL
        for (u32 k = first; k < first + kBatch; ++k) {
          if (k < kItems && (tied >> k & 1) != 0) {
            f(k, k - first);
          }
        }
      };
      u32 words[kBatch] = {};
      FGC_NO_UNROLL
      for (int at = byte; at < byte + 4 && at / kWidth < view.length; at += kWidth) {
        const char* column = view.data + at / kWidth * view.element_stride;
        Word<Raw> raw[kBatch] = {};
        each_tied([&](u32 k, u32 i) { raw[i] = load<Raw>(column + upper_[k] * view.slice_stride); });
        each_tied([&](u32 /*k*/, u32 i) {
          const u64 code = view.codec.encode<Raw>(raw[i]);
          nan |= code == static_cast<Raw>(kMaxKey);
          words[i] = static_cast<u32>(kWidth == 8 ? code >> (byte % 8 == 0 ? 32 : 0)
                                                  : u64{words[i]} << (8 * kWidth % 64) | code);
        });
      }
      each_tied([&](u32 k, u32 i) { upper_[k] = words[i]; });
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
      Trie::Words own = {};
      owned_.each([&](u32 k) { own[k] = global(tags)[position_[k]]; });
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
    scan_in_place(memory_.cells.size, groups(),
                  [](u32 before, u32 size) { return before << 16 | size; });
  }

  BlockRankMemory& memory_;
  const Piece& piece_;
  Owned owned_;
  Trie trie_;
  int shift_;
  u32 leads_ = 0;
  Trie::Words position_ = {};
  Trie::Words upper_ = {};  // The top 32 bits of each key's offset in the range.
  Trie::Words lower_ = {};  // The lowest 32.
};

template <bool kWide, bool kTails>
FGC_STAGE u32 rank_groups(Piece piece) {
  const Lanes& lanes = work().lanes;
  const RankOutputs& out = work().task.out;
  BlockRanker<kWide> ranker(lanes.moved_key, piece);
  if constexpr (kTails) {
    ranker.split_by_tails(lanes.result);
  }
  ranker.write_ranks(out, lanes.result);
  if (!kTails && out.key != nullptr) {
    ranker.write_keys(out.key);
  }
  return ranker.groups();
}

// Writes every (2^shift)-th of the listed keys in sorted order.
FGC_STAGE void rank_quantiles(const u64* keys, Piece piece, u64* quantiles, int shift) {
  BlockRanker<true>(keys, piece).write_quantiles(quantiles, shift);
}

// Carries out the work's task on the listed keys of lanes.moved_key. Returns the number of groups,
// unless the task is to find quantiles.
FGC_DEVICE u32 rank_listed(const Piece& piece) {
  const RankTask& task = work().task;
  if (task.out.splitter != nullptr) {
    rank_quantiles(work().lanes.moved_key, piece, task.out.splitter, task.out.splitter_shift);
    return 0;
  }
  if (task.tails) {
    return rank_groups<true, true>(piece);
  }
  return piece.range.high - piece.range.low > kNone ? rank_groups<true, false>(piece)
                                                    : rank_groups<false, false>(piece);
}

// Estimates `wanted` quantiles of the keys at position(i), for i < count, from 2^shift samples each.
template <class Position>
FGC_DEVICE void sample_quantiles(const u64* keys, u32 count, Position position, KeyRange range,
                                 u64* quantiles, u32 wanted, int shift) {
  const u32 samples = wanted << shift;
  __syncthreads();
  FGC_NO_UNROLL
  for (u32 k = threadIdx.x; k < samples; k += kThreads) {
    stage_memory<BlockRankMemory>().listed[k] = position(sample_position(k, samples, count));
  }
  rank_quantiles(keys, {range, samples, 0, 0, 0}, quantiles, shift);
  __syncthreads();
}

}  // namespace flaggems_cpp::cuda
