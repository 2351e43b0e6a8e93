// The bitmap strategy: a bit per possible key, and a prefix sum that turns bits into ranks.
#pragma once

#include "cuda/outputs/tally.cuh"
#include "cuda/strategies/planning.cuh"

namespace flaggems_cpp::cuda {

// Packs the slices and marks their keys. A block owns a range of slices, and skips the keys that it
// marked lately, so that frequent ones do not queue on one word.
template <u32 kBlockThreads>
struct MarkKeys {
  static constexpr Traits kTraits{"mark", kBlockThreads, 1024 / kBlockThreads};
  static constexpr u32 kRecent = 12 * kBlockThreads;

  struct Shared {
    PackPlan plan;
    u32 recent[kRecent];
  };

  KeySource source;
  Bitmap bitmap;
  Span<u32> keys;  // Gets them, if wanted.

  u32 blocks(u32 full) const { return blocks_for(source.count, kBlockThreads, full); }

  FGC_DEVICE void run(GridOf<kBlockThreads> grid, Shared& shared) const {
    const Share share = Share::of(grid, source.count);
    source.prepare(shared.plan);
    block_for<kBlockThreads>(kRecent, [&](u32 slot) { shared.recent[slot] = kNone; });
    sync_block();
    source.for_each<kBlockThreads>(
        shared.plan, share.begin, share.end, [&](u32 i, u64 wide, bool valid) {
          const u32 key = static_cast<u32>(wide);
          if (valid && keys) {
            keys[i] = key;
          }
          if (valid &&
              atomicExch(&shared.recent[scale_to(key * 0x9e3779b1U, kRecent)], key) != key) {
            bitmap.mark(key);
          }
        });
  }
};

struct BitmapRanks {
  Bitmap bitmap;

  FGC_DEVICE u32 of(u32 key) const { return bitmap.rank(key); }
};

// True if anything is wanted about the slices, beyond which keys they have.
FGC_INLINE bool needs_tally(const Work& work, bool decodes) {
  return work.cautious_sink(false) || work.wants_sizes() || work.wants_firsts(decodes);
}

// Groups the slices by the keys in their labels, which are marked in the bitmap.
template <class Run>
FGC_DRIVER Groups number_marked(Run& run, Work work, u32 words, Strategy strategy, bool decodes,
                                u32 stamp) {
  const Job& job = work.job;
  const Scratch& scratch = work.scratch();
  const Flag failed{&job.signals()->sort.failed, stamp};
  const Span<u32> first = scratch.first.only_if(work.wants_firsts(decodes));
  const Span<u32> size = scratch.size.only_if(work.wants_sizes() || first);
  // The steps that may follow need the phases that would overwrite the keys.
  decodes = decodes && !work.followed();
  start_scan(run,
             Marks{scratch.bitmap, words, failed, job.nan(), scratch.group_keys.only_if(decodes),
                   size, first},
             job.common.sums);
  if (needs_tally(work, decodes)) {
    run(Tally<BitmapRanks, Run::kWidestBlock>{{{scratch.bitmap, words}},
                                              scratch.label,
                                              work.count,
                                              work.cautious_sink(false),
                                              size,
                                              first,
                                              failed});
  }
  const Outcome outcome = run.template answer<Outcome>();
  const Groups groups{.count = outcome.failed ? 0 : outcome.groups,
                      .strategy = strategy,
                      .form = decodes ? Groups::Form::kKeys : Groups::Form::kListed,
                      .nan = outcome.nan};
  counted(run, work, groups);
  return groups;
}

// For slices in which nothing varies.
struct OneGroup {
  static constexpr Traits kTraits{"one group", kThreads, 8};

  u32 count;
  LabelSink sink;
  Span<u32> first;
  Span<u32> size;

  u32 blocks(u32 full) const { return sink ? blocks_for(count, kThreads, full) : 1; }

  FGC_DEVICE void run(Grid grid) const {
    grid_for(grid, sink ? count : 0, [&](u32 slice) { sink.put(slice, 0); });
    if (grid.thread() == 0) {
      first[0] = 0;
      size[0] = count;
    }
  }
};

// Fails if the plan is a wrong guess.
template <class Run>
FGC_DRIVER Groups group_by_bitmap(Run& run, const Work& work, const Plan& plan) {
  const Scratch& scratch = work.scratch();
  enter(run, work, phase::kBitmap);
  if (plan.bits == 0 && !plan.guessed) {
    const Groups one{.count = 1,
                     .strategy = Strategy::kBitmap,
                     .nan = plan.nan,
                     .by_appearance = work.wants_appearance()};
    counted(run, work, one);
    run(OneGroup{work.count, work.sink(one), scratch.first, scratch.size});
    return one;
  }
  const Bitmap bitmap = Bitmap::of(scratch.bitmap, u64{1} << plan.bits);
  const bool decodes = !plan.fitted && plan.decodes(work.job.view);
  const u32 stamp = run.stamp();
  run(bitmap.clear());
  KeySource source = keys_by(work, plan);
  source.misfit.stamp = stamp;
  source.plain.labels = scratch.label.only_if(plan.fitted);
  source.plain.index_bits = 32;
  run(MarkKeys<Run::kWidestBlock>{source, bitmap,
                                  scratch.label.only_if(needs_tally(work, decodes))});
  return number_marked(run, work, bitmap.count, Strategy::kBitmap, decodes, stamp);
}

}  // namespace flaggems_cpp::cuda
