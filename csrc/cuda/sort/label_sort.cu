// The driver of the sort by labels. Those of two digits have a sort of their own.
#include "cuda/policy.h"
#include "cuda/sort/radix_sort.cuh"
#include "cuda/sort/two_digit_sort.cuh"
#include "cuda/tuning.h"

namespace flaggems_cpp::cuda {
namespace {

// Finds where each label starts among sorted ones, in which all occur. A block owns a tile, whose
// starts it collects so as to write whole sectors.
struct FindOffsets {
  static constexpr Traits kTraits{kThreads, 8};
  static constexpr u32 kEach = 16;
  static constexpr u32 kTile = kEach * kThreads;

  struct Shared {
    u32 start[kTile];
  };

  Span<u32> sorted;
  u32 count;
  OffsetSink offsets;

  u32 blocks(u32 /*full*/) const { return ceil_div(count, kTile); }

  FGC_DEVICE void run(Grid grid, Shared& shared) const {
    const u32 begin = grid.block * kTile;
    const u32 end = min(begin + kTile, count);
    const u32 first = begin == 0 ? 0 : sorted[begin - 1] + 1;
    // Some are missing only if another stream has changed the input.
    const u32 labels = min(sorted[end - 1] + 1 - first, u32{kTile});
    map_strided<8>(
        begin + threadIdx.x, kThreads, labels != 0 ? end : 0,
        [&](u32 i) { return uint2{sorted[max(i, 1U) - 1], sorted[i]}; },
        [&](u32 i, uint2 pair) {
          if ((i == 0 || pair.x != pair.y) && pair.y - first < labels) {
            shared.start[pair.y - first] = i;
          }
        });
    __syncthreads();
    block_for(labels, [&](u32 k) { offsets.put(first + k, shared.start[k]); });
    if (grid.thread() == 0) {
      offsets.put(offsets.count - 1, count);
    }
  }
};

// The same where some may not. A thread owns a few labels, and searches for them side by side.
struct SearchOffsets {
  static constexpr Traits kTraits{kThreads, 8};
  static constexpr u32 kInFlight = 4;

  Span<u32> sorted;
  u32 count;
  OffsetSink offsets;

  u32 blocks(u32 full) const { return blocks_for(offsets.count, kInFlight * kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    const u32 step = grid.threads();
    for (u32 first = grid.thread(); first < offsets.count; first += kInFlight * step) {
      u32 below[kInFlight] = {};
      for (u32 left = count + 1; left > 1; left -= left / 2) {
        FGC_UNROLL
        for (u32 k = 0; k < kInFlight; ++k) {
          below[k] += sorted[below[k] + left / 2 - 1] < first + k * step ? left / 2 : 0;
        }
      }
      FGC_UNROLL
      for (u32 k = 0; k < kInFlight; ++k) {
        offsets.put(first + k * step, below[k]);
      }
    }
  }
};

// The most digits make the runs short, which only the launches that they save make up for.
int most_digit_bits(u32 count) {
  constexpr u32 kFewItems = 1 << 20;
  return RadixPass::kMostBits - (count <= kFewItems ? 0 : 1);
}

Span<u32> sort_digit_by_digit(Launcher& run, const LabelSort& job, const LabelScratch& scratch,
                              Span<u32> sums) {
  const u32 count = job.count;
  const bool large =
      count >= tuning.large_radix_items && policy_threads(run.shared_bytes(), false) != kThreads;
  const u32 tile = large ? MediumPolicy::kCapacity : CompactPolicy::kCapacity;
  const int label_bits = max(bit_length(job.largest), 1);
  const int passes = ceil_div(label_bits, most_digit_bits(count));
  RadixPass pass{{job.labels}, count, tile, ceil_div(count, tile), 0, 0, scratch.tables, sums};
  for (int done = 0; done < passes; ++done, pass.shift += pass.bits) {
    pass.bits = ceil_div(label_bits - pass.shift, passes - done);
    const RadixItems& to = scratch.items[done % 2];
    const Span<i64> last = job.order.only_if(done + 1 == passes);
    run(CountDigits{pass});
    run(ScanDigits{pass});
    large ? run(MoveByDigit<MediumPolicy>{pass, to, last})
          : run(MoveByDigit<CompactPolicy>{pass, to, last});
    pass.from = to;
  }
  return pass.from.label;
}

// Hands out the parts of a buffer.
class Carver {
 public:
  explicit Carver(Span<u32> words) : words_(words) {}

