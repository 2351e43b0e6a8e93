// index_of: builds a hash table over one set of slices and probes it with another.
#include "cpu/hash_table.h"

namespace flaggems_cpp::cpu {

void index_of(Context& context, const Device& device, const SliceView& queries,
              const SliceView& table, bool equal_nan, i64* positions) {
  context.announce(Strategy::kHash);
  const Machine machine{context, device};
  const u32 slots = SlotFormat::slots_for_all(table.count);
  const HashTable hashed(machine, table, slots, slots);
  Ranges(machine, table.count, 4 * slice_cost(table)).each([&](i64 /*task*/, i64 begin, i64 end) {
    hashed.probe<true>(hashed.slices(), begin, end,
                       [](i64 /*slice*/, u32 /*slot*/) { return true; });
  });
  const SliceOps ops(queries);
  const bool nan_differs = !equal_nan && queries.codec.kind == Kind::kFloat;
  Ranges(machine, queries.count, 4 * slice_cost(queries))
      .each([&](i64 /*task*/, i64 begin, i64 end) {
        hashed.probe<false>(ops, begin, end, [&](i64 query, u32 slot) {
          const bool matchless =
              slot == kNone || (nan_differs && ops.holds_nan(queries.slice(query)));
          positions[query] = matchless ? -1 : i64{hashed.format().slice(hashed.slots()[slot])};
          return true;
        });
      });
}

}  // namespace flaggems_cpp::cpu
