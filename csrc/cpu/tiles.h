// Cuts work on the rows of groups, or of their members, into tasks.
#pragma once

#include "cpu/parallel.h"

namespace flaggems_cpp::cpu {

// The totals of this many columns stay in L1.
inline constexpr i64 kTileColumns = 256;

// Some columns of some rows of one batch.
struct Tile {
  i64 batch;
  i64 column;
  i64 width;
  u32 begin;
  u32 end;
};

// Calls f(tile) for tiles that cover `rows` rows of a slab, for which so many members are read.
// Rows differ in their cost, so each thread takes several tasks.
template <class F>
void for_tiles(const Machine& machine, i64 members, const Slab& shape, u32 rows, F f) {
  const i64 across = ceil_div(shape.columns, kTileColumns);
  const i64 items = shape.batches * across * rows;
  const i64 work = shape.batches * members * (4 + shape.columns / 4);
  const i64 tasks =
      clamp<i64>(work / tuning.task_work, 1, min<i64>(items, 16 * machine.device.threads));
  const i64 each = ceil_div(items, tasks);
  machine.for_tasks(tasks, [&](i64 task) {
    for (i64 item = task * each, end = min(item + each, items); item < end;) {
      const i64 column = item / rows % across * kTileColumns;
      const i64 row = item % rows;
      const i64 taken = min(rows - row, end - item);
      f(Tile{shape.batch + item / rows / across, shape.column + column,
             min(kTileColumns, shape.columns - column), static_cast<u32>(row),
             static_cast<u32>(row + taken)});
      item += taken;
    }
  });
}

}  // namespace flaggems_cpp::cpu
