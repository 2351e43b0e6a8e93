// Reducing by group, and running sums. core/members.h gives the order of the arithmetic.
#include "cuda/backend.h"
#include "cuda/groups/combine.cuh"

namespace flaggems_cpp::cuda {
namespace {

// A thread owns one column of a group or an entry.
template <class Step>
struct Walk {
  static constexpr Traits kTraits{kThreads, 5};

  Step step;
  Packs<1> packs;

  u32 blocks(u32 /*full*/) const { return packs.blocks(); }

  FGC_DEVICE void run(Grid grid) const {
    packs.with_own(grid, [&](const Place& place) {
      step.walk(packs.slab.batch + place.batch, place.row, packs.slab.column + place.column,
                step.entries_of(place.row));
    });
  }
};

}  // namespace

void reduce_groups(Context& context, const Device& device, const Reducing& job) {
  Launcher run(device);
  const auto in_packs = [&](const auto& combiner) { combine_rows(context, run, job, combiner); };
  if (is_pooling(job.reduction)) {
    with_pooling(job, in_packs);
  } else if (job.reduction == Reduction::kProduct) {
    with_product(job, [&](const auto& combiner) { combine<1>(context, run, job, combiner); });
  } else {
    with_statistic(job, in_packs);
  }
}

void accumulate_groups(Context& context, const Device& device, const Accumulating& job) {
  Launcher run(device);
  each_cumsum_step(context, job, [&]<class Step>(const Step& step) {
    Packs<1>::cover(step.partials.slab, step.rows(),
                    [&](const Packs<1>& packs) { run(Walk<Step>{step, packs}); });
  });
}

}  // namespace flaggems_cpp::cuda
