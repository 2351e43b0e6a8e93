// Writes the groups that the small sort found: as the call's outputs, or as lists in the scratch.
#pragma once

#include "cuda/outputs/indices.cuh"
#include "cuda/primitives/outcome.h"
#include "cuda/sort/small_sort.cuh"

namespace flaggems_cpp::cuda {

// Where the groups go. All but the sink's limit may be unwanted.
struct SortedGroups {
  bool by_appearance = false;
  LabelSink sink{};
  Span<i64> order{};

  u32* count = nullptr;
  Span<u32> first{};
  Span<u32> size{};
  Span<u32> offsets{};

  // The call's own outputs, for short slices. As in EmitTask, too few groups leave them unwritten.
  GroupOutputs out{};
  u32 fewest_groups = 0;
  SliceView view{};
  Request request{};
};

// A block owns spans of the sorted slices, and a thread one slice. The last of a group writes it.
struct WriteSortedGroups {
  static constexpr Traits kTraits{kMostThreads, 1};
  using Answer = Recount;

  // For the order of appearance, the marks of first slices follow, as in a Bitmap.
  struct alignas(16) Shared {
    u32 starts[WideGrid::kWarps];  // For each warp, the lanes at which a group starts.
  };

  SortedSlices sorted;
  SortedGroups to;

  u32 blocks(u32 /*full*/) const { return sorted.span_count(); }
  FGC_INLINE u32 shared_bytes() const {
    return sizeof(Shared) + (to.by_appearance ? sorted.first_words() * sizeof(uint2) : 0);
  }

  FGC_DEVICE void run(WideGrid grid, Shared& shared, Reply<Answer> reply) const {
    write(sorted, grid, shared, reply);
  }

  FGC_DEVICE void write(const SortedSlices& from, WideGrid grid, Shared& shared,
                        Reply<Answer> reply) const {
    uint2* const marks = reinterpret_cast<uint2*>(&shared + 1);
    if (to.by_appearance) {
      block_for<kMostThreads>(from.first_words(), [&](u32 w) { marks[w].x = from.firsts[w]; });
      __syncthreads();
      scan_array<kMostThreads>(
          from.first_words(), [&](u32 w) -> u32 { return __popc(marks[w].x); },
          [&](u32 w, u32 before) { marks[w].y = before; });
    }
    FGC_NO_UNROLL
    for (u32 span = grid.block; span < from.span_count(); span += grid.blocks) {
      const u32 at = span * SortedSlices::kSpan + threadIdx.x;
      const u32 entry = at < from.count ? from.entries[at] : 0;
      const u32 next = at + 1 < from.count ? from.entries[at + 1] : SortedSlices::kStarts;
      const Position own = locate(from, span, (entry & SortedSlices::kStarts) != 0, shared);
      if (span == 0) {
        reply.send({own.total, 0});
      }
      if (span == grid.block) {
        write_ends(grid, own.total, from.count);
      }
      const bool is_last = (next & SortedSlices::kStarts) != 0;
      if (at >= from.count) {
        continue;
      }
      const u32 slice = entry & ~SortedSlices::kStarts;
      const bool needs_first = own.start != at && (is_last || to.by_appearance);
      const u32 first = needs_first ? from.entries[own.start] & ~SortedSlices::kStarts : slice;
      const u32 group = to.by_appearance
                            ? marks[first / 32].y + count_below(marks[first / 32].x, first % 32)
                            : own.group;
      to.sink.put(slice, group);
      if (to.order) {
        to.order[at] = slice;
      }
      if (is_last) {
        write_group(group, own.total, first, own.start, at + 1 - own.start);
      }
    }
  }

 private:
  struct Position {
    u32 group;  // In sorted order.
    u32 start;  // Of that group, among the sorted slices.
    u32 total;  // Of groups.
  };

