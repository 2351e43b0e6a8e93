// The bitmap strategy: a bit per possible key, and a prefix sum that turns bits into ranks.
#include "cuda/outputs/scatter.cuh"
#include "cuda/outputs/tally.cuh"
#include "cuda/unique/strategies.cuh"

namespace flaggems_cpp::cuda {
namespace {

// Packs the slices and marks their keys. A block owns stretches of slices. It collects the marks of
// the words that it meets first, which include the frequent ones, in shared memory.
struct MarkKeys {
  static constexpr u32 kBlockThreads = kMostThreads;
  static constexpr Traits kTraits{kBlockThreads, 1024 / kBlockThreads};
  static constexpr u32 kBatch = KeySource::kBatch;
  static constexpr u32 kHeld = 7 * kBlockThreads;
  static constexpr u32 kLongestStretch = 32 * kBlockThreads;
  // A bitmap's first words mostly stay in L1, and are read before they are marked.
  static constexpr u32 kCachedKeys = 1 << 20;

  struct alignas(8) Held {
    u32 word;
    u32 marks;
  };

  struct Shared {
    PackPlan plan;
    Held held[kHeld];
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
    FGC_NO_UNROLL
    for (u32 begin = share.begin; begin < share.end; begin += kLongestStretch) {
      const u32 end = min(begin + kLongestStretch, share.end);
      block_for<kBlockThreads>(kHeld, [&](u32 slot) { shared.held[slot] = {kNone, 0}; });
      __syncthreads();
      FGC_NO_UNROLL
      for (u32 first = begin + threadIdx.x; first < end; first += kBatch * kBlockThreads) {
        mark_batch(shared, first, end);
      }
      __syncthreads();
      block_for<kBlockThreads>(kHeld, [&](u32 slot) {
        if (const Held held = shared.held[slot]; held.marks != 0) {
          atomicOr(&bitmap.words[held.word].x, held.marks);
        }
      });
    }
  }

 private:
  FGC_DEVICE void mark_batch(Shared& shared, u32 first, u32 end) const {
    u64 wide[kBatch] = {};
    source.load_keys<kBlockThreads>(shared.plan, first, end, wide);
    Held seen[kBatch];
    FGC_UNROLL
    for (u32 k = 0, i = first; k < kBatch; ++k, i += kBlockThreads) {
      const u32 key = static_cast<u32>(wide[k]);
      if (keys && i < end) {
        keys[i] = key;
      }
      seen[k] = i >= end ? Held{key / 32, kNone} : peek ? slot_for(shared, key) : Held{kNone, 0};
    }
    FGC_UNROLL
    for (u32 k = 0; k < kBatch; ++k) {
      if (const u32 key = static_cast<u32>(wide[k]); seen[k].word == kNone) {
        seen[k].word = atomicCAS(&slot_for(shared, key).word, kNone, key / 32);
      }
    }
    bool held[kBatch];
    FGC_UNROLL
    for (u32 k = 0; k < kBatch; ++k) {
      const u32 key = static_cast<u32>(wide[k]);
      held[k] = seen[k].word == key / 32 || seen[k].word == kNone;
      if (held[k] && (seen[k].marks >> key % 32 & 1) == 0) {
        atomicOr(&slot_for(shared, key).marks, 1U << key % 32);
      }
    }
    u32 marks[kBatch];
    FGC_UNROLL
    for (u32 k = 0; k < kBatch; ++k) {
      marks[k] = !held[k] && wide[k] < kCachedKeys ? bitmap.words[wide[k] / 32].x : 0;
    }
    FGC_UNROLL
    for (u32 k = 0; k < kBatch; ++k) {
      if (!held[k] && (marks[k] >> wide[k] % 32 & 1) == 0) {
        bitmap.mark(static_cast<u32>(wide[k]));
      }
    }
  }

  static FGC_DEVICE Held& slot_for(Shared& shared, u32 key) {
    return shared.held[scale_to(key / 32 * 0x9e3779b1U, kHeld)];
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
