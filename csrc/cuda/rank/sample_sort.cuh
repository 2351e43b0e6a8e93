// The driver of the sample sort, up to the point where every key lies in its bucket.
//
// Buckets have a fixed capacity, so that one pass fills them. If one overflows after all, the sort
// has failed, and its caller has the whole GPU split the keys again by a fresh sample. Sample
// positions are random, so no input makes that likely.
#pragma once

#include "cuda/policy.h"
#include "cuda/rank/direct_partition.cuh"
#include "cuda/rank/splitters.cuh"
#include "cuda/tuning.h"

namespace flaggems_cpp::cuda {

using CrewSlabPolicy = Policy<kThreads, 8>;

// Words that start at zero. A sort and the sort of its sample have a `heavy` each.
struct SortSignals {
  u32 failed;
  u32 heavy[2];
};

// How to sort some number of keys.
struct SortShape {
  u32 keys;
  BucketShape buckets;
  u64 sample_step;
  u16 tile_threads;  // Those of the policy that partitions,
  u16 rank_threads;  // and of the one that ranks.
};

struct SortScratch {
  Slots slots;
  u32 slot_count;
  Span<u32> tables;  // Two, like the `heavy` signals.
  u32 table_stride;
  Span<u64> sample;
  u32 sample_count;
  SortSignals* signals;
  SortShape usual;  // For all the slices. The host works it out far sooner than a conductor.
};

// What a runner offers a sort.
struct SortRoom {
  bool resident;
  u32 shared_bytes;
  u32 blocks;  // The crew, or the multiprocessors.
};

FGC_INLINE SortShape shape_of_sort(const Tuning& limits, const SortScratch& scratch,
                                   const SortRoom& room, u32 keys) {
  const u32 tile_threads =
      policy_threads(room.resident ? 0 : room.shared_bytes, keys >= limits.large_tile_keys);
  const u32 rank_threads =
      policy_threads(room.resident ? 0 : room.shared_bytes, keys >= limits.large_bucket_keys);
  const u32 most_staged = with_policy<false>(tile_threads, [&](auto policy) {
    return Partition<decltype(policy)>::most_buckets(room.shared_bytes);
  });
  const BucketShape buckets =
      BucketShape::of(keys, {static_cast<u32>(min<i64>(i64{rank_threads} * CompactPolicy::kItems,
                                                       limits.bucket_capacity)),
                             static_cast<u32>(limits.bucket_percent),
                             room.resident ? room.blocks : room.blocks * 1024 / rank_threads,
                             most_staged, scratch.slot_count, scratch.sample_count});
  FGC_ASSERT(buckets.count <= scratch.table_stride);
  return {keys, buckets, Sampler::of(buckets.samples, keys, 0).step, static_cast<u16>(tile_threads),
          static_cast<u16>(rank_threads)};
}

// The keys that half fill as many buckets as a partition can stage.
inline u32 most_quick_keys(const Tuning& limits, u32 shared_bytes) {
  return with_policy<false>(policy_threads(shared_bytes, true), [&]<class Own>(Own /*policy*/) {
    return Own::kCapacity / 2 *
           static_cast<u32>(
               min<i64>(Partition<Own>::most_buckets(shared_bytes), limits.staged_buckets));
  });
}

// One try at sorting.
struct Sort {
  u32 count;  // Of buckets.
  u32 capacity;
  u32 stamp;
  u16 key_bits;
  u16 rank_threads;  // Those of the policy that ranks the buckets.

