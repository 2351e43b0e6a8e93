// Adds rows to a table. Each task owns some of its rows or columns, and goes through all the
// indices in order, so nothing is sorted and the sums are the same for every number of threads.
#include <algorithm>

#include "core/row_hash.h"
#include "cpu/parallel.h"

namespace flaggems_cpp::cpu {
namespace {

// Some columns of some batches of a range of rows.
struct Share {
  Slab slab;
  Entries rows;
};

// Cuts the rows into ranges with about equally many indices, by a sample. Rows that were dealt out
// one by one would share cache lines.
std::vector<u32> row_bounds(const Scattering& job, i64 ranges) {
  constexpr i64 kSampledPerRange = 64;
  std::vector<u32> sample(ranges > 1 ? kSampledPerRange * ranges : 0);
  for (u32 k = 0; k < sample.size(); ++k) {
    sample[k] = job.row_of(sampled_slice(k, job.count));
  }
  std::erase(sample, job.rows);
  std::ranges::sort(sample);
  std::vector<u32> bounds(ranges + 1, job.rows);
  bounds[0] = 0;
  for (i64 k = 1; k < ranges && !sample.empty(); ++k) {
    bounds[k] = sample[sample.size() * k / ranges];
  }
  return bounds;
}

template <class Element, class Width>
FGC_INLINE void add_share(const Scattering job, const Share share, Width width, const u32* counts) {
  constexpr u32 kBlock = 2048;
  const Slab& slab = share.slab;
  const i64 columns = job.values.columns;
  constexpr i64 kLine = kLineBytes / sizeof(Element);
  const u32 ahead = static_cast<u32>(clamp<i64>(512 / width, 2, kPrefetchDistance));
  const i64 fetched = min(i64{width}, 8 * kLine);
  for (u32 first = 0; first < job.count; first += kBlock) {
    u32 members[kBlock];
    u32 rows[kBlock];
    u32 own = 0;
    for (u32 member = first, end = min(first + kBlock, job.count); member < end; ++member) {
      const u32 row = job.row_of(member);
      members[own] = member;
      rows[own] = row;
      own += share.rows.holds(row) ? 1 : 0;
    }
    for (i64 batch = slab.batch; batch < slab.batch + slab.batches; ++batch) {
      Element* const table =
          static_cast<Element*>(job.table) + batch * job.rows * columns + slab.column;
      for (u32 k = 0; k < own; ++k) {
        const u32 later = min(k + ahead, own - 1);
        prefetch_row(table + rows[later] * columns, fetched);
        prefetch_row(job.values.at<Element>(batch, members[later], slab.column),
                     width > 1 ? fetched : 0);
        Element* __restrict const to = table + rows[k] * columns;
        const Element* const from = job.values.at<Element>(batch, members[k], slab.column);
        const Wide<Element> scale = counts != nullptr ? Wide<Element>{1} / counts[rows[k]] : 1;
        const auto add = [&](auto stride) {
          for (i64 c = 0; c < width; ++c) {
            to[c] = narrow<Element>(widen(to[c]) + widen(from[c * stride]) * scale);
          }
        };
        job.values.column_stride == 1 ? add(Constant<1>{}) : add(job.values.column_stride);
      }
    }
  }
}

bool all_valid(const Machine& machine, const Scattering& job) {
  std::atomic<bool> valid{true};
  Ranges(machine, job.count, 1).each([&, job](i64 /*task*/, i64 begin, i64 end) {
    for (i64 member = begin; member < end; ++member) {
      if (job.row_of(static_cast<u32>(member)) == kNone) {
        valid = false;
        return;
      }
    }
  });
  return valid;
}

}  // namespace

void scatter_rows(Context& context, const Device& device, const Scattering& job) {
  const Machine machine{context, device};
  if (!all_valid(machine, job)) {
    throw Declined{};
  }
  const auto counts = machine.buffer<u32>(job.averages ? job.rows + 1 : 0);
  if (job.averages) {
    for (u32 member = 0; member < job.count; ++member) {
      counts[job.row_of(member)] = 0;
    }
    for (u32 member = 0; member < job.count; ++member) {
      ++counts[job.row_of(member)];
    }
  }
  const Features& values = job.values;
  const i64 work = values.batches * job.count * (2 + values.columns / 4);
  const i64 threads = clamp<i64>(work / tuning.task_work, 1, device.threads);
  // Batches and long rows divide evenly however skewed the indices are.
  const i64 by_batch = min(threads, values.batches);
  const i64 by_column =
      clamp<i64>(values.columns * values.codec.width / 2048, 1, threads / by_batch);
  const i64 owners = threads / by_batch / by_column;
  const std::vector<u32> bounds = row_bounds(job, owners);
  machine.for_tasks(by_batch * by_column * owners, [&](i64 task) {
    const auto part = [](i64 all, i64 parts, i64 own) {
      return std::pair(all * own / parts, all * (own + 1) / parts - all * own / parts);
    };
    const auto [batch, batches] = part(values.batches, by_batch, task % by_batch);
    const auto [column, columns] = part(values.columns, by_column, task / by_batch % by_column);
    const i64 owner = task / by_batch / by_column;
    const Share share{{batch, batches, column, columns}, {bounds[owner], bounds[owner + 1]}};
    with_float(values.codec, [&]<class Element>(Element /*zero*/) {
      vectorized<32>([&] {
        share.slab.columns == 1 ? add_share<Element>(job, share, Constant<1>{}, counts.get())
                                : add_share<Element>(job, share, share.slab.columns, counts.get());
      });
    });
  });
}

}  // namespace flaggems_cpp::cpu
