// The bitmap strategy: a bit per possible key, and a prefix sum that turns bits into ranks.
#include "cpu/bitmap.h"

#include "cpu/survey.h"
#include "cpu/tally.h"

namespace flaggems_cpp::cpu {

Groups group_by_bitmap(const Machine& machine, const SliceView& view, const Plan& plan,
                       const Wanted& wanted) {
  const Buffer<u32> buffer = machine.buffer<u32>(view.count);
  u32* const keys = buffer.get();
  write_keys(machine, view, plan, keys);
  Bitmap bitmap(machine, u64{1} << plan.bits, view.count,
                [keys](i64 slice) { return keys[slice]; });
  Groups groups;
  groups.count = bitmap.size();
  groups.key = machine.buffer<u64>(wanted.keys ? groups.count : 0);
  bitmap.number(groups.key.get());
  tally(machine, view.count, wanted, groups, [&](i64 begin, i64 count, u32* out) {
    vectorized<32>([=, &bitmap] {
      for (i64 i = 0; i < count; ++i) {
        out[i] = bitmap.rank(keys[begin + i]);
      }
    });
  });
  return groups;
}

}  // namespace flaggems_cpp::cpu
