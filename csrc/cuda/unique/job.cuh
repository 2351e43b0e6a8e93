// What the drivers of the unique family are given, and what they hand to each other.
#pragma once

#include "cuda/unique/elements.h"
#include "cuda/unique/route.cuh"
#include "cuda/unique/scratch.cuh"

namespace flaggems_cpp::cuda {

struct Job {
  SliceView view;
  Request request;
  Route route;
  Tuning limits;  // Fitted to the GPU and the call.
  u32 seed;       // For samples; every call has another.
  Context& context;
  std::optional<Glance> glance;
  CommonScratch common;
  Scratch scratch;
  HashScratch hash;
  Ledger ledger;

  Signals* signals() const { return common.signals.data(); }
  Flag nan() const { return {&signals()->nan}; }
  // True if its outputs are allocated for the worst case, so that nothing waits for the count
  // before they are written.
  bool emits_eagerly() const {
    constexpr i64 kMostBytes = 32 << 20;
    return view.count <= limits.small_slices && view.slice_bytes() <= kMostBytes / view.count &&
           route != Route::kLean;
  }
  // Equal slices are adjacent in the view.
  bool adjacent() const { return route == Route::kAdjacent || route == Route::kLean; }
};

enum class Order : u8 { kSorted, kByAppearance };

// What a strategy found. Where the host has not waited for the count, the rest is what may be so.
struct Groups {
  enum class Form : u8 {
    kListed,      // In Scratch::first and size.
    kRenumbered,  // In first and new_size.
    kRuns,        // In first and offsets.
    kKeys,        // Like kListed, and the values decode from group_keys.
    kBuckets,     // Still in the buckets of `sort`, whose keys decode.
  };

  Count count;
  Form form = Form::kListed;
  Order order = Order::kSorted;
  bool nan = false;      // Some slice may hold one, and yet share its group.
  bool members = false;  // The request's `order` is written, and there are offsets.
  Sort sort{};

  // For the cascade.
  bool tied = false;      // Slices in one group have yet to be compared,
  Flag settled{};         // unless this is raised.
  bool flagged = false;   // Scratch::flag says which need not be.
  bool compared = false;  // The first comparison has been launched.
  u32 shared_chunks = 0;  // Those at the start of a slice on which each group agrees.
  // After it: raised if it has changed nothing, so that `order` and `members` still hold.
  Flag stand{};
  u32 before_cascade = 0;  // Their count, if the host knew that.

  // As the cascade leaves them if it changes anything.
  Groups regrouped() const { return {count}; }
};

// Slices to group: the job's, or nested within that one of each of its groups.
struct Work {
  const Job& job;
  u32 count;
  bool nested = false;
  const Plan* outer_plan = nullptr;  // For nested work, the sketch that is in the scratch, if any.

  const Scratch& scratch() const { return nested ? job.hash.nested : job.scratch; }
  SliceView view() const {
    return job.view.select(nested ? job.hash.representatives.data() : job.view.subset, count);
  }
  bool small() const { return count <= job.limits.small_slices; }

  Order wanted_order() const {
    return nested || job.request.sorted ? Order::kSorted : Order::kByAppearance;
  }
  bool wants_appearance() const { return wanted_order() == Order::kByAppearance; }
  bool wants_members() const { return !nested && job.request.order != nullptr; }
  // True if groups found with all NaNs as one value may have to be split.
  bool may_split() const {
    return !nested && !job.view.codec.decodable() && !job.request.equal_nan && !job.adjacent();
  }
  // Members that a strategy leaves unlisted come from a sort, which needs only the labels.
  bool sorts_members() const { return wants_members() && !small() && !job.adjacent(); }

  // Some later step may need the groups listed.
  bool followed() const {
    return wants_appearance() || (wants_members() && !sorts_members()) || may_split();
  }
  bool wants_sizes() const { return followed() || (!nested && job.request.counts); }

  // A call that never waits cannot be sure that its values decode.
  bool wants_firsts(bool decodes) const {
    return !nested && (!decodes || job.request.indices || job.request.padded() || followed());
  }

  bool needs_cascade(const Groups& groups) const {
    return (groups.tied || (may_split() && groups.nan)) &&
           !(groups.count.known() && groups.count.most == count);
  }
  // True if groups that need no cascade are not yet all that was asked for.
  bool needs_more(const Groups& groups) const {
    return groups.order != wanted_order() || (wants_members() && !groups.members);
  }
  // True if a later step needs these groups listed, even if their values decode.
  bool needs_lists(const Groups& groups) const {
    return nested || needs_cascade(groups) || groups.order != wanted_order();
  }
  // True if these groups' labels are read again.
  bool needs_labels(const Groups& groups) const {
    return needs_lists(groups) || needs_more(groups);
  }

  // Where the group of each slice goes, if the groups have this order.
  LabelSink inverse_sink(Order order) const {
    return {{},
            Span<i64>(job.request.inverse, count).only_if(!nested && order == wanted_order()),
            job.request.group_limit()};
  }
  LabelSink full_sink(Order order) const { return with_labels(inverse_sink(order), true); }
  LabelSink sink(const Groups& groups) const {
    return with_labels(inverse_sink(groups.order), needs_labels(groups));
  }
  // For a stage that runs before its driver knows what was found.
  LabelSink cautious_sink(Order order) const {
    return with_labels(inverse_sink(order),
                       nested || may_split() || wants_members() || order != wanted_order());
  }

  GroupTable table(const Groups& groups) const {
    using enum Groups::Form;
    const Scratch& own = scratch();
    const bool decodes = groups.form == kKeys || groups.form == kBuckets;
    return {groups.count,
            own.first,
            groups.form == kRenumbered ? own.new_size : own.size.only_if(groups.form != kRuns),
            own.offsets,
            decodes ? job.common.plan.data() : nullptr,
            own.group_keys.only_if(groups.form == kKeys),
            groups.form == kBuckets ? groups.sort.buckets : Buckets{}};
  }

  // Names the strategy that is about to run, where the profiler can hear it.
  void announce(Strategy strategy) const {
    if (!nested) {
      job.context.announce(strategy);
    }
  }

 private:
  LabelSink with_labels(LabelSink sink, bool wanted) const {
    sink.label = scratch().label.only_if(wanted);
    return sink;
  }
};

// Tells the checked build which buffers are alive from here on.
inline void enter([[maybe_unused]] Launcher& run, [[maybe_unused]] const Work& work,
                  [[maybe_unused]] Phases next) {
  if constexpr (kChecked) {
    run(EnterPhase{work.job.ledger, work.nested ? next << phase::kCount : next});
  }
}

// Waits for the Recount of the stage that was asked last, if the groups' count is still open.
inline Groups awaited(Launcher& run, Groups groups) {
  if (groups.count.known()) {
    return groups;
  }
  const auto found = run.answer<Recount>();
  groups.count = found.groups;
  return found.regrouped != 0 ? groups.regrouped() : groups;
}

}  // namespace flaggems_cpp::cuda
