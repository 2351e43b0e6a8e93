// Makes the key plan from a survey of the leading columns, and packs keys by it.
#pragma once

#include "core/key_plan.h"
#include "cpu/parallel.h"

namespace flaggems_cpp::cpu {

struct Plan : KeyPlan {
  // If set, fitted keys, whose leading bits take the place of the columns' codes.
  Buffer<u64> keys;
};

// Plans from a few slices. The true plan needs at least these bits and at most these columns.
void sketch_plan(const SliceView& view, Plan& plan);

// The keys leave room for a slice number, or if complete lack at most kMostExcessBits for that.
void make_plan(const Machine& machine, const SliceView& view, Plan& plan);

// True if a sample shows slices that differ though an incomplete sketch gives them one key.
bool keys_clash(const SliceView& view, const PlanShape& sketch);

// Fits keys of at most `widest` bits if those are complete, and otherwise of `budget` bits.
void fit_keys(const Machine& machine, const SliceView& view, int budget, int widest, Plan& plan);

// Slices that pack_keys() takes at once: their keys and their leading columns stay in L1.
inline constexpr i64 kPackBatch = 256;

// Writes the keys of slices [begin, begin + count).
void pack_keys(const SliceView& view, const Plan& plan, i64 begin, i64 count, u64* keys);

// Calls put(slice, key) for all slices, on all threads.
template <class Put>
void for_each_key(const Machine& machine, const SliceView& view, const Plan& plan, Put put) {
  Ranges(machine, view.count, 1 + plan.columns).each([&](i64 /*task*/, i64 begin, i64 end) {
    u64 keys[kPackBatch];
    for (; begin < end; begin += kPackBatch) {
      const i64 count = min(end - begin, kPackBatch);
      pack_keys(view, plan, begin, count, keys);
      for (i64 i = 0; i < count; ++i) {
        put(begin + i, keys[i]);
      }
    }
  });
}

}  // namespace flaggems_cpp::cpu
