// The driver of the sample sort: sizes the buckets, chooses their splitters, and partitions.
#include <stdexcept>

#include "cuda/sort/sample_sort.cuh"

namespace flaggems_cpp::cuda {
namespace {

class Sorter {
 public:
  Sorter(Launcher& run, const Tuning& limits, const SortScratch& scratch, const SortInput& input)
      : run_(run),
        limits_(limits),
        scratch_(scratch),
        input_(input),
        stamp_(run.stamp()),
        seed_(scramble(input.seed + stamp_)) {}

  Sort partition() {
    const u32 keys = input_.source.count;
    const u32 tile_threads = policy_threads(run_.shared_bytes(), keys >= limits_.large_tile_keys);
    const u32 rank_threads = policy_threads(run_.shared_bytes(), keys >= limits_.large_bucket_keys);
    BucketShape shape = shape_for(keys, tile_threads, rank_threads);
    shape.most_copies = input_.attempt == 0 ? shape.most_copies : 1;
    choose_splitters(shape);
    KeySource source = input_.source;
    source.misfit.stamp = stamp_;
    with_policy(tile_threads, [&](auto policy) {
      move_keys<decltype(policy)>({source, buckets_of(shape, 0), input_.places, input_.tags});
    });
    return {shape.count, shape.capacity, stamp_, source.bits, rank_threads};
  }

 private:
  BucketShape shape_for(u32 keys, u32 tile_threads, u32 rank_threads) const {
    const u32 most_staged = with_policy(tile_threads, [&](auto policy) {
      return Partition<decltype(policy)>::most_buckets(run_.shared_bytes());
    });
    const i64 capacity = min(i64{rank_threads} * CompactPolicy::kItems, limits_.bucket_capacity);
    const BucketShape shape =
        shape_within(keys, static_cast<u32>(capacity),
                     run_.multiprocessors() * kMostThreads / rank_threads, most_staged);
    FGC_ASSERT(shape.count <= scratch_.table_stride);
    return shape;
  }

  // A call that cannot try again pays for a larger sample.
  BucketShape shape_within(u32 keys, u32 capacity, u32 wave, u32 most_staged) const {
    return BucketShape::of(keys, {capacity, kBucketPercent, wave, most_staged, scratch_.slot_count,
                                  scratch_.sample_count, run_.waits() ? 3e-3F : 2e-5F});
  }

  Buckets buckets_of(const BucketShape& shape, u32 level) const {
    return Sort{shape.count, shape.capacity, stamp_, input_.source.bits, 0}.buckets(scratch_,
                                                                                    level);
  }

  Quantiles quantiles_of(const BucketShape& shape, u32 level) const {
    return Quantiles::of(buckets_of(shape, level), shape);
  }

  template <class Policy>
  void move_keys(const PartitionTask& task) {
    if (task.buckets.count <=
        min<i64>(Partition<Policy>::most_buckets(run_.shared_bytes()), limits_.staged_buckets)) {
      run_(Partition<Policy>{task});
    } else {
      const u32 room = static_cast<u32>(min<i64>(
          run_.shared_bytes(), sizeof(DirectPartition::Shared) + 16 * limits_.staged_buckets));
      run_(DirectPartition{task, DirectPartition::stride_for(task.buckets.count, room)});
    }
  }

  void choose_splitters(const BucketShape& shape) {
    const KeySource& source = input_.source;
    const bool blind = limits_.blind_sample != 0 && input_.attempt == 0;
    const KeySource sample = source.sampled(
        blind ? Sampler::blind() : Sampler::of(shape.samples, source.count, seed_), shape.samples);
    if (shape.samples <= min<i64>(limits_.paired_samples, RankSample::kMostSamples) &&
        (source.plan == nullptr || source.view.length <= kFewColumns)) {
      run_(RankSample{sample, quantiles_of(shape, 0)});
    } else {
      run_(StoreKeys{sample, scratch_.sample});
      rank_stored_sample(shape, 0, shape.samples);
    }
  }

  // Fills the splitters of a level from `shape.samples` of the stored keys. If those are too many
  // to rank in slabs, they are partitioned first, by the splitters of the next level.
  // NOLINTNEXTLINE(misc-no-recursion): each level has a small fraction of the keys.
  void rank_stored_sample(const BucketShape& shape, u32 level, u32 stored) {
    FGC_ASSERT(level < 8);
    const Sampler sampler = Sampler::of(shape.samples, stored, seed_ + level + 1);
    if (shape.samples <= limits_.slab_samples) {
      using Slabs = RankSlabs<Policy<kMostThreads, 4>>;
      const u32 ends = Slabs::ends_for(shape.samples);
      run_(Slabs{scratch_.sample, sampler, shape.samples, Sampler::of(ends, shape.samples, ~seed_),
                 ends, quantiles_of(shape, level)});
      return;
    }
    // This sort is small, so it takes the compact policy, which has the most blocks.
    const BucketShape coarse =
        shape_within(shape.samples, CompactPolicy::kCapacity, run_.multiprocessors(), kMaxU32);
    rank_stored_sample(coarse, level + 1, stored);
    const Buckets buckets = buckets_of(coarse, level + 1);
    const KeySource sample{.count = shape.samples,
                           .bits = input_.source.bits,
                           .plain = {scratch_.sample},
                           .sampler = sampler};
    move_keys<CompactPolicy>({sample, buckets, {}, false});
    run_(SumKeys{buckets});
    run_(RankQuantiles<CompactPolicy>{buckets, quantiles_of(shape, level)});
  }

  Launcher& run_;
  const Tuning& limits_;
  const SortScratch& scratch_;
  const SortInput& input_;
  u32 stamp_;
  u32 seed_;
};

}  // namespace

Sort partition_keys(Launcher& run, const Tuning& limits, const SortScratch& scratch,
                    const SortInput& input) {
  if (input.attempt >= kMostSortAttempts) {
    throw std::runtime_error("flaggems_cpp: the sort's buckets overflowed at every attempt");
  }
  return Sorter(run, limits, scratch, input).partition();
}

}  // namespace flaggems_cpp::cuda
