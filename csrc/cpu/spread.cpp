// The derivative of a reduction, which spreads each group's gradient over its members.
#include <algorithm>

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
    const u32 sharers = group < members.groups
                            ? members.sharers(job.reduction, member, static_cast<u32>(group))
                            : 0;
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

}  // namespace

void spread_gradient(Context& context, const Device& device, const Spreading& job) {
  with_float(job.values.codec, [&]<class Element>(Element /*zero*/) {
    for_tiles({context, device}, job, job.members.count, [&](const Tile& tile) {
      vectorized<32>([&] {
        with_tile_width(tile, [&](auto width) { spread_tile<Element>(job, tile, width); });
      });
    });
  });
}

}  // namespace flaggems_cpp::cpu
