// The range pass, and the plan that follows from it.
#include "cpu/survey.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

#include "core/row_hash.h"
#include "cpu/codes.h"
#include "cpu/radix_sort.h"

namespace flaggems_cpp::cpu {
namespace {

using ColumnRanges = std::array<ColumnRange, kPlanColumns>;

// Running ranges for up to kLanes elements that lie side by side, in a form that vectorises.
template <class Raw>
class RangeLanes {
 public:
  static constexpr i64 kLanes = 256;

  explicit RangeLanes(i64 lanes) : lanes_(lanes) {
    std::fill_n(low_, lanes, std::numeric_limits<Ordered<Raw>>::max());
    std::fill_n(high_, lanes, std::numeric_limits<Ordered<Raw>>::min());
    std::fill_n(any_, lanes, 0);
    std::fill_n(all_, lanes, -1);
  }

  // Adds kRows rows, `pitch` bytes apart, of `count` elements each.
  template <i64 kRows, class Encode>
  void add(const char* __restrict at, i64 pitch, i64 count, i64 stride, Encode encode) {
    for (i64 lane = 0; lane < count; ++lane) {
      Ordered<Raw> low = low_[lane];
      Ordered<Raw> high = high_[lane];
      Ordered<Raw> any = any_[lane];
      Ordered<Raw> all = all_[lane];
      unrolled<kRows>([&](i64 row) {
        const auto code = to_ordered<Raw>(encode(load<Raw>(at + row * pitch + lane * stride)));
        low = min(low, code);
        high = max(high, code);
        any |= code;
        all &= code;
      });
      low_[lane] = low;
      high_[lane] = high;
      any_[lane] = any;
      all_[lane] = all;
    }
  }

  // Lane i belongs to column i % columns. `reference(column)` is the first slice's code.
  template <class Reference>
  void merge_into(ColumnRange* ranges, i64 columns, Reference reference) const {
    for (i64 column = 0; column < columns; ++column) {
      const auto first = to_ordered<Raw>(reference(column));
      for (i64 lane = column; lane < lanes_; lane += columns) {
        ranges[column].merge({from_ordered(low_[lane]), from_ordered(high_[lane]),
                              static_cast<Raw>((any_[lane] & ~first) | (first & ~all_[lane]))});
      }
    }
  }

