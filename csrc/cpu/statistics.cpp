// The other reductions by group, and running sums. They get fewer copies of their code than
// pooling.
#include "cpu/combine.h"

namespace flaggems_cpp::cpu {

void reduce_statistic(const Machine& machine, const Reducing& job) {
  if (job.reduction == Reduction::kProduct) {
    with_product(job, [&](const auto& combiner) {
      combine(machine, job, combiner,
              [](const Tile& tile, auto f) { f(tile.width, Constant<16>{}); });
    });
    return;
  }
  with_statistic(job, [&](const auto& combiner) {
    combine(machine, job, combiner, [](const Tile& tile, auto f) {
      tile.width == 1 ? f(Constant<1>{}, Constant<16>{}) : f(tile.width, Constant<32>{});
    });
  });
}

void accumulate_groups(Context& context, const Device& device, const Accumulating& job) {
  each_cumsum_step(context, job, [&](const auto& step) {
    for_tiles({context, device}, job.members.count, step.partials.slab, step.rows(),
              [&](const Tile& tile) {
                for (u32 row = tile.begin; row < tile.end; ++row) {
                  const Entries entries = step.entries_of(row);
                  for (i64 c = 0; c < tile.width && entries.size() != 0; ++c) {
                    step.walk(tile.batch, row, tile.column + c, entries);
                  }
                }
              });
  });
}

}  // namespace flaggems_cpp::cpu
