// Slices of one element are grouped with all NaNs as one value, the last. That group is then
// replaced by those that the request asks for, in the order of the input.
#pragma once

#include "core/backend.h"

namespace flaggems_cpp {

FGC_INLINE u32 nan_groups(u32 nans, bool equal_nan) {
  return equal_nan ? min(nans, 1U) : nans;
}

// How many groups the replacement adds.
FGC_INLINE u32 added_groups(u32 nans, bool equal_nan) {
  return max(nan_groups(nans, equal_nan), 1U) - 1;
}

// The NaNs that there can be beside these groups. Fewer than were counted only if the input
// changed.
FGC_INLINE u32 most_nans(const SliceView& view, i64 groups) {
  return static_cast<u32>(view.count - groups + 1);
}

// Gives the outputs room for more groups than a grouping asks for.
class WithSpareGroups final : public Context {
 public:
  WithSpareGroups(Context& inner, i64 extra) : inner_(inner), extra_(extra) {}

  void* allocate(std::size_t bytes) override { return inner_.allocate(bytes); }
  void release(void* memory) noexcept override { inner_.release(memory); }
  void announce(Strategy strategy) override { inner_.announce(strategy); }
  GroupOutputs allocate_outputs(i64 capacity) override {
    return outputs_ = inner_.allocate_outputs(capacity + extra_);
  }

  const GroupOutputs& outputs() const { return outputs_; }

 private:
  Context& inner_;
  i64 extra_;
  GroupOutputs outputs_{};
};

}  // namespace flaggems_cpp
