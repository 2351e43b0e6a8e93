// What the drivers of the unique family are given, and what they hand to each other.
#pragma once

#include "cuda/runtime/launcher.cuh"
#include "cuda/strategies/scratch.cuh"

namespace flaggems_cpp::cuda {

struct Job {
  SliceView view;
  Request request;
  Tuning limits;  // Fitted to the GPU and the call.
  bool adjacent;  // Equal slices are adjacent in the view.
  u32 seed;       // For samples; every call has another.
  CommonScratch common;
  Scratch scratch;
  HashScratch hash;
  Ledger ledger;
  const SharedRanges* surveyed;  // Of all the slices, if that is done already.
  Context* context;              // Only for a driver on the host.
  mutable u64* mailbox;          // Only for the resident kernel, until it has reported.

  FGC_INLINE Signals* signals() const { return common.signals.data(); }
  FGC_INLINE Flag nan() const { return {&signals()->nan}; }

  // True if groups found with all NaNs as one value may have to be split.
  FGC_INLINE bool may_split() const {
    return !view.codec.decodable() && !request.equal_nan && !adjacent;
  }
};

// What a strategy found.
struct Groups {
  enum class Form : u8 {
    kListed,      // In Scratch::first and size.
    kRenumbered,  // In first and new_size.
    kRuns,        // In first and offsets.
    kKeys,        // Like kListed, and the values decode from group_keys.
    kBuckets,     // Still in the buckets of `sort`, whose keys decode.
  };

  u32 count = 0;
  Strategy strategy = Strategy::kAuto;
  Form form = Form::kListed;
  bool nan = false;            // Some slice may hold one.
  bool tied = false;           // Slices with equal keys have yet to be compared.
  bool by_appearance = false;  // The order; otherwise it is sorted.
  bool members = false;        // The request's `order` is written, and there are offsets.
  Sort sort{};

  // The strategy gave up.
  FGC_INLINE bool failed() const { return count == 0; }
};

// Slices to group: the job's, or nested within that one of each of its groups.
struct Work {
  const Job& job;
  u32 count;
  bool nested;

  FGC_INLINE const Scratch& scratch() const { return nested ? job.hash.nested : job.scratch; }
  FGC_INLINE SliceView view() const {
    return job.view.select(nested ? job.hash.representatives.data() : job.view.subset, count);
  }
  FGC_INLINE bool few() const { return count <= job.limits.few_keys; }

  FGC_INLINE bool wants_appearance() const { return !nested && !job.request.sorted; }
  FGC_INLINE bool wants_members() const { return !nested && job.request.order != nullptr; }
  FGC_INLINE bool may_split() const { return !nested && job.may_split(); }
  FGC_INLINE bool splits(const Groups& groups) const {
    return may_split() && groups.nan && groups.count != count;
  }
  // Some later step may need the groups listed.
  FGC_INLINE bool followed() const { return wants_appearance() || wants_members() || may_split(); }
  FGC_INLINE bool wants_sizes() const { return followed() || (!nested && job.request.counts); }
  FGC_INLINE bool wants_firsts(bool decodes) const {
    return !nested && (!decodes || job.request.indices || followed());
  }

  // True if these groups' labels are read again.
  FGC_INLINE bool needs_labels(const Groups& groups) const {
    return nested || groups.tied || splits(groups) || groups.by_appearance != wants_appearance() ||
           (wants_members() && !groups.members);
  }

  FGC_INLINE LabelSink sink(bool by_appearance, bool labels) const {
    const bool final_order = !nested && by_appearance == wants_appearance();
    return {scratch().label.only_if(labels),
            Span<i64>(job.request.inverse, count).only_if(final_order), job.request.group_limit()};
  }
  FGC_INLINE LabelSink sink(const Groups& groups) const {
    return sink(groups.by_appearance, needs_labels(groups));
  }
  // For a stage that runs before its driver knows what was found.
  FGC_INLINE LabelSink cautious_sink(bool by_appearance) const {
    return sink(by_appearance,
                nested || may_split() || wants_members() || by_appearance != wants_appearance());
  }

  FGC_INLINE GroupTable table(const Groups& groups) const {
    using enum Groups::Form;
    const Scratch& own = scratch();
    const bool decodes = groups.form == kKeys || groups.form == kBuckets;
    return {groups.count,
            own.first,
            groups.form == kRenumbered ? own.new_size : own.size.only_if(groups.form != kRuns),
            own.offsets,
            decodes ? job.common.plan.data() : nullptr,
            own.group_keys.only_if(groups.form == kKeys),
            groups.form == kBuckets ? groups.sort.buckets(own.sort) : Buckets{}};
  }
};

// Tells the driver what the signals say.
struct Peek {
  static constexpr Traits kTraits{"peek", kThreads, 1, Scope::kEachBlock};

  struct Answer {
    u32 failed;  // The stamp of the last sort that did.
    u32 nan;
    u32 ties_differ;
    u32 ranked;
    u32 fitted_bits;
    u32 equal_pairs;
  };

  const Signals* signals;

  FGC_DEVICE void run(Grid /*grid*/, Reply<Answer> reply) const {
    if (threadIdx.x == 0) {
      const volatile Signals& now = *signals;
      reply.send({now.sort.failed, now.nan, now.ties_differ, now.ranked, now.fitted_bits,
                  now.equal_pairs});
    }
  }
};

template <class Run>
FGC_DRIVER void enter([[maybe_unused]] Run& run, [[maybe_unused]] const Work& work,
                      [[maybe_unused]] Phases next) {
  if constexpr (kChecked) {
    run(EnterPhase{work.job.ledger, work.nested ? next << phase::kCount : next});
    run(Idle{});
  }
}

// Names the strategy that is about to run, where the profiler can hear it.
template <class Run>
FGC_DRIVER void announce(Run& /*run*/, [[maybe_unused]] const Work& work,
                         [[maybe_unused]] Strategy strategy) {
  if constexpr (!Run::kResident) {
    if (!work.nested) {
      work.job.context->announce(strategy);
    }
  }
}

// The resident kernel's report: the strategy above the number of groups, which is never zero.
FGC_INLINE u64 report_word(Strategy strategy, u32 groups) {
  return static_cast<u64>(strategy) << 32 | groups;
}

// Has the resident kernel tell the host how many groups there are, unless it has already.
template <class Run>
FGC_DRIVER void report(Run& /*run*/, [[maybe_unused]] const Job& job,
                       [[maybe_unused]] const Groups& groups) {
  if constexpr (Run::kResident) {
    if (blockIdx.x == 0 && threadIdx.x == kThreads && job.mailbox != nullptr) {
      *static_cast<volatile u64*>(job.mailbox) = report_word(groups.strategy, groups.count);
      job.mailbox = nullptr;
    }
  }
}

// Reports early if the count is final, so that the host goes on while the labels are written.
template <class Run>
FGC_DRIVER void counted(Run& run, const Work& work, const Groups& groups) {
  if (!work.nested && !groups.failed() && !groups.tied && !work.splits(groups)) {
    report(run, work.job, groups);
  }
}

}  // namespace flaggems_cpp::cuda
