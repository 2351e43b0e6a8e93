// The packed strategy: groups many slices by ranking their keys in the sample sort.
#include "cuda/outputs/links.cuh"
#include "cuda/outputs/scatter.cuh"
#include "cuda/unique/strategies.cuh"

namespace flaggems_cpp::cuda {
namespace {

// What to ask of RankGroups.
RankOutputs outputs_for(const Work& work, const Plan& plan) {
  const bool settles = plan.complete || plan.tails;
  return {.ranks = !plan.complete || work.cautious_sink(Order::kSorted),
          .sizes = !plan.complete || work.wants_sizes(),
          .keys = plan.decodes,
          .firsts = !plan.complete || (!work.nested && (!plan.decodes || work.job.request.indices)),
          .tails = plan.tails,
          .links = settles && work.wants_appearance() && !work.job.request.padded(),
          .members = settles && work.wants_members() && !work.wants_appearance()};
}

// Partitions and ranks, and asks for the Outcome.
Sort rank_keys(Launcher& run, const Work& work, const Plan& plan, const RankOutputs& outputs,
               u32 attempt) {
  const Job& job = work.job;
  const Scratch& scratch = work.scratch();
  KeySource source = planned_keys(work, plan.bits);
  source.misfit.word = plan.guessed ? &job.signals()->sort.failed : nullptr;
  // Stored keys cannot change under the sort, as slices that another stream writes can.
  if (attempt >= 2 && plan.fitted == 0) {
    run(StoreKeys{source, scratch.keys});
    source.plan = nullptr;
  }
  const Sort sort = partition_keys(
      run, job.limits, scratch.sort,
      {source, scratch.label.only_if(outputs.ranks), outputs.needs_tags(), job.seed, attempt});
  const Buckets buckets = sort.buckets(scratch.sort);
  if (outputs.members) {
    run(SumKeys{buckets});
  }
  with_policy(sort.rank_threads, [&](auto policy) {
    run(RankGroups<decltype(policy)>{buckets,
                                     outputs,
                                     &job.common.plan.data()->plan,
                                     {work.view(), job.nan()},
                                     {job.request.order, work.count}});
  });
  run.start_asking(SumGroups{buckets, job.nan()});
  return sort;
}

// Writes the sink, and for groups that are tied the flags.
void scatter(Launcher& run, const Work& work, const Groups& groups, const LabelSink& sink) {
  const Scratch& scratch = work.scratch();
  if (sink) {
    run(Scatter{groups.sort.buckets(scratch.sort),
                scratch.label,
                work.count,
                sink,
                scratch.flag.only_if(groups.flagged),
                {&work.job.common.plan.data()->plan.fitted}});
  }
}

void follow_links(Launcher& run, const Work& work, const Groups& groups) {
  const Scratch& scratch = work.scratch();
  const Bitmap firsts = Bitmap::of(scratch.marks, work.count);
  run(GatherLinks{groups.sort.buckets(scratch.sort), scratch.label, work.count, firsts});
  scan(run, Marks{firsts.words, firsts.count}, work.job.common.sums);
  run(FollowLinks{scratch.label, work.count, firsts, work.sink(groups), scratch.first,
                  scratch.size});
}

// Leaves the groups in their buckets if the values decode from there, and otherwise lists them.
Groups::Form list_groups(Launcher& run, const Work& work, const Groups& groups,
                         const RankOutputs& written) {
  const Scratch& scratch = work.scratch();
  if (written.keys && !work.needs_labels(groups)) {
    return Groups::Form::kBuckets;
  }
  if (written.firsts) {
    run(ListGroups{groups.sort.buckets(scratch.sort), work.count, scratch.first,
                   scratch.size.only_if(written.sizes), scratch.offsets.only_if(written.members)});
  }
  return written.members ? Groups::Form::kRuns : Groups::Form::kListed;
}

}  // namespace

Sort start_ranking(Launcher& run, const Work& work, const Plan& most) {
  enter(run, work, phase::kSort);
  return rank_keys(run, work, most, outputs_for(work, most), 0);
}

std::optional<Groups> group_by_rank(Launcher& run, const Work& work, const Plan& plan) {
  const RankOutputs outputs = outputs_for(work, plan);
  // The scatter starts before it is known whether labels are needed, and is repeated if so.
  Groups groups{.flagged = !plan.complete && !plan.tails};
  const bool early_labels = groups.flagged || work.nested || work.wants_appearance();
  Outcome outcome{.failed = true};
  enter(run, work, phase::kSort);
  for (u32 attempt = 0; outcome.failed; ++attempt) {
    if (attempt > 0 && plan.guessed) {
      return std::nullopt;
    }
    groups.sort = rank_keys(run, work, plan, outputs, attempt);
    if (!outputs.links) {
      scatter(run, work, groups,
              early_labels ? work.full_sink(Order::kSorted) : work.inverse_sink(Order::kSorted));
    }
    outcome = run.answer<Outcome>();
  }

  const RankOutputs written = outputs.granted(outcome.counts_copies);
  groups.count = outcome.groups;
  groups.order = written.links ? Order::kByAppearance : Order::kSorted;
  groups.tied = !plan.complete && !written.tails;
  groups.nan = outcome.nan || groups.tied;
  groups.members = written.members;
  groups.shared_chunks = plan.exact * work.job.view.codec.width / kChunkBytes;
  enter(run, work, phase::kGroups);
  if (written.links) {
    follow_links(run, work, groups);
    return groups;
  }
  if (outputs.links || (!early_labels && work.needs_labels(groups))) {
    groups.flagged = groups.tied;
    scatter(run, work, groups, work.sink(groups));
  }
  groups.form = list_groups(run, work, groups, written);
  return groups;
}

}  // namespace flaggems_cpp::cuda
