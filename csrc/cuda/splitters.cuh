// Chooses the splitters of a partition: quantiles of a sample of the task's keys.
//
// A small sample is ranked by comparing all pairs. A large one is first cut into slabs by the
// quantiles of a small one, and a block ranks each slab.
#pragma once

#include "cuda/all_pairs.cuh"
#include "cuda/block_rank.cuh"

namespace flaggems_cpp::cuda::inline FGC_SHAPE {

// Fills `quantiles` from 2^shift samples each. The grid must pass a barrier before it reads them.
FGC_STAGE void find_few_quantiles(u64* quantiles, u32 wanted, int shift) {
  const AllPairs pairs(wanted << shift);
  if (!pairs.has_share()) {
    return;
  }
  const Sampler sampler(wanted << shift, work().task.count);
  const u64* keys = global(work().task.keys);
  pairs.load_keys([&](u32 k) { return keys[sampler.position(k)]; });
  pairs.rank<1, true>([&](u32 /*k*/, u64 key, u32 smaller, u32 not_larger) {
    FGC_NO_UNROLL
    for (u32 i = smaller >> shift; i < not_larger >> shift; ++i) {
      global(quantiles)[i] = key;
    }
  });
}

// Makes the work's piece the samples in a slab, short of its upper bound. That bound becomes the
// splitter for its own copies, and for any samples that the block has no room for.
FGC_STAGE void list_slab(u32 slab, u32 slabs, u32 samples, int shift) {
  const u64* sample = global(work().job.sample);
  const u64* bounds = control().slab_end;
  const u64 end = slab + 1 < slabs ? bounds[slab] : low_mask(work().task.key_bits);
  const u64 previous = slab > 0 ? bounds[slab - 1] : 0;
  update([&](Work& w) { w.bucket.piece = {{previous, end}, 0, 0, 0, 0}; });
  Piece& piece = writable_work().bucket.piece;
  const u32 capacity = work().job.capacity();
  u32 below = 0;
  u32 within = 0;
  map_strided(
      threadIdx.x, kThreads, samples, [&](u32 k) { return sample[k]; },
      [&](u32 k, u64 key) {
        if (slab > 0 && key <= previous) {
          ++below;
        } else if (key <= end) {
          ++within;
          if (const u32 slot = key < end ? atomicAdd(&piece.count, 1U) : kNone; slot < capacity) {
            stage_memory<BlockRankMemory>().listed[slot] = k;
          }
        }
      });
  below = block_sum(below);
  within = block_sum(within);
  const u32 listed = lesser(piece.count, capacity);
  for (u32 i = ((below + listed) >> shift) + threadIdx.x; i < (below + within) >> shift;
       i += kThreads) {
    control().splitter[i] = end;
  }
  update([&](Work& w) { w.bucket.piece = {{previous, end}, listed, below, 0, 0}; });
}

FGC_STAGE void find_many_splitters(u32 samples, int shift) {
  constexpr int kSlabShift = 3;
  const u32 slabs = bounded(4 * samples / work().job.capacity(), gridDim.x,
                            lesser(grid_threads() >> kSlabShift, u32{kMaxBlocks}));
  const Sampler sampler(samples, work().task.count);
  grid_for(samples, [&](u32 k) { work().job.sample[k] = work().task.keys[sampler.position(k)]; });
  find_few_quantiles(control().slab_end, slabs, kSlabShift);
  grid_barrier(Stage::kSample);
  for (u32 slab = blockIdx.x; slab < slabs; slab += gridDim.x) {
    list_slab(slab, slabs, samples, shift);
    if (work().bucket.piece.count > 0) {
      rank_quantiles(work().job.sample, control().splitter, shift);
    }
  }
}

// Fills the control's splitters, and sets the number of buckets in the work's partition.
FGC_DEVICE void choose_splitters() {
  update([](Work& w) {
    w.partition.sampling = Sampling::of(w.job.tuning, w.task.count, gridDim.x, w.job.buckets);
  });
  const Sampling& sampling = work().partition.sampling;
  if (2 * sampling.samples() <= work().job.few_keys + work().job.few_keys / 8) {
    find_few_quantiles(control().splitter, sampling.buckets, sampling.shift);
  } else {
    find_many_splitters(sampling.samples(), sampling.shift);
  }
  grid_barrier(Stage::kSample);
}

}  // namespace flaggems_cpp::cuda::inline FGC_SHAPE