  // Level 0 is the sort itself, and each further one sorts the sample of the one before.
  FGC_INLINE Buckets buckets(const SortScratch& scratch, u32 level = 0) const {
    const u32 words = BucketTable::kWords * scratch.table_stride;
    return {scratch.slots,
            {scratch.tables.from(level % 2 * words), scratch.table_stride},
            count,
            capacity,
            key_bits,
            {&scratch.signals->heavy[level % 2], 8 * stamp + level},
            {&scratch.signals->failed, stamp}};
  }
};

template <class Policy, class Run>
FGC_DRIVER void run_partition(Run& run, const Tuning& limits, const PartitionTask& task) {
  if (task.buckets.count <=
      min<i64>(Partition<Policy>::most_buckets(run.shared_bytes()), limits.staged_buckets)) {
    run(Partition<Policy>{task});
  } else {
    using Direct = DirectPartition<Run::kWidestBlock>;
    const u32 room = static_cast<u32>(
        min<i64>(run.shared_bytes(), sizeof(typename Direct::Shared) + 16 * limits.staged_buckets));
    run(Direct{task, Direct::stride_for(task.buckets.count, room)});
  }
}

// The sorts of samples are small, so they take the compact policy, which has the most blocks.
template <class Run>
FGC_DRIVER BucketShape shape_of_sample_sort(Run& run, const Tuning& limits,
                                            const SortScratch& scratch, u32 keys) {
  return BucketShape::of(
      keys, {CompactPolicy::kCapacity, static_cast<u32>(limits.bucket_percent),
             run.multiprocessors(), kMaxU32, scratch.slot_count, scratch.sample_count});
}

// Fills the splitters of `sort` from the sample that lies in the scratch.
template <class Run>
FGC_SIDE_DRIVER void choose_splitters(Run& run, const Tuning& limits, const SortScratch& scratch,
                                      Sort sort, BucketShape shape, u32 seed) {
  using Slabs = RankSlabs<std::conditional_t<Run::kResident, CrewSlabPolicy, Policy<1024, 4>>>;
  const u32 most = static_cast<u32>(limits.slab_samples) / (Run::kResident ? 2 : 1);
  const auto shape_at = [&](u32 level) {
    BucketShape own = shape;
    FGC_NO_UNROLL
    for (; level > 0; --level) {
      own = shape_of_sample_sort(run, limits, scratch, own.samples);
    }
    return own;
  };
  const auto buckets_of = [&](const BucketShape& own, u32 level) {
    return Sort{own.count, own.capacity, sort.stamp, sort.key_bits, 0}.buckets(scratch, level);
  };

  u32 level = 0;
  BucketShape coarse = shape;
  while (coarse.samples > most) {
    coarse = shape_at(++level);
  }
  FGC_ASSERT(level < 8);
  const u32 ends = Slabs::ends_for(coarse.samples);
  run(Slabs{scratch.sample, Sampler::of(coarse.samples, shape.samples, seed + 1), coarse.samples,
            Sampler::of(ends, coarse.samples, ~seed), ends,
            Quantiles::of(buckets_of(coarse, level), coarse)});
  FGC_NO_UNROLL
  for (; level > 0; --level) {
    const BucketShape fine = shape_at(level - 1);
    const Buckets buckets = buckets_of(coarse, level);
    const KeySource sample{.count = fine.samples,
                           .bits = sort.key_bits,
                           .plain = {scratch.sample},
                           .sampler = Sampler::of(fine.samples, shape.samples, seed + level + 1)};
    run_partition<CompactPolicy>(run, limits, {sample, buckets, {}, false});
    run(SumKeys<Run::kWidestBlock>{buckets});
    run(RankQuantiles<CompactPolicy>{buckets, Quantiles::of(buckets_of(fine, level - 1), fine)});
    coarse = fine;
  }
}

// Puts the source's keys in buckets, unless the sort fails. `places` gets their places if it is
// wanted. If the source has a guessed plan, a misfit makes the sort fail too.
template <class Run>
FGC_DRIVER Sort partition_keys(Run& run, const Tuning& limits, const SortScratch& scratch,
                               KeySource source, Span<u32> places, bool tags, u32 seed,
                               u32 attempt) {
  constexpr bool kCompact = Run::kResident;
  SortShape shape = scratch.usual;
  if (shape.keys != source.count) {
    const SortRoom room{kCompact, run.shared_bytes(),
                        kCompact ? run.blocks() : run.multiprocessors()};
    shape = shape_of_sort(limits, scratch, room, source.count);
  }
  BucketShape& buckets = shape.buckets;
  buckets.heavy_copies = attempt == 0 ? buckets.heavy_copies : 1;
  const Sort sort{buckets.count, buckets.capacity, run.stamp(), static_cast<u16>(source.bits),
                  shape.rank_threads};

  seed = scramble(seed + sort.stamp);
  const bool blind = limits.blind_sample != 0 && attempt == 0;
  const Sampler sampler = blind ? Sampler::blind() : Sampler{shape.sample_step, seed};
  if (buckets.samples <= min<i64>(limits.paired_samples, RankSample::kMostSamples) &&
      source.columns <= kFewColumns) {
    run(RankSample{source.sampled(sampler, buckets.samples),
                   Quantiles::of(sort.buckets(scratch), buckets)});
  } else {
    run(StoreKeys{source.sampled(sampler, buckets.samples), scratch.sample});
    aside(run, [&](Run& own) { choose_splitters(own, limits, scratch, sort, buckets, seed); });
  }

  source.misfit.stamp = sort.stamp;
  with_policy<kCompact>(shape.tile_threads, [&](auto policy) {
    run_partition<decltype(policy)>(run, limits, {source, sort.buckets(scratch), places, tags});
  });
  return sort;
}

}  // namespace flaggems_cpp::cuda
