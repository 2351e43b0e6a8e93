// The packed strategy: groups slices by ranking their keys.
#pragma once

#include "cuda/outputs/links.cuh"
#include "cuda/outputs/scatter.cuh"
#include "cuda/strategies/planning.cuh"

namespace flaggems_cpp::cuda {

// What equal keys say about their slices.
enum class Keys : u8 {
  kDecodable,  // They are equal, and can be made from the key.
  kExact,      // They are equal.
  kPrefix,     // They agree on the plan's exact columns.
};

// Groups few slices by their keys, or without those by their first `columns` columns.
template <class Run>
FGC_DRIVER Groups group_few(Run& run, const Work& work, PlainKeys keys, u32 columns, bool exact,
                            Strategy strategy) {
  const Job& job = work.job;
  const Scratch& scratch = work.scratch();
  run(AllPairs{work.count, keys, work.view(), columns, job.nan(), job.common.positions, false, {}});
  enter(run, work, phase::kGroups);
  const bool by_appearance = exact && work.wants_appearance();
  const Outcome outcome =
      run.ask(ScatterFew{job.common.positions, work.count, by_appearance,
                         exact ? work.cautious_sink(by_appearance) : work.sink(false, true),
                         scratch.flag.only_if(!exact), scratch.first, scratch.size, job.nan()});
  const Groups groups{.count = outcome.groups,
                      .strategy = strategy,
                      .nan = outcome.nan,
                      .tied = !exact && outcome.groups != work.count,
                      .by_appearance = by_appearance};
  counted(run, work, groups);
  return groups;
}

// What to ask of RankGroups. `tail` is the number of bytes that a prefix leaves out.
FGC_INLINE GroupWishes wishes_for(const Work& work, Keys keys, i64 tail) {
  const Tuning& limits = work.job.limits;
  const bool prefix = keys == Keys::kPrefix;
  const bool tails = prefix && tail <= limits.tail_bytes && limits.forced() != Strategy::kCascade;
  const bool settles = !prefix || tails;
  const bool members = settles && work.wants_members() && !work.wants_appearance();
  const bool decodes = keys == Keys::kDecodable && !work.nested && !work.wants_appearance();
  return {.ranks = prefix || work.cautious_sink(false),
          .sizes = prefix || work.wants_sizes(),
          .keys = decodes,
          .firsts = prefix || (!work.nested && (!decodes || work.job.request.indices)),
          .tails = tails,
          .links = settles && work.wants_appearance(),
          .members = members};
}

template <class Run>
FGC_DRIVER void follow_links(Run& run, const Work& work, const Groups& groups) {
  const Scratch& scratch = work.scratch();
  const Bitmap firsts = Bitmap::of(scratch.marks, work.count);
  run(GatherLinks<Run::kWidestBlock>{groups.sort.buckets(scratch.sort), scratch.label, work.count,
                                     firsts});
  start_scan(run, Marks{firsts.words, firsts.count, {}, work.job.nan()}, work.job.common.sums);
  run(FollowLinks{scratch.label, work.count, firsts, work.sink(groups), scratch.first,
                  scratch.size});
  run.template answer<Outcome>();
}

// Groups the slices by their keys: those that the plan packs, or without one those in the scratch.
// Fails only if the plan is a guess. If ties remain, the groups are listed and labelled, and each
// slice's flag says whether it is known to equal all that share its key.
template <class Run>
FGC_DRIVER Groups group_by_rank(Run& run, Work work, Plan plan, Strategy strategy, u32 attempt) {
  const Job& job = work.job;
  const Scratch& scratch = work.scratch();
  const Keys keys = !plan.complete                                     ? Keys::kPrefix
                    : plan.made && !plan.raw && plan.decodes(job.view) ? Keys::kDecodable
                                                                       : Keys::kExact;
  bool stored = !plan.made;
  const auto store_keys = [&] {
    if (!stored) {
      run(StoreKeys{keys_by(work, plan), scratch.keys});
    }
    stored = true;
  };
  if (work.few()) {
    // Every block reads all the keys, which for many is quicker where they lie side by side.
    if (!plan.raw || work.count > 4 * kThreads) {
      store_keys();
    }
    return group_few(run, work, {scratch.keys.only_if(stored)}, plan.columns, plan.complete,
                     strategy);
  }

  const int tail_start = plan.exact * job.view.codec.width;
  const GroupWishes wishes = wishes_for(work, keys, job.view.slice_bytes() - tail_start);
  const bool may_tie = keys == Keys::kPrefix && !wishes.tails;
  Groups groups{.strategy = strategy};
  const auto scatter = [&](bool labels, bool flags) {
    if (const LabelSink sink = work.sink(false, labels)) {
      run(Scatter<Run::kWidestBlock>{groups.sort.buckets(scratch.sort), scratch.label, work.count,
                                     sink, scratch.flag.only_if(flags), plan.fitted});
    }
  };
  // The scatter starts before it is known whether labels are needed, and is repeated if so.
  const bool early = !wishes.links;
  const bool early_labels = may_tie || work.nested || work.wants_appearance();
  Outcome outcome{};
  do {
    // Stored keys cannot change under the sort, as slices that another stream writes can.
    if (attempt >= 2) {
      store_keys();
    }
    KeySource source = keys_by(work, plan);
    source.plain.stored = scratch.keys.only_if(stored);
    groups.sort =
        partition_keys(run, job.limits, scratch.sort, source, scratch.label.only_if(wishes.ranks),
                       wishes.needs_tags(), job.seed, attempt++);
    const Buckets buckets = groups.sort.buckets(scratch.sort);
    if (wishes.members) {
      run(SumKeys<Run::kWidestBlock>{buckets});
    }
    with_policy<Run::kResident>(groups.sort.rank_threads, [&](auto policy) {
      run(RankGroups<decltype(policy)>{groups.sort.buckets(scratch.sort),
                                       wishes,
                                       {work.view(), tail_start, job.nan()},
                                       {job.request.order, work.count}});
    });
    run(SumGroups<Run::kWidestBlock>{groups.sort.buckets(scratch.sort), job.nan()});
    if (early) {
      scatter(early_labels, may_tie);
    }
    outcome = run.template answer<Outcome>();
  } while (outcome.failed && !plan.guessed);
  if (outcome.failed) {
    return {};
  }

  const GroupWishes granted = wishes.granted(outcome.heavy);
  groups.count = outcome.groups;
  groups.nan = outcome.nan;
  groups.tied = keys == Keys::kPrefix && !granted.tails && groups.count != work.count;
  groups.by_appearance = granted.links;
  groups.members = granted.members;
  counted(run, work, groups);
  enter(run, work, phase::kGroups);
  if (granted.links) {
    follow_links(run, work, groups);
    return groups;
  }
  const bool labels = work.needs_labels(groups);
  if (early && early_labels) {
    if (groups.tied && !may_tie) {
      run(Fill{scratch.flag.as<u32>(), ceil_div(work.count, 4U), 0});
    }
  } else if (!early || labels) {
    scatter(labels, groups.tied);
  }
  if (granted.keys && !labels) {
    groups.form = Groups::Form::kBuckets;
  } else if (granted.firsts) {
    groups.form = granted.members ? Groups::Form::kRuns : Groups::Form::kListed;
    run.beside(ListGroups{groups.sort.buckets(scratch.sort), work.count, scratch.first,
                          scratch.size.only_if(granted.sizes),
                          scratch.offsets.only_if(granted.members)});
  }
  return groups;
}

// Partitions keys that are in the scratch, and ranks them with the stage that rank(policy, buckets)
// makes. The buckets' keys_before are filled.
template <class Run, class Rank>
FGC_DRIVER Sort sort_plain_keys(Run& run, const Work& work, const KeySource& source,
                                Span<u32> places, Rank rank) {
  const Job& job = work.job;
  const SortScratch& scratch = work.scratch().sort;
  for (u32 attempt = 0;; ++attempt) {
    const Sort sort =
        partition_keys(run, job.limits, scratch, source, places, false, job.seed, attempt);
    run(Peek{job.signals()});
    run(SumKeys<Run::kWidestBlock>{sort.buckets(scratch)});
    with_policy<Run::kResident>(sort.rank_threads,
                                [&](auto policy) { run(rank(policy, sort.buckets(scratch))); });
    if (run.template answer<Peek::Answer>().failed != sort.stamp) {
      return sort;
    }
  }
}

}  // namespace flaggems_cpp::cuda
