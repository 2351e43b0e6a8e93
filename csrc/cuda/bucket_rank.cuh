// Ranks a bucket of any size with one block, in as many pieces as it takes.
#pragma once

#include "cuda/block_rank.cuh"

namespace flaggems_cpp::cuda {

// Writes the entry of a piece whose keys are all equal.
FGC_DEVICE void write_uniform_piece(const RankOutputs& out, const Piece& piece, u64 key, u32 tag) {
  const u32 sorted = piece.bucket_start + piece.keys_before;
  if (out.splitter != nullptr) {
    const u32 end = (sorted + piece.count) >> out.splitter_shift;
    for (u32 i = (sorted >> out.splitter_shift) + threadIdx.x; i < end; i += kThreads) {
      out.splitter[i] = key;
    }
  }
  if (threadIdx.x == 0) {
    const u32 entry = out.dense ? piece.bucket_start + piece.groups_before : sorted;
    out.write_entry(entry, key, tag, piece.count);
  }
}

struct Collected {
  u32 count;
  KeyRange range;
};

// Counts the keys in [begin, end) that lie in a range, and lists as many of them as fit.
FGC_DEVICE Collected collect(const RankInput& in, u32 begin, u32 end, KeyRange wanted) {
  constexpr u32 kBatch = 4;
  u32* listed = stage_memory<BlockRankMemory>().listed;
  u32& counter = block_state().counter;
  if (threadIdx.x == 0) {
    counter = 0;
  }
  __syncthreads();
  KeyRange range;
  for (u32 base = begin; base < end; base += kBatch * kThreads) {
    u64 keys[kBatch];
    FGC_UNROLL
    for (u32 k = 0; k < kBatch; ++k) {
      keys[k] = global(in.key)[lesser(base + k * kThreads + threadIdx.x, end - 1)] >> in.tag_bits;
    }
    FGC_UNROLL
    for (u32 k = 0; k < kBatch; ++k) {
      const u32 at = base + k * kThreads + threadIdx.x;
      const bool inside = at < end && keys[k] >= wanted.low && keys[k] <= wanted.high;
      const u32 lanes = warp_ballot(inside);
      const u32 slot = warp_reserve(&counter, __popc(lanes)) + count_below(lanes, lane());
      if (inside) {
        range.add(keys[k]);
        if (slot < kBlockCapacity) {
          listed[slot] = at;
        }
      }
    }
  }
  range = block_range(range);
  const u32 count = counter;
  __syncthreads();
  return {count, range};
}

// Ranks the copies of one key in [begin, end), however many there are.
FGC_DEVICE void rank_copies(const RankInput& in, const RankOutputs& out, const Piece& piece,
                            u32 end, u64 key) {
  KeyRange tags;
  for (u32 at = piece.bucket_start + threadIdx.x; at < end; at += kThreads) {
    if (in.key[at] >> in.tag_bits == key) {
      tags.add(in.tag != nullptr ? in.tag[at] : in.key[at] & low_mask(in.tag_bits));
      if (out.result != nullptr) {
        out.result[at] = out.dense ? piece.groups_before : piece.keys_before;
      }
    }
  }
  write_uniform_piece(out, piece, key, static_cast<u32>(block_range(tags).low));
  __syncthreads();
}

// Walks up the key range of a bucket that exceeds `capacity`. Quantiles of a sample suggest where
// each piece ends; if it is still too large, halving its range must get there.
FGC_STAGE u32 rank_in_pieces(u32 begin, u32 end, u32 capacity) {
  const RankInput& in = work().input;
  constexpr u32 kGuides = 256;
  choose_local_splitters(in.key + begin, in.tag_bits, end - begin, kGuides, 2);
  const u64* guides = stage_memory<BlockRankMemory>().splitter;
  const u32 step = kGuides / lesser(ceil_div(end - begin, capacity * 3 / 4), kGuides) + 1;

  Piece piece{0, begin, 0, 0};
  u32 guide = step - 1;
  for (u64 low = 0; piece.keys_before < end - begin; piece.keys_before += piece.count) {
    while (guide < kGuides && guides[guide] < low) {
      guide += step;
    }
    u64 high = guide < kGuides ? guides[guide] : kMaxKey;
    Collected found{};
    while (true) {
      found = collect(in, begin, end, {low, high});
      if (found.count <= capacity || found.range.low == found.range.high) {
        break;
      }
      high = found.range.low + (found.range.high - found.range.low) / 2;
    }
    piece.count = found.count;
    if (found.count > capacity) {
      rank_copies(in, work().task.out, piece, end, found.range.low);
      ++piece.groups_before;
    } else if (found.count > 0) {
      piece.groups_before += rank_listed(piece);
    }
    low = high + 1;
  }
  __syncthreads();
  return piece.groups_before;
}

}  // namespace flaggems_cpp::cuda
