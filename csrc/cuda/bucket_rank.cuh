// Ranks a bucket of any size with one block, in as many pieces as it takes.
#pragma once

#include "cuda/block_rank.cuh"

namespace flaggems_cpp::cuda::inline FGC_SHAPE {

// Calls list(i, position) for the keys of the work's bucket, as far as there is `room`, in any
// order. Adds them to its count, and the smaller keys to its start. A lane owns the run in one
// tile.
template <class List>
FGC_DEVICE void list_runs(u32 room, List list) {
  constexpr u32 kShortRun = 12;
  const Partition& shape = work().partition;
  Bucket& bucket = writable_work().bucket;
  const u32 tiles = shape.tiles;
  const u32 tile_keys = shape.tile_keys;
  const auto run_in = [&](u32 tile) {
    if (tile >= tiles) {
      return uint2{0, 0};
    }
    const u16* start = global(work().lanes.bucket) + tile * shape.pitch() + bucket.number;
    const bool last = bucket.number + 1 == shape.buckets();
    return uint2{start[0],
                 last ? lesser(tile_keys, work().task.count - tile * tile_keys) : start[1]};
  };
  // A warp lists long runs one by one, so those are spread over all warps.
  const bool spread = 3 * tile_keys > 2 * kShortRun * shape.buckets();
  const u32 first = spread ? warp() : 32 * warp();
  const u32 offset = spread ? kWarps * lane() : lane();
  uint2 next = run_in(first + offset);
  FGC_NO_UNROLL
  for (u32 base = first; base < tiles; base += kThreads) {
    const uint2 run = next;
    next = run_in(base + offset + kThreads);
    const u32 from = (base + offset) * tile_keys + run.x;
    u32 length = run.y - run.x;
    warp_reserve(&bucket.piece.bucket_start, warp_sum(run.x));
    const u32 to = warp_reserve(&bucket.count, warp_sum(length)) + warp_exclusive_sum(length);
    length = to + length <= room ? length : 0;
    for (u32 waiting = warp_ballot(length > kShortRun); waiting != 0; waiting &= waiting - 1) {
      const int owner = __ffs(static_cast<int>(waiting)) - 1;
      const u32 its_from = __shfl_sync(kAllLanes, from, owner);
      const u32 its_to = __shfl_sync(kAllLanes, to, owner);
      const u32 its_length = __shfl_sync(kAllLanes, length, owner);
      u32 i = lane();
      FGC_NO_UNROLL
      for (; i + 224 < its_length; i += 256) {
        FGC_UNROLL
        for (u32 step = 0; step < 256; step += 32) {
          list(its_to + i + step, its_from + i + step);
        }
      }
      FGC_NO_UNROLL
      for (; i < its_length; i += 32) {
        list(its_to + i, its_from + i);
      }
    }
    length = length <= kShortRun ? length : 0;
    FGC_NO_UNROLL
    for (u32 i = 0; i < length; ++i) {
      list(to + i, from + i);
    }
  }
}

// Makes the whole of a new bucket the piece, and lists it unless it is over twice the capacity.
FGC_STAGE void list_bucket() {
  const u32 number = work().bucket.number;
  KeyRange range;
  if (threadIdx.x == 0) {
    const bool last = number + 1 == work().partition.buckets();
    range = {number > 0 ? control().splitter[number - 1] : 0,
             last ? low_mask(work().task.key_bits) : control().splitter[number]};
  }
  list_runs(2 * work().job.capacity(),
            [](u32 i, u32 position) { stage_memory<BlockRankMemory>().listed[i] = position; });
  update([&](Work& w) {
    w.bucket.piece.range = range;
    w.bucket.piece.count = w.bucket.count;
  });
}

FGC_DEVICE bool is_uniform_bucket() {
  const Bucket& bucket = work().bucket;
  return bucket.number > 0 && bucket.number + 1 < work().partition.buckets() &&
         bucket.piece.range.low == bucket.piece.range.high;
}

// Writes the entry of a piece whose keys are all equal.
FGC_DEVICE void write_uniform_piece(u32 tag) {
  const Piece& piece = work().bucket.piece;
  const RankOutputs& out = work().task.out;
  const u32 sorted = piece.bucket_start + piece.keys_before;
  update([&](Work& w) {
    const u32 entry = out.dense ? piece.bucket_start + piece.groups_before : sorted;
    out.write_entry(entry, piece.range.high, tag, piece.count);
    ++w.bucket.piece.groups_before;
  });
}

// Where an oversize bucket's positions are kept.
FGC_DEVICE u32* spare_positions() {
  return global(work().task.spare) + work().bucket.piece.bucket_start;
}

// Makes the bucket's keys in a range the piece, and lists as many as fit.
FGC_STAGE void collect(KeyRange wanted) {
  const u32* positions = spare_positions();
  const u32 count = work().bucket.count;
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
  range = block_range(range);
  update([&](Work& w) {
    w.bucket.piece.range = range;
    w.bucket.piece.count = counter;
  });
}

// Ranks the copies of the piece's one key, however many there are.
FGC_STAGE void rank_copies() {
  const RankTask& task = work().task;
  const Lanes& lanes = work().lanes;
  const Piece& piece = work().bucket.piece;
  KeyRange tags;
  for (u32 i = threadIdx.x; i < work().bucket.count; i += kThreads) {
    const u32 at = spare_positions()[i];
    if (lanes.moved_key[at] == piece.range.low) {
      tags.add(task.out.tag != nullptr ? lanes.result[at] : 0);
      if (task.out.result != nullptr) {
        task.out.result[at] = task.out.dense ? piece.groups_before : piece.keys_before;
      }
    }
  }
  write_uniform_piece(static_cast<u32>(block_range(tags).low));
  if (task.tails && threadIdx.x == 0) {
    control().ties_left = 1;
  }
}

// Lists an oversize bucket in global memory, and leaves kGuides of its quantiles in shared memory.
FGC_STAGE void survey_bucket() {
  constexpr int kShift = 2;
  auto& memory = stage_memory<BlockRankMemory>();
  const u32 count = work().bucket.count;
  u32* const positions = spare_positions();
  if (count <= 2 * work().job.capacity()) {
    for (u32 i = threadIdx.x; i < count; i += kThreads) {
      positions[i] = memory.listed[i];
    }
  } else {
    update([](Work& w) { w.bucket.count = w.bucket.piece.bucket_start = 0; });
    list_runs(count, [&](u32 i, u32 position) { positions[i] = position; });
  }
  __syncthreads();
  const u32 start = work().bucket.piece.bucket_start;
  const Sampler sampler(kGuides << kShift, count);
  for (u32 k = threadIdx.x; k < kGuides << kShift; k += kThreads) {
    memory.listed[k] = positions[sampler.position(k)];
  }
  update([](Work& w) { w.bucket.piece = {w.bucket.piece.range, kGuides << kShift, 0, 0, 0}; });
  rank_quantiles(work().lanes.moved_key, memory.guide, kShift);
  update([&](Work& w) { w.bucket.piece = {{0, 0}, 0, start, 0, 0}; });
}

// Lists the next piece of an oversize bucket. The quantiles suggest where it ends; if it is still
// too large, halving its range must get there, or to a single key.
FGC_STAGE void choose_piece() {
  const Piece& piece = work().bucket.piece;
  const u64* guides = stage_memory<BlockRankMemory>().guide;
  const u32 capacity = work().job.capacity();
  const u32 pieces = ceil_div(work().bucket.count, capacity * 7 / 8);
  const u32 step = kGuides / lesser(pieces, u32{kGuides}) + 1;
  KeyRange wanted{piece.keys_before == 0 ? 0 : piece.range.high + 1, 0};
  u32 guide = step - 1;
  while (guide < kGuides && guides[guide] < wanted.low) {
    guide += step;
  }
  wanted.high = guide < kGuides ? guides[guide] : kMaxKey;
  collect(wanted);
  while (piece.count > capacity && piece.range.low != piece.range.high) {
    collect({piece.range.low, piece.range.low + (piece.range.high - piece.range.low) / 2});
  }
}

// Walks up the key range of a bucket that exceeds the capacity. No piece is empty, since each ends
// with a quantile, which is a key, or takes all that are left.
FGC_DEVICE void rank_in_pieces() {
  const Bucket& bucket = work().bucket;
  survey_bucket();
  while (bucket.piece.keys_before < bucket.count) {
    choose_piece();
    if (bucket.piece.count > work().job.capacity()) {
      rank_copies();
    } else {
      rank_listed();
    }
    update([](Work& w) { w.bucket.piece.keys_before += w.bucket.piece.count; });
  }
}

}  // namespace flaggems_cpp::cuda::inline FGC_SHAPE
