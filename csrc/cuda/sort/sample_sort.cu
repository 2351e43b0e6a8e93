// The driver of the sample sort: sizes the buckets, chooses their splitters, and partitions.
#include <stdexcept>

#include "cuda/policy.h"
#include "cuda/sort/partition.cuh"
#include "cuda/sort/sample_sort.cuh"
#include "cuda/sort/splitters.cuh"
#include "cuda/sort/tails.cuh"

namespace flaggems_cpp::cuda {
namespace {

// How full buckets are on average. Fuller ones need a larger sample, emptier ones more scratch, of
// which two passes have none to spare.
constexpr u32 kBucketPercent = 60;
constexpr u32 kFullestPercent = 70;

// Chooses the passes and the policies of a sort.
class SortRules {
 public:
  SortRules(const Device& device, const Tuning& limits, bool whole)
      : limits_(limits), shared_bytes_(device.shared_bytes - kReservedSharedBytes), whole_(whole) {}

  u32 capacity(u32 rank_threads) const {
    const u32 items = whole_ ? LargeWholePolicy::kItems : CompactPolicy::kItems;
    return static_cast<u32>(min(i64{rank_threads} * items, limits_.bucket_capacity));
  }

  // True if a single pass has a kernel that takes the slices whole.
  bool partitions_whole() const { return whole_ && threads(true) == LargeWholePolicy::kThreads; }

  u32 most_bins() const {
    return partitions_whole() ? Partition<LargeWholePolicy, true>::most_bins(shared_bytes_)
                              : most_bins(threads(true));
  }

  bool takes_two_passes(u32 keys, u32 capacity) const {
    return keys > limits_.one_pass_keys || !has_bins_for(keys, capacity);
  }
  bool takes_two_passes(u32 keys) const {
    return takes_two_passes(keys, capacity(rank_threads(keys)));
  }

  u32 rank_threads(u32 keys) const {
    return threads(whole_ || keys >= limits_.large_bucket_keys ||
                   !has_bins_for(keys, capacity(threads(false))));
  }

  u32 tile_threads(u32 keys, u32 bins) const {
    return threads(keys >= limits_.large_tile_keys || bins > most_bins(threads(false)));
  }

 private:
  u32 threads(bool large) const { return policy_threads(shared_bytes_, large); }

  u32 most_bins(u32 tile_threads) const {
    return with_policy(tile_threads, [&]<class Own>(Own /*policy*/) {
      return Partition<Own>::most_bins(shared_bytes_);
    });
  }

  bool has_bins_for(u32 keys, u32 capacity) const {
    return keys <= most_bins() * (capacity * kFullestPercent / 100);
  }

  const Tuning& limits_;
  u32 shared_bytes_;
  bool whole_;
};

// Level 0 is the sort itself, and each further one sorts the sample of the one before.
class Sorter {
 public:
  Sorter(Launcher& run, const Tuning& limits, const SortScratch& scratch, const SortInput& input)
      : run_(run),
        limits_(limits),
        rules_(run.device(), limits, input.whole),
        scratch_(scratch),
        input_(input),
        sample_(scratch.slots.tag.as<u64>()),
        stamp_(run.stamp()),
        seed_(scramble(input.seed + stamp_)) {}

  void store_sample() { run_(StoreKeys{sample_of(shape()), sample_}); }

  Sort sort() {
    const BucketShape shape = this->shape();
    choose_splitters(shape);
    KeySource source = input_.source;
    source.misfit.stamp = stamp_;
    source.undecodable = input_.whole ? buckets_of(shape, 0).undecodable : Flag{};
    Sort sort = partition(source, shape, 0, input_.record, input_.tags);
    sort.rank_threads = rules_.rank_threads(source.count);
    if (input_.tags == Tags::kIfUndecodable) {
      run_.only_if(sort.buckets.undecodable, [&] { move_tails(sort, {}, {scratch_.slots.tag}); });
    }
    return sort;
  }

 private:
  BucketShape shape() const {
    const u32 rank_threads = rules_.rank_threads(input_.source.count);
    BucketShape shape = shape_for(input_.source.count, rules_.capacity(rank_threads),
                                  run_.multiprocessors() * kMostThreads / rank_threads);
    shape.most_copies = input_.attempt == 0 ? shape.most_copies : 1;
    return shape;
  }

