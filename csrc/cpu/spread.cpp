// Gives each member something from its group: a copy, a share of a gradient, or a softmax.
#include <algorithm>

#include "cpu/copy.h"
#include "cpu/tiles.h"

namespace flaggems_cpp::cpu {
namespace {

// Calls f with the tile's width, as a constant if it is small: a loop would cost more than its
// work.
template <class F>
FGC_INLINE void with_tile_width(const Tile& tile, F f) {
  switch (tile.width) {
    case 1:
      return f(Constant<1>{});
    case 3:
      return f(Constant<3>{});
    case 4:
      return f(Constant<4>{});
    default:
      return f(tile.width);
  }
}

template <class Element, class Width>
FGC_INLINE void spread_tile(const Spreading job, const Tile& tile, Width width) {
  const Members& members = job.members;
  const i64 columns = job.values.columns;
  const i64 start = tile.batch * members.groups * columns + tile.column;
  const auto* const gradient = static_cast<const Element*>(job.gradient);
  const auto* const result = static_cast<const Element*>(job.result);
  const u32 ahead = static_cast<u32>(clamp<i64>(kTileColumns / width, 4, kPrefetchDistance));
  for (u32 member = tile.begin; member < tile.end; ++member) {
    const i64 later = min<u64>(members.inverse[min(member + ahead, tile.end - 1)], members.groups);
    prefetch_row(gradient + start + later * columns, width);
    Element* __restrict const own = static_cast<Element*>(job.spread) +
                                    (tile.batch * members.count + member) * columns + tile.column;
    const u64 group = members.inverse[member];
    const u32 sharers = group < members.groups ? job.sharers(member, static_cast<u32>(group)) : 0;
    if (sharers == 0) {
      std::fill_n(own, i64{width}, Element{});
      continue;
    }
    const i64 at = start + static_cast<i64>(group) * columns;
    if (!is_extreme(job.reduction)) {
      __builtin_prefetch(members.offsets + later);
      for (i64 c = 0; c < width; ++c) {
        own[c] = share_of(gradient[at + c], sharers);
      }
      continue;
    }
    prefetch_row(result + start + later * columns, width);
    prefetch_row(job.ties + start + later * columns, width);
    const auto share_extremes = [&](auto stride) {
      const Element* const value = job.values.at<Element>(tile.batch, member, tile.column);
      for (i64 c = 0; c < width; ++c) {
        // A mask, since a branch would be a coin toss and would not be vectorised.
        using Bits = Word<Wide<Element>>;
        const Bits tied = -Bits{same_number(widen(value[c * stride]), widen(result[at + c]))};
        const Wide<Element> share = widen(share_of(gradient[at + c], job.ties[at + c]));
        own[c] = narrow<Element>(same_bits<Wide<Element>>(same_bits<Bits>(share) & tied));
      }
    };
    if (job.values.column_stride == 1) {
      share_extremes(Constant<1>{});
    } else {
      share_extremes(job.values.column_stride);
    }
  }
}

void broadcast(const Machine& machine, const Spreading& job) {
  const Members members = job.members;
  const i64 bytes = job.values.columns * job.values.codec.width;
  const Ranges ranges(machine, job.values.batches * members.count, 2 + bytes / 16);
  ranges.each([&](i64 /*task*/, i64 begin, i64 end) {
    with_copy(bytes, [&](auto copy) {
      for (i64 row = begin; row < end;) {
        const i64 batch = row / members.count;
        const char* const from =
            static_cast<const char*>(job.gradient) + batch * members.groups * bytes;
        char* const to = static_cast<char*>(job.spread) + batch * members.count * bytes;
        const i64 stop = min<i64>(end - batch * members.count, members.count);
        for (i64 member = row % members.count; member < stop; ++member, ++row) {
          const u64 later = members.inverse[min(member + kPrefetchDistance / 2, stop - 1)];
          prefetch_row(from + min<u64>(later, members.groups) * bytes, min(bytes, 4 * kLineBytes));
          if (const u64 group = members.inverse[member]; group < members.groups) {
            copy(to + member * bytes, from + group * bytes);
          } else {
            std::memset(to + member * bytes, 0, bytes);
          }
        }
      }
    });
  });
}

// The rows of a tile go through the formula a few at a time, so that it has a long loop however
// short they are.
template <class Element, class Total, class Formula>
FGC_INLINE void normalise_tile(const Normalising job, const Tile tile, Formula formula) {
  constexpr i64 kCells = 2 * kTileColumns;
  const Members& members = job.members;
  const i64 columns = job.values.columns;
  const Total* const of_groups =
      static_cast<const Total*>(job.totals) + tile.batch * members.groups * columns + tile.column;
  const auto group_of = [&](u32 member) {
    return min<u64>(members.inverse[member], members.groups - 1);
  };
  const u32 rows = tile.width == columns ? static_cast<u32>(kCells / columns) : 1;
  const u32 ahead = static_cast<u32>(clamp<i64>(kTileColumns / tile.width, 4, kPrefetchDistance));
  for (u32 first = tile.begin; first < tile.end; first += rows) {
    const u32 end = min(first + rows, tile.end);
    Element values[kCells];
    Total totals[kCells];
    for (u32 member = first; member < end; ++member) {
      prefetch_row(of_groups + group_of(min(member + ahead, tile.end - 1)) * columns, tile.width);
      const Element* const value = job.values.at<Element>(tile.batch, member, tile.column);
      const Total* const total = of_groups + group_of(member) * columns;
      const i64 at = (member - first) * tile.width;
      for (i64 c = 0; c < tile.width; ++c) {
        values[at + c] = value[c * job.values.column_stride];
        totals[at + c] = total[c];
      }
    }
    const i64 start = (tile.batch * members.count + first) * columns + tile.column;
    Element* const result = static_cast<Element*>(job.result) + start;
    for (i64 i = 0, cells = (end - first) * tile.width; i < cells; ++i) {
      result[i] = formula(values[i], totals[i], start + i);
    }
    for (u32 member = first; member < end; ++member) {
      if (static_cast<u64>(members.inverse[member]) >= members.groups) {
        std::fill_n(result + (member - first) * columns, tile.width, job.outside<Element>());
      }
    }
  }
}

}  // namespace

void normalise_groups(Context& context, const Device& device, const Normalising& job) {
  with_float(job.values.codec, [&]<class Element>(Element /*zero*/) {
    using Float = Wide<Element>;
    const bool log =
        job.formula == Formula::kLogSoftmax || job.formula == Formula::kLogSoftmaxBackward;
    const auto* const gradient = static_cast<const Element*>(job.gradient);
    const auto forward = [=](Element value, Exponentials<Float> total, i64 /*cell*/) {
      return normalised(log, value, total);
    };
    const auto backward = [=](Element value, Float sum, i64 cell) {
      return denormalised(log, value, gradient[cell], sum);
    };
    for_tiles({context, device}, job.members.count, job.values.whole(), job.members.count,
              [&](const Tile& tile) {
                vectorized<32>([&] {
                  is_backward(job.formula)
                      ? normalise_tile<Element, Float>(job, tile, backward)
                      : normalise_tile<Element, Exponentials<Float>>(job, tile, forward);
                });
              });
  });
}

void spread_gradient(Context& context, const Device& device, const Spreading& job) {
  const Machine machine{context, device};
  if (job.reduction == Reduction::kSum) {
    broadcast(machine, job);
    return;
  }
  with_float(job.values.codec, [&]<class Element>(Element /*zero*/) {
    for_tiles(
        machine, job.members.count, job.values.whole(), job.members.count, [&](const Tile& tile) {
          vectorized<32>([&] {
            with_tile_width(tile, [&](auto width) { spread_tile<Element>(job, tile, width); });
          });
        });
  });
}

}  // namespace flaggems_cpp::cpu