  template <class T>
  Span<T> take(u64 count) {
    const Span<T> part = words_.as<T>();
    words_ = words_.from(ceil_div<u64>(count * sizeof(T), sizeof(uint4)) * 4);
    return part;
  }

 private:
  Span<u32> words_;
};

Span<u32> sort_by_two_digits(Launcher& run, const LabelSort& job, const LabelScratch& scratch) {
  using Sort = TwoDigitSort;
  const int bits = bit_length(job.largest);
  Sort sort{.count = job.count, .tiles = ceil_div(job.count, Sort::kTile), .largest = job.largest};
  sort.high_bits = ceil_div(bits, 2);
  // One more bit is worth it if even labels then leave all bins whole, so that none is counted.
  const auto whole_bins = [&](int high_bits) {
    return job.count <= ((job.largest >> (bits - high_bits)) + 1) * (Sort::kTile / 8 * 7);
  };
  if (sort.high_bits < Sort::kMostBits && !whole_bins(sort.high_bits) &&
      whole_bins(sort.high_bits + 1)) {
    ++sort.high_bits;
  }
  sort.low_bits = bits - sort.high_bits;
  sort.bins = (job.largest >> sort.low_bits) + 1;
  sort.words = scratch.items[0].label;
  sort.offsets = job.offsets;
  // With both digits at their widest, these take less than 2.5 bytes an item, and 80 KiB.
  Carver tables(scratch.items[0].item);
  sort.listed = tables.take<Sort::Listed>(1);
  sort.parts = tables.take<Sort::Part>(sort.most_parts());
  sort.large_bins = tables.take<u32>(sort.tiles / Sort::kFewParts);
  sort.in_tile = tables.take<u16>(u64{sort.tiles} * sort.in_tile_stride());
  sort.runs = tables.take<Sort::Run>(u64{sort.bins} * (sort.tiles + 1));
  sort.counts = tables.take<u32>(2 * u64{sort.tiles} << sort.low_bits);
  const Span<u32> sorted = scratch.items[1].item.only_if(job.offsets.count == 0);
  run(OrderTiles{sort, job.labels});
  run(ListRuns{sort});
  if (sort.tiles > 1) {
    run(CountParts{{sort}});
  }
  if (sort.tiles > Sort::kFewParts) {
    run(ScanParts{sort});
  }
  run(MoveParts{{sort}, job.order, sorted});
  return sorted;
}

}  // namespace

u64 LabelScratch::words_for(u32 count) {
  return count == 0 ? 0 : u64{count} + (80 << 10) / sizeof(u32);
}

u64 LabelScratch::table_words_for(u32 count) {
  return ceil_div(count, CompactPolicy::kCapacity) * RadixPass::kMostDigits;
}

Span<u32> sort_by_label(Launcher& run, const LabelSort& job, const LabelScratch& scratch,
                        Span<u32> sums) {
  const int bits = bit_length(job.largest);
  if (bits > most_digit_bits(job.count) && bits <= 2 * TwoDigitSort::kMostBits &&
      policy_threads(run.shared_bytes(), false) == TwoDigitSort::kThreads) {
    return sort_by_two_digits(run, job, scratch);
  }
  const Span<u32> sorted = sort_digit_by_digit(run, job, scratch, sums);
  if (job.all_occur) {
    run(FindOffsets{sorted, job.count, job.offsets});
  } else if (job.offsets.count != 0) {
    run(SearchOffsets{sorted, job.count, job.offsets});
  }
  return sorted.only_if(job.offsets.count == 0);
}

}  // namespace flaggems_cpp::cuda