  // A call that cannot try again pays for a larger sample.
  BucketShape shape_for(u32 keys, u32 capacity, u32 wave) const {
    const bool two = scratch_.bins.low && rules_.takes_two_passes(keys, capacity);
    const BucketShape shape =
        BucketShape::of(keys, {capacity, scratch_.bins.low ? kFullestPercent : kBucketPercent, wave,
                               two ? 0 : rules_.most_bins(), scratch_.sizes.slots,
                               scratch_.sizes.slots / 2, run_.waits() ? 3e-3F : 2e-5F});
    FGC_ASSERT(shape.count <= scratch_.sizes.table_stride);
    return shape;
  }

  Buckets buckets_of(const BucketShape& shape, u32 level) const {
    const u32 stride = scratch_.sizes.table_stride;
    Slots slots = scratch_.slots;
    const bool whole = input_.whole && level == 0;
    slots.whole = slots.whole.only_if(whole && shape.per_bin == 0 && rules_.partitions_whole());
    slots.tail = whole && !slots.whole ? slots.tail : TailSlots{};
    return {slots,
            {scratch_.tables.from(level % 2 * BucketTable::kWords * stride), stride},
            shape.count,
            shape.capacity,
            input_.source.bits,
            {&scratch_.signals->counts_copies[level % 2], 8 * stamp_ + level},
            {&scratch_.signals->failed, stamp_},
            {&scratch_.signals->undecodable, stamp_},
            &scratch_.signals->tickets[level % 2]};
  }

  Quantiles quantiles_of(const BucketShape& shape, u32 level) const {
    return Quantiles::of(buckets_of(shape, level), shape);
  }

  Sort partition(const KeySource& source, const BucketShape& shape, u32 level, Span<u32> record,
                 Tags tags) {
    const Buckets buckets = buckets_of(shape, level);
    const u32 bins = shape.count / max(shape.per_bin, 1U);
    const u32 threads = buckets.slots.whole
                            ? LargeWholePolicy::kThreads
                            : rules_.tile_threads(source.count, max(bins, shape.per_bin));
    const u32 tile =
        buckets.slots.whole ? LargeWholePolicy::kCapacity : threads * CompactPolicy::kItems;
    // All blocks get as many tiles.
    const u32 blocks =
        blocks_for(source.count, 2 * threads, run_.multiprocessors() * kMostThreads / threads);
    const Tiles tiles{1, ceil_div(source.count, tile * blocks) * blocks, source.count};
    const Span<u32> shifts = scratch_.shifts.only_if(static_cast<bool>(record));
    Sort sort{.buckets = buckets,
              .first = {tiles, bins, 1, shape.capacity, buckets.table.fills(), buckets.slots,
                        record, shifts}};
    if (shape.per_bin != 0) {
      const u32 capacity =
          min(scratch_.sizes.bin_slots / bins, shape.per_bin * shape.capacity + 31) / 32 * 32;
      Pass second = sort.first;
      second.tiles = {bins, ceil_div(capacity, tile), capacity, buckets.table.bin_fills()};
      second.bins = shape.per_bin;
      if (record) {
        second.destinations = scratch_.bins.low;
        second.shifts = shifts.from(u64{tiles.count()} * bins);
      }
      sort.first = {tiles,         bins,   shape.per_bin, capacity, buckets.table.bin_fills(),
                    scratch_.bins, record, shifts};
      sort.second = second;
    }
    run_passes(sort, source, threads, tags);
    return sort;
  }

  void run_passes(const Sort& sort, const KeySource& source, u32 threads, Tags tags) {
    const PartitionTask first{source, {}, sort.buckets, sort.first, tags};
    if (sort.buckets.slots.whole) {
      run_(Partition<LargeWholePolicy, true>{first});
      return;
    }
    with_policy(threads, [&]<class Own>(Own /*policy*/) {
      const auto launch = [&](const PartitionTask& task, u32 ranges) {
        const bool wide = source.bits - bit_length(ranges) >= 32;
        run_(wide ? Partition<Own>{task}.keeping_high_words(run_.shared_bytes())
                  : Partition<Own>{task});
      };
      launch(first, sort.first.bins);
      if (sort.second) {
        launch({{}, sort.first.slots, sort.buckets, *sort.second, tags}, sort.buckets.count);
      }
    });
    if (sort.buckets.slots.tail.high) {
      move_tails(sort, source.view, sort.buckets.slots.tail);
    }
  }

