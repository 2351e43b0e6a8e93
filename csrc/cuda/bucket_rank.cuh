// Ranks a bucket of any size with one block, in as many pieces as it takes.
#pragma once

#include "cuda/block_rank.cuh"

namespace flaggems_cpp::cuda {

// Lists the positions of a bucket's keys, as far as there is `room`, in any order. Returns the
// bucket as a piece without a range. A lane owns the run in one tile.
template <class List>
FGC_DEVICE Piece list_bucket(u32 bucket, u32 room, List list) {
  constexpr u32 kShortRun = 12;
  constexpr u32 kBatch = 3;
  const Partition& shape = work().partition;
  const u32 tiles = shape.tiles;
  const u32 tile_keys = shape.tile_keys;
  const u16* starts = global(work().lanes.bucket) + bucket;
  const bool last = bucket + 1 == shape.buckets;
  u32& counter = block_state().counter;
  __syncthreads();
  if (threadIdx.x == 0) {
    counter = 0;
  }
  __syncthreads();
  u32 smaller = 0;
  for (u32 base = warp(); base < tiles; base += kBatch * kThreads) {
    u32 begin[kBatch] = {};
    u32 end[kBatch] = {};
    FGC_UNROLL
    for (u32 k = 0, tile = base + kWarps * lane(); k < kBatch; ++k, tile += kThreads) {
      if (tile < tiles) {
        begin[k] = starts[tile * shape.pitch()];
        end[k] = last ? lesser(tile_keys, work().task.count - tile * tile_keys)
                      : starts[tile * shape.pitch() + 1];
      }
    }
    FGC_UNROLL
    for (u32 k = 0, tile = base + kWarps * lane(); k < kBatch; ++k, tile += kThreads) {
      if (base + k * kThreads >= tiles) {
        break;
      }
      smaller += begin[k];
      const u32 from = tile * tile_keys + begin[k];
      u32 length = end[k] - begin[k];
      const u32 to = warp_reserve(&counter, warp_sum(length)) + warp_exclusive_sum(length);
      length = to + length <= room ? length : 0;
      for (u32 waiting = warp_ballot(length > kShortRun); waiting != 0; waiting &= waiting - 1) {
        const int owner = __ffs(static_cast<int>(waiting)) - 1;
        const u32 its_from = __shfl_sync(kAllLanes, from, owner);
        const u32 its_to = __shfl_sync(kAllLanes, to, owner);
        const u32 its_length = __shfl_sync(kAllLanes, length, owner);
        for (u32 i = lane(); i < its_length; i += 32) {
          list(its_to + i, its_from + i);
        }
      }
      FGC_NO_UNROLL
      for (u32 i = 0; i < length && length <= kShortRun; ++i) {
        list(to + i, from + i);
      }
    }
  }
  smaller = block_sum(smaller);
  return {{}, counter, smaller, 0, 0};
}

// Writes the entry of a piece whose keys are all equal.
FGC_DEVICE void write_uniform_piece(const Piece& piece, u32 tag) {
  const RankOutputs& out = work().task.out;
  const u32 sorted = piece.bucket_start + piece.keys_before;
  if (out.splitter != nullptr) {
    const u32 end = (sorted + piece.count) >> out.splitter_shift;
    for (u32 i = (sorted >> out.splitter_shift) + threadIdx.x; i < end; i += kThreads) {
      out.splitter[i] = piece.range.high;
    }
  }
  if (threadIdx.x == 0) {
    const u32 entry = out.dense ? piece.bucket_start + piece.groups_before : sorted;
    out.write_entry(entry, piece.range.high, tag, piece.count);
  }
}

// Of the keys at `count` positions, counts those in a range, finds their own range, and lists as
// many as fit.
FGC_DEVICE void collect(const u32* positions, u32 count, KeyRange wanted, Piece& piece) {
  constexpr u32 kBatch = 4;
  u32* listed = stage_memory<BlockRankMemory>().listed;
  u32& counter = block_state().counter;
  __syncthreads();
  if (threadIdx.x == 0) {
    counter = 0;
  }
  __syncthreads();
  KeyRange range;
  for (u32 base = 0; base < count; base += kBatch * kThreads) {
    u32 at[kBatch];
    u64 keys[kBatch];
    FGC_UNROLL
    for (u32 k = 0; k < kBatch; ++k) {
      at[k] = positions[lesser(base + Owned::item(k), count - 1)];
    }
    FGC_UNROLL
    for (u32 k = 0; k < kBatch; ++k) {
      keys[k] = global(work().lanes.moved_key)[at[k]];
    }
    FGC_UNROLL
    for (u32 k = 0; k < kBatch; ++k) {
      const bool inside =
          base + Owned::item(k) < count && keys[k] >= wanted.low && keys[k] <= wanted.high;
      const u32 lanes = warp_ballot(inside);
      const u32 slot = warp_reserve(&counter, __popc(lanes)) + count_below(lanes, lane());
      if (inside) {
        range.add(keys[k]);
        if (slot < kBlockCapacity) {
          listed[slot] = at[k];
        }
      }
    }
  }
  piece.range = block_range(range);
  piece.count = counter;
}

// Ranks the copies of the piece's one key, however many there are, among those at `positions`.
FGC_DEVICE void rank_copies(const u32* positions, u32 count, const Piece& piece) {
  const RankTask& task = work().task;
  const Lanes& lanes = work().lanes;
  KeyRange tags;
  for (u32 i = threadIdx.x; i < count; i += kThreads) {
    const u32 at = positions[i];
    if (lanes.moved_key[at] == piece.range.low) {
      tags.add(task.out.tag != nullptr ? lanes.result[at] : 0);
      if (task.out.result != nullptr) {
        task.out.result[at] = task.out.dense ? piece.groups_before : piece.keys_before;
      }
    }
  }
  __syncthreads();
  write_uniform_piece(piece, static_cast<u32>(block_range(tags).low));
  if (task.tails && threadIdx.x == 0) {
    control().ties_left = 1;
  }
}

// Walks up the key range of a bucket that exceeds `capacity`. Quantiles of a sample suggest where
// each piece ends; if it is still too large, halving its range must get there.
FGC_STAGE u32 rank_in_pieces(u32 bucket, Piece piece, u32 capacity) {
  const u32 count = piece.count;
  u32* const positions = global(work().task.spare) + piece.bucket_start;
  list_bucket(bucket, count, [&](u32 i, u32 position) { positions[i] = position; });
  u64* const guides = stage_memory<BlockRankMemory>().guide;
  sample_quantiles(
      work().lanes.moved_key, count, [&](u32 i) { return positions[i]; }, piece.range, guides,
      kGuides, 2);
  const u32 step = kGuides / lesser(ceil_div(count, capacity * 7 / 8), u32{kGuides}) + 1;

  u32 guide = step - 1;
  for (u64 low = 0; piece.keys_before < count; piece.keys_before += piece.count) {
    while (guide < kGuides && guides[guide] < low) {
      guide += step;
    }
    u64 high = guide < kGuides ? guides[guide] : kMaxKey;
    while (true) {
      collect(positions, count, {low, high}, piece);
      if (piece.count <= capacity || piece.range.low == piece.range.high) {
        break;
      }
      high = piece.range.low + (piece.range.high - piece.range.low) / 2;
    }
    if (piece.count > capacity) {
      rank_copies(positions, count, piece);
      ++piece.groups_before;
    } else if (piece.count > 0) {
      piece.groups_before += rank_listed(piece);
    }
    low = high + 1;
  }
  return piece.groups_before;
}

FGC_STAGE void rank_bucket(u32 bucket) {
  const Partition& shape = work().partition;
  const u32 capacity = static_cast<u32>(work().job.tuning.bucket_capacity);
  const u64* splitters = global(shape.splitters);
  const bool inner = bucket > 0 && bucket + 1 < shape.buckets;
  const KeyRange range{
      bucket > 0 ? splitters[bucket - 1] : 0,
      bucket + 1 < shape.buckets ? splitters[bucket] : low_mask(work().task.key_bits)};
  Piece whole = list_bucket(bucket, capacity, [](u32 i, u32 position) {
    stage_memory<BlockRankMemory>().listed[i] = position;
  });
  whole.range = range;
  if (threadIdx.x == 0) {
    control().bucket_start[bucket] = whole.bucket_start;
  }
  u32 groups = 0;
  if (whole.count > 0 && inner && range.low == range.high) {
    write_uniform_piece(whole, threadIdx.x == 0 ? control().uniform_tag[bucket] : 0);
    groups = 1;
  } else if (whole.count > capacity) {
    groups = rank_in_pieces(bucket, whole, capacity);
  } else if (whole.count > 0) {
    groups = rank_listed(whole);
  }
  if (threadIdx.x == 0) {
    control().bucket_groups[bucket] = groups;
    control().uniform_tag[bucket] = kNone;
  }
}

}  // namespace flaggems_cpp::cuda
