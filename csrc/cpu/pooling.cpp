// Pooling by group: sums, means, extremes and picks.
#include "cpu/combine.h"

namespace flaggems_cpp::cpu {

void reduce_groups(Context& context, const Device& device, const Reducing& job) {
  const Machine machine{context, device};
  if (!is_pooling(job.reduction)) {
    reduce_statistic(machine, job);
    return;
  }
  with_pooling(job, [&](const auto& combiner) {
    // Few lanes are a constant, since a loop would cost more than its work.
    combine(machine, job, combiner, [&](const Tile& tile, auto f) {
      if (tile.width == 1) {
        f(Constant<1>{}, Constant<16>{});
      } else if (tile.width <= kShortRow && job.values.row_stride >= 2) {
        f(Constant<kShortRow>{}, Constant<32>{});
      } else {
        f(tile.width, Constant<64>{});
      }
    });
  });
}

}  // namespace flaggems_cpp::cpu
