// The bitmap strategy: a bit per possible key, and a prefix sum that turns bits into ranks.
#include "cuda/outputs/scatter.cuh"
#include "cuda/outputs/tally.cuh"
#include "cuda/unique/strategies.cuh"

namespace flaggems_cpp::cuda {
namespace {

// Packs the slices and marks their keys. A block owns stretches of slices. It collects the marks in
// shared memory: all if they fit, or else those of the words that it meets first, which include the
// frequent ones.
struct MarkKeys {
  static constexpr u32 kBlockThreads = kMostThreads;
  static constexpr Traits kTraits{kBlockThreads, 1024 / kBlockThreads};
  static constexpr u32 kBatch = KeySource::kBatch;
  static constexpr u32 kHeld = 7 * kBlockThreads;
  static constexpr u32 kLongestStretch = 128 * kBlockThreads;
  // A bitmap's first words mostly stay in L1, and are read before they are marked.
  static constexpr u32 kCachedKeys = 1 << 20;

  struct alignas(8) Held {
    u32 word;
    u32 marks;
  };

  struct Shared {
    PackPlan plan;
    union {
      Held held[kHeld];
      u32 marks[2 * kHeld];  // Of all keys, if they fit.
    };
  };

  KeySource source;
  Bitmap bitmap;
  Span<u32> keys;  // Gets them, if wanted.
  bool peek = tuning.peek_at_marks != 0;

  bool needs_cache() const { return source.count >= kManyReads; }
  u32 blocks(u32 full) const { return blocks_for(source.count, kBlockThreads, full); }

  FGC_DEVICE void run(GridOf<kBlockThreads> grid, Shared& shared) const {
    const Share share = Share::of(grid, source.count);
    source.prepare(shared.plan);
    const u32 words = bitmap.count.get();
    const bool all_fit = words <= 2 * kHeld;
    FGC_NO_UNROLL
    for (u32 begin = share.begin; begin < share.end; begin += kLongestStretch) {
      const u32 end = min(begin + kLongestStretch, share.end);
      block_for<kBlockThreads>(kHeld,
                               [&](u32 slot) { shared.held[slot] = {all_fit ? 0 : kNone, 0}; });
      __syncthreads();
      FGC_NO_UNROLL
      for (u32 first = begin + threadIdx.x; first < end; first += kBatch * kBlockThreads) {
        u32 key[kBatch];
        pack(shared.plan, first, end, key);
        all_fit ? mark_in_block(shared, key) : mark_held(shared, key);
      }
      __syncthreads();
      block_for<kBlockThreads>(all_fit ? words : kHeld, [&](u32 slot) {
        const Held held = all_fit ? Held{slot, shared.marks[slot]} : shared.held[slot];
        if (held.marks != 0) {
          atomicOr(&bitmap.words[held.word].x, held.marks);
        }
      });
      __syncthreads();
    }
  }

 private:
  // Those from `end` on repeat the first, since a fitted last one may be overwritten already.
  FGC_DEVICE void pack(const PackPlan& plan, u32 first, u32 end, u32 (&key)[kBatch]) const {
    u64 wide[kBatch] = {};
    source.load_keys<kBlockThreads>(plan, first, end, wide);
    FGC_UNROLL
    for (u32 k = 0, i = first; k < kBatch; ++k, i += kBlockThreads) {
      key[k] = static_cast<u32>(i < end ? wide[k] : wide[0]);
      if (keys && i < end) {
        keys[i] = key[k];
      }
    }
  }

  FGC_DEVICE void mark_in_block(Shared& shared, const u32 (&key)[kBatch]) const {
    FGC_UNROLL
    for (const u32 own : key) {
      if (!peek || (shared.marks[own / 32] >> own % 32 & 1) == 0) {
        atomicOr(&shared.marks[own / 32], 1U << own % 32);
      }
    }
  }

  FGC_DEVICE void mark_held(Shared& shared, const u32 (&key)[kBatch]) const {
    Held* slot[kBatch];
    Held seen[kBatch];
    FGC_UNROLL
    for (u32 k = 0; k < kBatch; ++k) {
      slot[k] = &shared.held[scale_to(key[k] / 32 * 0x9e3779b1U, kHeld)];
      seen[k] = peek ? *slot[k] : Held{kNone, 0};
    }
    FGC_UNROLL
    for (u32 k = 0; k < kBatch; ++k) {
      if (seen[k].word == kNone) {
        seen[k].word = atomicCAS(&slot[k]->word, kNone, key[k] / 32);
      }
    }
    bool held[kBatch];
    FGC_UNROLL
    for (u32 k = 0; k < kBatch; ++k) {
      held[k] = seen[k].word == key[k] / 32 || seen[k].word == kNone;
      if (!held[k]) {
        seen[k].marks = key[k] < kCachedKeys ? bitmap.words[key[k] / 32].x : 0;
      }
    }
    FGC_UNROLL
    for (u32 k = 0; k < kBatch; ++k) {
      const u32 bit = 1U << key[k] % 32 & ~seen[k].marks;
      if (bit != 0 && held[k]) {
        atomicOr(&slot[k]->marks, bit);
      }
      if (bit != 0 && !held[k]) {
        atomicOr(&bitmap.words[key[k] / 32].x, bit);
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
