// Writes the groups of the NaNs among single elements.
#pragma once

#include "core/nans.h"
#include "cpu/parallel.h"

namespace flaggems_cpp::cpu {

class Nans {
 public:
  // Counts them.
  Nans(const Machine& machine, const SliceView& view)
      : view_(view), parts_(machine, view.count, 1), before_(parts_.scan([&](i64 begin, i64 end) {
          u32 count = 0;
          each(begin, end, [&](i64 /*i*/) { ++count; });
          return count;
        })) {}

  u32 count() const { return before_.back(); }

  // Replaces the last of some groups, which holds them all, and returns the new number of groups.
  // The outputs must have room.
  i64 write(const Request& request, const GroupOutputs& out, i64 found) const {
    const u32 nans = min(count(), most_nans(view_, found));
    const u32 groups = nan_groups(nans, request.equal_nan);
    const i64 first = found - 1;
    const int width = view_.codec.width;
    parts_.each([&](i64 task, i64 begin, i64 end) {
      u32 number = before_[task];
      each(begin, end, [&](i64 i) {
        if (number >= min(before_[task + 1], groups)) {
          return;
        }
        const i64 group = first + number++;
        std::memcpy(out.values + group * width, view_.slice(i), width);
        if (out.counts != nullptr && groups > 1) {
          out.counts[group] = 1;
        }
        if (request.inverse != nullptr) {
          request.inverse[i] = group;
        }
      });
    });
    return found + added_groups(nans, request.equal_nan);
  }

 private:
  // Calls use(i) for the NaNs in a range.
  template <class Use>
  void each(i64 begin, i64 end, Use use) const {
    with_width(view_.codec.width, [&, view = view_]<class Raw>(Raw /*zero*/) {
      for (i64 i = begin; i < end; ++i) {
        if (view.codec.holds_nan(load<Raw>(view.data + i * view.slice_stride))) {
          use(i);
        }
      }
    });
  }

  const SliceView& view_;
  Ranges parts_;
  std::vector<u32> before_;  // For each part.
};

}  // namespace flaggems_cpp::cpu