 private:
  i64 lanes_;
  alignas(kLineBytes) Ordered<Raw> low_[kLanes];
  Ordered<Raw> high_[kLanes];
  Ordered<Raw> any_[kLanes];
  Ordered<Raw> all_[kLanes];
};

template <class Raw, class Encode>
void survey_range(const SliceView& view, int columns, i64 begin, i64 end, Encode encode,
                  ColumnRange* ranges) {
  constexpr i64 kWidth = sizeof(Raw);
  const auto reference = [&](i64 column) { return view.code<Raw>(view.slice(0), column); };
  // A run of adjacent elements in which the columns repeat with this period.
  const auto survey_run = [&](i64 column, i64 period) {
    const i64 elements = (end - begin) * period;
    // Whole vectors if there is room for them, and otherwise as many lanes as possible.
    const i64 whole = std::lcm(period, kLineBytes / kWidth);
    const i64 unit = whole <= min(elements / 16, RangeLanes<Raw>::kLanes) ? whole : period;
    const i64 width = unit * clamp<i64>(elements / 16 / unit, 1, RangeLanes<Raw>::kLanes / unit);
    const char* at = view.slice(begin) + column * view.element_stride;
    RangeLanes<Raw> lanes(width);
    constexpr i64 kRows = 4;
    i64 done = 0;
    for (; done + kRows * width <= elements; done += kRows * width) {
      lanes.template add<kRows>(at + done * kWidth, width * kWidth, width, kWidth, encode);
    }
    for (; done < elements; done += width) {
      lanes.template add<1>(at + done * kWidth, 0, min(width, elements - done), kWidth, encode);
    }
    lanes.merge_into(ranges + column, period, [&](i64 c) { return reference(column + c); });
  };
  if (view.subset == nullptr && view.dense() && view.slice_stride == columns * kWidth) {
    survey_run(0, columns);
  } else if (view.subset == nullptr && view.slice_stride == kWidth) {
    for (int column = 0; column < columns; ++column) {
      survey_run(column, 1);
    }
  } else {
    RangeLanes<Raw> lanes(columns);
    for (i64 i = begin; i < end; ++i) {
      __builtin_prefetch(view.slice(min(i + kPrefetchDistance, end - 1)));
      if (view.dense()) {
        lanes.template add<1>(view.slice(i), 0, columns, kWidth, encode);
      } else {
        lanes.template add<1>(view.slice(i), 0, columns, view.element_stride, encode);
      }
    }
    lanes.merge_into(ranges, columns, reference);
  }
}

void survey(const SliceView& view, int columns, i64 begin, i64 end, ColumnRanges& ranges) {
  std::fill_n(ranges.begin(), columns, ColumnRange::empty());
  with_codec(view.codec, [&](auto zero, auto encode) {
    vectorized(
        [&] { survey_range<decltype(zero)>(view, columns, begin, end, encode, ranges.data()); });
  });
}

int record_key_bits(const SliceView& view) {
  return 64 - bit_length(view.count);
}

int widest_key_bits(const SliceView& view) {
  return min(record_key_bits(view) + kMostExcessBits, 64);
}

void plan_from(const ColumnRanges& ranges, int columns, i64 length, int budget, Plan& plan) {
  std::transform(ranges.begin(), ranges.begin() + columns, plan.column,
                 [](const ColumnRange& range) { return ColumnCode::of(range); });
  plan.lay_out(columns, length, budget);
}

}  // namespace

void sketch_plan(const SliceView& view, Plan& plan) {
  u32 sample[kSketchSlices];
  for (u32 k = 0; k < kSketchSlices; ++k) {
    sample[k] = view.source(sampled_slice(k, view.count));
  }
  const int columns = static_cast<int>(min<i64>(view.length, kPlanColumns));
  ColumnRanges ranges;
  survey(view.select(sample, kSketchSlices), columns, 0, kSketchSlices, ranges);
  plan_from(ranges, columns, view.length, widest_key_bits(view), plan);
}

void make_plan(const Machine& machine, const SliceView& view, Plan& plan) {
  const int budget = record_key_bits(view);
  const bool sketched = view.length > kFewColumns;
  // Comparing a handful of long slices costs less than planning for them.
  const bool raw =
      tuning.forced() == Strategy::kCascade ||
      (tuning.forced() == Strategy::kAuto && sketched && view.count <= kSketchSlices / 8);
  const bool fits = !raw && may_fit(tuning, view, view.count);
  PlanShape sketch{};
  if ((sketched || fits) && !raw) {
    sketch_plan(view, plan);
    sketch = plan;
  }
  if (fits && (tuning.fit_min_slices == 0 || (!sketch.complete && keys_clash(view, sketch)))) {
    fit_keys(machine, view, {}, budget, widest_key_bits(view), plan);
    return;
  }
  if (raw || (sketched && plan.gains_little(view))) {
    std::fill_n(plan.column, prefix_columns(view), ColumnCode::whole(view.codec.width));
    plan.lay_out(prefix_columns(view), view.length, budget);
    return;
  }
  const int columns = sketched ? plan.reach() : static_cast<int>(view.length);
  const Ranges parts(machine, view.count, ceil_div(columns, 2));
  ColumnRanges ranges;
  std::vector<ColumnRanges> others(parts.tasks() - 1);
  parts.each([&](i64 task, i64 begin, i64 end) {
    survey(view, columns, begin, end, task == 0 ? ranges : others[task - 1]);
  });
  for (const ColumnRanges& other : others) {
    for (int c = 0; c < columns; ++c) {
      ranges[c].merge(other[c]);
    }
  }
  plan_from(ranges, columns, view.length, widest_key_bits(view), plan);
  plan.nan_free = columns == view.length && std::none_of(ranges.begin(), ranges.begin() + columns,
                                                         [&](const ColumnRange& range) {
                                                           return view.codec.is_nan(range.high);
                                                         });
  if (fits && spoilt(plan, sketch)) {
    fit_keys(machine, view, std::span(ranges).first(columns), budget, widest_key_bits(view), plan);
  } else if (!plan.complete) {
    plan_from(ranges, columns, view.length, budget, plan);
  }
}

}  // namespace flaggems_cpp::cpu