  // The whole block calls this. Each warp adds up the spans, and the warps before it, for itself.
  static FGC_DEVICE Position locate(const SortedSlices& from, u32 span, bool starts,
                                    Shared& shared) {
    Position own{0, 0, 0};
    map_strided(
        lane(), 32, from.span_count(), [&](u32 other) { return from.spans[other]; },
        [&](u32 other, uint2 sums) {
          own.total += sums.x;
          own.group += other < span ? sums.x : 0;
          own.start = other < span ? max(own.start, sums.y) : own.start;
        });
    const u32 lanes = warp_ballot(starts);
    __syncthreads();
    if (lane() == 0) {
      shared.starts[warp()] = lanes;
    }
    __syncthreads();
    const auto last_of = [&](u32 of_warp, u32 bits) {
      return span * SortedSlices::kSpan + 32 * of_warp + bit_length(bits) - 1;
    };
    const u32 earlier = lane() < warp() ? shared.starts[lane()] : 0;
    const u32 start = ~warp_min(~(earlier != 0 ? last_of(lane(), earlier) : own.start));
    const u32 up_to_own = lanes & (kAllLanes >> (31 - lane()));
    return {warp_sum(own.group + __popc(earlier)) + __popc(up_to_own) - 1,
            up_to_own != 0 ? last_of(warp(), up_to_own) : start, warp_sum(own.total)};
  }

  FGC_DEVICE bool writes_outputs(u32 total) const {
    return to.view.data != nullptr && total >= to.fewest_groups;
  }
  FGC_DEVICE u32 extent(u32 total) const {
    return to.request.padded() ? static_cast<u32>(to.request.size) : total;
  }

  // What follows the last group.
  FGC_DEVICE void write_ends(WideGrid grid, u32 total, u32 slices) const {
    if (grid.thread() == 0) {
      if (to.count != nullptr) {
        *to.count = total;
      }
      if (to.offsets) {
        to.offsets[total] = slices;
      }
      if (to.out.offsets != nullptr && writes_outputs(total)) {
        to.out.offsets[total] = slices;
      }
      if (to.request.padded()) {
        *to.request.num_unique = total;
      }
    }
    for (u32 group = total + grid.thread(); group < extent(total); group += grid.threads()) {
      pad_index_outputs(to.out, group);
      write_value(group, extent(total), nullptr);
    }
  }

  FGC_DEVICE void write_group(u32 group, u32 total, u32 first, u32 start, u32 size) const {
    if (to.first) {
      to.first[group] = first;
      to.size[group] = size;
    }
    if (to.offsets) {
      to.offsets[group] = start;
    }
    if (writes_outputs(total) && group < extent(total)) {
      write_index_outputs(to.out, group, first, size, start);
      write_value(group, extent(total), to.view.slice(first));
    }
  }

  // Copies a slice, or with null the padding, into values of shape (outer, extent, inner).
  FGC_DEVICE void write_value(u32 group, u32 extent, const char* slice) const {
    const SliceView& view = to.view;
    const u32 inner_bytes = static_cast<u32>(to.request.inner) * view.codec.width;
    with_width(min(min(view.grain, alignment_of(inner_bytes)), 8), [&]<class Unit>(Unit /*zero*/) {
      const u32 inner = inner_bytes / sizeof(Unit);
      const i64 stride = view.dense() ? static_cast<i64>(sizeof(Unit)) : view.element_stride;
      Unit* const value = reinterpret_cast<Unit*>(to.out.values) + group * inner;
      u32 plane = 0;
      u32 unit = 0;
      map_strided(
          0, 1, static_cast<u32>(view.slice_bytes() / sizeof(Unit)),
          [&](u32 k) {
            return slice != nullptr ? load<Unit>(slice + k * stride)
                                    : padding<Unit>(to.request.fill, k);
          },
          [&](u32 /*k*/, Unit found) {
            value[plane * extent * inner + unit] = found;
            plane += ++unit == inner ? 1 : 0;
            unit = unit == inner ? 0 : unit;
          });
    });
  }
};

}  // namespace flaggems_cpp::cuda
