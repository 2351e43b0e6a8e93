// The adjacent-row diff: groups the runs of equal slices in a view.
#include <algorithm>

#include "cpu/codes.h"
#include "cpu/runs.h"
#include "cpu/slice_ops.h"

namespace flaggems_cpp::cpu {
namespace {

// Elements that are compared at once. Their marks stay in L1.
constexpr i64 kStretch = 4096;

// Marks each of `count` adjacent elements that differs from the one `back` elements before.
template <class Raw, class Encode>
void mark_changes(const char* at, i64 back, i64 count, bool nan_differs, Encode encode,
                  u8* __restrict marks) {
  constexpr i64 kWidth = sizeof(Raw);
  const Raw nan_mark = nan_differs ? 1 : 0;
  for (i64 i = 0; i < count; ++i) {
    const Raw code = static_cast<Raw>(encode(load<Raw>(at + i * kWidth)));
    const Raw before = static_cast<Raw>(encode(load<Raw>(at + (i - back) * kWidth)));
    // Without a branch or a bool, so that the loop vectorises.
    const Raw nan = code == static_cast<Raw>(kMaxKey) ? nan_mark : 0;
    marks[i] |= static_cast<u8>(((code ^ before) | nan) != 0);
  }
}

// For slices that lie side by side across the rows of a matrix: compares slices [begin, end) with
// their neighbours a row at a time, until all differ. Short rows that adjoin are taken several at
// once.
template <class Raw, class Encode>
void mark_across_rows(const SliceView& view, bool nan_differs, i64 begin, i64 end, Encode encode,
                      u8* starts) {
  constexpr i64 kStepsBetweenLooks = 8;
  const i64 width = view.count;
  const bool adjoin = end - begin == width - 1 && view.element_stride == width * view.codec.width;
  const i64 together = adjoin ? clamp<i64>(kStretch / 4 / width, 1, view.length) : 1;
  u8 marks[kStretch];
  std::fill_n(marks, (together - 1) * width + end - begin, 0);
  for (i64 row = 0, step = 0; row < view.length; row += together, ++step) {
    const i64 rows = min(together, view.length - row);
    mark_changes<Raw>(view.slice(begin) + row * view.element_stride, 1,
                      (rows - 1) * width + end - begin, nan_differs, encode, marks);
    if (step % kStepsBetweenLooks == 0 && std::memchr(marks, 0, end - begin) == nullptr) {
      break;
    }
  }
  for (i64 row = 1; row < together; ++row) {
    for (i64 i = 0; i < end - begin; ++i) {
      marks[i] |= marks[row * width + i];
    }
  }
  std::copy_n(marks, end - begin, starts + begin);
}

// For contiguous slices of a few elements, whose marks are then read as one word.
template <class Raw, class Encode>
void mark_short_rows(const SliceView& view, bool nan_differs, i64 begin, i64 end, Encode encode,
                     u8* __restrict starts) {
  const i64 length = view.length;
  const u64 own = low_mask(8 * static_cast<int>(length));
  for (const i64 most = kStretch / length; begin < end; begin += most) {
    const i64 count = min(end - begin, most);
    u8 marks[kStretch + sizeof own];
    std::fill_n(marks, count * length + sizeof own, 0);
    mark_changes<Raw>(view.slice(begin), length, count * length, nan_differs, encode, marks);
    for (i64 i = 0; i < count; ++i) {
      starts[begin + i] = (load<u64>(reinterpret_cast<char*>(marks) + i * length) & own) != 0;
    }
  }
}

}  // namespace

Groups group_adjacent(const Machine& machine, const SliceView& view, bool nan_differs, i64* label) {
  constexpr i64 kFewestToShare =
      256;  // Threads that shared out shorter rows would lose their vectors.
  const SliceOps ops(view);
  const Buffer<u8> starts = machine.buffer<u8>(view.count);
  const bool across = view.subset == nullptr && view.slice_stride == view.codec.width;
  const bool short_rows = view.contiguous() && view.length <= kFewColumns;
  starts[0] = 1;
  const Ranges parts(machine, view.count - 1, slice_cost(view),
                     across ? view.count / kFewestToShare : kSliceLimit);
  parts.each([&](i64 /*task*/, i64 begin, i64 end) {
    if (across || short_rows) {
      with_codec(view.codec, [&]<class Raw>(Raw /*zero*/, auto encode) {
        for (i64 i = begin + 1; i <= end; i += kStretch) {
          vectorized([&, last = min(i + kStretch, end + 1)] {
            across ? mark_across_rows<Raw>(view, nan_differs, i, last, encode, starts.get())
                   : mark_short_rows<Raw>(view, nan_differs, i, last, encode, starts.get());
          });
        }
      });
      return;
    }
    for (i64 i = begin + 1; i <= end; ++i) {
      const char* slice = view.slice(i);
      const bool differs = ops.first_difference(slice, ops, view.slice(i - 1)) != kSame ||
                           (nan_differs && ops.holds_nan(slice));
      starts[i] = differs ? 1 : 0;
    }
  });
  return group_marked(machine, starts.get(), view.count, label,
                      [&](i64 i) { return view.source(i); });
}

}  // namespace flaggems_cpp::cpu
