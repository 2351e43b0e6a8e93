// The packed strategy: groups many slices by ranking their keys in the sample sort.
#include "cuda/outputs/links.cuh"
#include "cuda/outputs/scatter.cuh"
#include "cuda/policy.h"
#include "cuda/sort/whole_rank.cuh"
#include "cuda/unique/planning.cuh"
#include "cuda/unique/strategies.cuh"

namespace flaggems_cpp::cuda {
namespace {

bool moves_tails(const Plan& plan) {
  return plan.raw && plan.tails && plan.decodes;
}

// What to ask of RankGroups.
RankOutputs outputs_for(const Work& work, const Plan& plan) {
  const bool settles = plan.complete || plan.tails;
  const bool ties = !plan.complete && !moves_tails(plan);
  const bool members = settles && work.wants_members() && !work.wants_appearance();
  return {.ranks = !plan.complete || work.cautious_sink(Order::kSorted),
          .sizes = !plan.complete || work.wants_sizes(),
          .keys = plan.decodes,
          .firsts = ties || (!work.nested && (!plan.decodes || work.job.request.indices)),
          .tails = plan.tails,
          .links = settles && work.wants_appearance() && !work.job.request.padded(),
          .members = members};
}

Tags tags_for(const RankOutputs& outputs, const Plan& plan) {
  const bool whole = moves_tails(plan);
  if (outputs.firsts || outputs.links || (outputs.tails && !whole)) {
    return Tags::kAlways;
  }
  // Where copies are counted no members are listed, and whole slices do not decode.
  if (outputs.members) {
    return whole ? Tags::kAlways : Tags::kWithoutCopies;
  }
  return whole ? Tags::kIfUndecodable : Tags::kNever;
}

// Stored keys cannot change under the sort, as slices that another stream writes can. They are
// also packed only once, and by more threads.
bool stores_keys(const Plan& plan, u32 attempt) {
  return (attempt >= 2 || (plan.columns > kManyKeyColumns)) && plan.fitted == 0;
}

// Partitions and ranks, and asks for the Outcome.
Sort rank_keys(Launcher& run, const Work& work, const Plan& plan, const RankOutputs& outputs,
               u32 attempt, bool sampled) {
  const Job& job = work.job;
  const Scratch& scratch = work.scratch();
  KeySource source = planned_keys(work, plan.bits);
  source.misfit.word = plan.guessed ? &job.signals()->sort.failed : nullptr;
  enter(run, work, phase::kSort);
  if (stores_keys(plan, attempt)) {
    run(StoreKeys{source, scratch.keys});
    source.plan = nullptr;
  }
  const Sort sort =
      partition_keys(run, job.limits, scratch.sort,
                     {source, scratch.label.only_if(outputs.ranks), tags_for(outputs, plan),
                      moves_tails(plan), job.seed, attempt, sampled});
  const Buckets& buckets = sort.buckets;
  enter(run, work, phase::kRank);
  if (outputs.members) {
    run(SumKeys{buckets});
  }
  const RankTask task{buckets,
                      outputs,
                      &job.common.plan.data()->plan,
                      {work.view(), job.nan()},
                      {job.request.order, work.count}};
  if (!moves_tails(plan)) {
    with_policy(sort.rank_threads, [&]<class Own>(Own /*policy*/) { run(RankGroups<Own>{task}); });
  } else if (sort.rank_threads == LargeWholePolicy::kThreads) {
    run(RankWhole<LargeWholePolicy>{{task}});
  } else {
    run(RankWhole<MediumWholePolicy>{{task}});
  }
  run.start_asking(SumGroups{buckets, job.nan()});
  return sort;
}

// Writes the sink, and for groups that are tied the flags.
void scatter(Launcher& run, const Work& work, const Groups& groups, const LabelSink& sink,
             bool again) {
  const Buckets& buckets = groups.sort.buckets;
  bring_back(run, groups.sort,
             Labels{buckets.slots.rank,
                    buckets.table,
                    sink,
                    work.scratch().flag.only_if(groups.flagged),
                    {&work.job.common.plan.data()->plan.fitted}},
             again);
}

void follow_links(Launcher& run, const Work& work, const Groups& groups) {
  const Scratch& scratch = work.scratch();
  const Bitmap firsts = Bitmap::of(scratch.marks, work.count);
  const Buckets& buckets = groups.sort.buckets;
  bring_back(run, groups.sort, Links{buckets.slots.tag, buckets.table, scratch.label, firsts});
  scan(run, Marks{firsts.words, firsts.count}, work.job.common.sums);
  run(FollowLinks{scratch.label, work.count, firsts, work.sink(groups), scratch.first, scratch.size,
                  buckets});
}

// Leaves the groups in their buckets if the values decode from there, and otherwise lists them.
Groups::Form list_groups(Launcher& run, const Work& work, const Groups& groups,
                         const RankOutputs& written) {
  const Scratch& scratch = work.scratch();
  if (written.keys && !work.needs_lists(groups)) {
    return Groups::Form::kBuckets;
  }
  enter(run, work, phase::kGroups);
  if (written.firsts) {
    run(ListGroups{groups.sort.buckets, work.count, scratch.first,
                   scratch.size.only_if(written.sizes), scratch.offsets.only_if(written.members)});
  }
  return written.members ? Groups::Form::kRuns : Groups::Form::kListed;
}

}  // namespace

Sort start_ranking(Launcher& run, const Work& work, const Plan& most) {
  return rank_keys(run, work, most, outputs_for(work, most), 0, false);
}

std::optional<Groups> group_by_rank(Launcher& run, const Work& work, Plan plan, bool sampled) {
  Groups groups{.flagged = !plan.complete && !plan.tails};
  const bool early_labels = groups.flagged || work.nested || work.wants_appearance();
  const LabelSink early_sink =
      early_labels ? work.full_sink(Order::kSorted) : work.inverse_sink(Order::kSorted);
  RankOutputs outputs{};
  bool scattered = false;
  Outcome outcome{.failed = true};
  for (u32 attempt = 0; outcome.failed; ++attempt) {
    if (attempt > 0 && plan.guessed) {
      return std::nullopt;
    }
    plan.decodes = plan.decodes && !(moves_tails(plan) && stores_keys(plan, attempt));
    outputs = outputs_for(work, plan);
    groups.sort = rank_keys(run, work, plan, outputs, attempt, sampled && attempt == 0);
    // Unless the answer is likely to matter, the scatter starts before it, and may be repeated.
    scattered = early_sink && !outputs.links && !outputs.members;
    if (scattered) {
      scatter(run, work, groups, early_sink, false);
    }
    outcome = run.answer<Outcome>();
  }
  const RankOutputs written = outputs.granted(outcome.counts_copies, outcome.undecodable);
  groups.count = outcome.groups;
  groups.order = written.links ? Order::kByAppearance : Order::kSorted;
  groups.tied = !plan.complete && !written.tails;
  groups.nan = outcome.nan || groups.tied;
  groups.members = written.members;
  groups.shared_chunks = plan.exact * work.job.view.codec.width / kChunkBytes;
  if (written.links) {
    enter(run, work, phase::kGroups);
    follow_links(run, work, groups);
    return groups;
  }
  if (const LabelSink sink = work.sink(groups);
      scattered ? !early_labels && sink.label : static_cast<bool>(sink)) {
    groups.flagged = groups.tied;
    scatter(run, work, groups, sink, scattered);
  }
  groups.form = list_groups(run, work, groups, written);
  return groups;
}

}  // namespace flaggems_cpp::cuda
