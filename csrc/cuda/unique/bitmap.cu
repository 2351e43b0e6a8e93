// The bitmap strategy: a bit per possible key, and a prefix sum that turns bits into ranks.
#include "cuda/outputs/scatter.cuh"
#include "cuda/outputs/tally.cuh"
#include "cuda/unique/strategies.cuh"

namespace flaggems_cpp::cuda {
namespace {

// Packs the slices and marks their keys. A block owns a range of slices, and skips the keys that it
// marked lately, so that frequent ones do not queue on one word.
struct MarkKeys {
  static constexpr u32 kBlockThreads = kMostThreads;
  static constexpr Traits kTraits{kBlockThreads, 1024 / kBlockThreads};
  static constexpr u32 kBatch = KeySource::kBatch;
  static constexpr u32 kRecent = 12 * kBlockThreads;
  // Frequent ids tend to be the smallest, and queue on a few words. Those are read first, through
  // L1.
  static constexpr u32 kCachedKeys = 1 << 20;

  struct Shared {
    PackPlan plan;
    u32 recent[kRecent];
  };

  KeySource source;
  Bitmap bitmap;
  Span<u32> keys;  // Gets them, if wanted.

  bool needs_cache() const { return source.count >= kManyReads; }
  u32 blocks(u32 full) const { return blocks_for(source.count, kBlockThreads, full); }

  FGC_DEVICE void run(GridOf<kBlockThreads> grid, Shared& shared) const {
    const Share share = Share::of(grid, source.count);
    source.prepare(shared.plan);
    block_for<kBlockThreads>(kRecent, [&](u32 slot) { shared.recent[slot] = kNone; });
    __syncthreads();
    FGC_NO_UNROLL
    for (u32 base = share.begin + threadIdx.x; base < share.end; base += kBatch * kBlockThreads) {
      u64 wide[kBatch] = {};
      source.load_keys<kBlockThreads>(shared.plan, base, share.end, wide);
      bool known[kBatch];
      FGC_UNROLL
      for (u32 k = 0, i = base; k < kBatch; ++k, i += kBlockThreads) {
        const u32 key = static_cast<u32>(wide[k]);
        if (keys && i < share.end) {
          keys[i] = key;
        }
        known[k] = i >= share.end ||
                   atomicExch(&shared.recent[scale_to(key * 0x9e3779b1U, kRecent)], key) == key;
      }
      u32 marks[kBatch];
      FGC_UNROLL
      for (u32 k = 0; k < kBatch; ++k) {
        marks[k] = !known[k] && wide[k] < kCachedKeys ? bitmap.words[wide[k] / 32].x : 0;
      }
      FGC_UNROLL
      for (u32 k = 0; k < kBatch; ++k) {
        if (!known[k] && (marks[k] >> wide[k] % 32 & 1) == 0) {
          bitmap.mark(static_cast<u32>(wide[k]));
        }
      }
    }
  }
};

struct BitmapRanks {
  Bitmap bitmap;

  FGC_DEVICE u32 of(u32 key) const { return bitmap.rank(key); }
};

// Marks, numbers and tallies, and asks for the Outcome.
void mark_and_tally(Launcher& run, const Work& work, const Plan& plan, Bitmap bitmap,
                    bool decodes) {
  const Job& job = work.job;
  const Scratch& scratch = work.scratch();
  const Flag failed{&job.signals()->sort.failed, run.stamp()};
  const LabelSink sink = work.cautious_sink(Order::kSorted);
  const Span<u32> first = scratch.first.only_if(work.wants_firsts(decodes));
  const Span<u32> size = scratch.size.only_if(work.wants_sizes() || first);
  const bool tallies = sink || size;
  KeySource source = planned_keys(work, plan.bits);
  source.plain = {.labels = scratch.label, .index_bits = 32};
  source.misfit = plan.guessed ? failed : Flag{};
  enter(run, work, phase::kBitmap);
  run(bitmap.clear());
  run(MarkKeys{source, bitmap, scratch.label.only_if(tallies)});
  scan_asking(run,
              Marks{bitmap.words, bitmap.count, failed, job.nan(),
                    scratch.group_keys.only_if(decodes), size, first},
              job.common.sums);
  if (tallies) {
    run(Tally<BitmapRanks, kMostThreads>{
        {bitmap}, scratch.label, work.count, sink, size, first, failed}
            .roomy(run.shared_bytes()));
  }
}

}  // namespace

void start_bitmap(Launcher& run, const Work& work, const Plan& most) {
  const Count words(most.bitmap_words, &work.job.common.plan.data()->plan.bitmap_words);
  mark_and_tally(run, work, most, {work.scratch().bitmap, words}, most.decodes);
}

std::optional<Groups> group_by_bitmap(Launcher& run, const Work& work, const Plan& plan) {
  const Scratch& scratch = work.scratch();
  if (plan.bits == 0 && !plan.guessed) {
    const Groups one{.count = 1, .order = work.wanted_order(), .nan = plan.nan || plan.fitted != 0};
    enter(run, work, phase::kGroups);
    run(OneGroup{work.count, work.sink(one), scratch.first, scratch.size});
    return one;
  }
  // The steps that may follow need the phases that would overwrite the keys.
  const bool decodes = plan.decodes && !work.followed();
  mark_and_tally(run, work, plan, {scratch.bitmap, plan.bitmap_words}, decodes);
  const auto outcome = run.answer<Outcome>();
  if (outcome.failed) {
    return std::nullopt;
  }
  return Groups{.count = outcome.groups,
                .form = decodes ? Groups::Form::kKeys : Groups::Form::kListed,
                .nan = outcome.nan};
}

}  // namespace flaggems_cpp::cuda