  // Between two passes the tails lie where the keys' high words and their tags did.
  void move_tails(const Sort& sort, const SliceView& view, const TailSlots& tails) {
    const TailSlots between{scratch_.bins.high,
                            scratch_.bins.tag.only_if(static_cast<bool>(tails.low))};
    run_(MoveTails{
        view, {}, sort.buckets, sort.first, sort.second ? between : tails, input_.source.nan});
    if (sort.second) {
      run_(MoveTails{{}, between, sort.buckets, *sort.second, tails, {}});
    }
  }

  KeySource sample_of(const BucketShape& shape) const {
    const KeySource& source = input_.source;
    const bool blind = limits_.blind_sample != 0 && input_.attempt == 0;
    return source.sampled(
        blind ? Sampler::blind() : Sampler::of(shape.samples, source.count, seed_), shape.samples);
  }

  void choose_splitters(const BucketShape& shape) {
    if (!input_.sampled) {
      run_(StoreKeys{sample_of(shape), sample_});
    }
    rank_stored_sample(shape, 0, shape.samples);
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
      run_(Slabs{sample_, sampler, shape.samples, Sampler::of(ends, shape.samples, ~seed_), ends,
                 quantiles_of(shape, level)});
      return;
    }
    // This sort is small, so it takes the compact policy, which has the most blocks.
    const BucketShape coarse =
        shape_for(shape.samples, CompactPolicy::kCapacity, run_.multiprocessors());
    rank_stored_sample(coarse, level + 1, stored);
    const KeySource sample{
        .count = shape.samples, .bits = input_.source.bits, .plain = {sample_}, .sampler = sampler};
    const Buckets buckets = partition(sample, coarse, level + 1, {}, Tags::kNever).buckets;
    run_(SumKeys{buckets});
    run_(RankQuantiles<CompactPolicy>{buckets, quantiles_of(shape, level)});
  }

  Launcher& run_;
  const Tuning& limits_;
  SortRules rules_;
  const SortScratch& scratch_;
  const SortInput& input_;
  Span<u64> sample_;
  u32 stamp_;
  u32 seed_;
};

}  // namespace

SortSizes SortSizes::of(const Device& device, const Tuning& limits, u32 keys, bool may_be_whole) {
  const SortRules rules(device, limits, false);
  const bool two = rules.takes_two_passes(keys) ||
                   (may_be_whole && SortRules(device, limits, true).takes_two_passes(keys));
  // Few keys get more headroom, which spares them most of their sample.
  const u64 spare = min<u64>(u64{kMostHeadroom - 1} * keys, two ? 1 << 19 : 3 << 19) + 1024;
  const u32 buckets = BucketShape::most_buckets(keys, rules.capacity(CompactPolicy::kThreads),
                                                kBucketPercent, kMaxBlocks);
  // One pass has fewer bins than a third of a tile. Two have tiles and bins for 2.1 times the keys.
  const u64 one_pass_keys =
      min<i64>(keys, min(limits.one_pass_keys, i64{rules.most_bins()} * LargePolicy::kCapacity));
  const u64 tiles = u64{keys} * 9 / 4 / (rules.tile_threads(keys, 0) * CompactPolicy::kItems);
  const u64 shifts =
      max(one_pass_keys / 3, two ? tiles * BucketShape::root_of(buckets) + 4 * u64{buckets} : 0) +
      u64{device.multiprocessors} * LargePolicy::kCapacity / 3;
  return {static_cast<u32>(u64{keys} * 100 / (two ? kFullestPercent : kBucketPercent) + spare),
          static_cast<u32>(two ? u64{keys} * 11 / 10 + spare : 0), static_cast<u32>(shifts),
          (buckets + 1) / 2 * 2};
}

void store_sample(Launcher& run, const Tuning& limits, const SortScratch& scratch,
                  const KeySource& source, u32 seed) {
  Sorter(run, limits, scratch, {.source = source, .seed = seed}).store_sample();
}

Sort partition_keys(Launcher& run, const Tuning& limits, const SortScratch& scratch,
                    const SortInput& input) {
  if (input.attempt >= kMostSortAttempts) {
    throw std::runtime_error("flaggems_cpp: the sort's buckets overflowed at every attempt");
  }
  return Sorter(run, limits, scratch, input).sort();
}

}  // namespace flaggems_cpp::cuda
