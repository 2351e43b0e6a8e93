// Makes the key plan from a survey of the leading columns, and packs keys by it.
#pragma once

#include <span>

#include "core/key_plan.h"
#include "cpu/interleave.h"
#include "cpu/parallel.h"

namespace flaggems_cpp::cpu {

struct Plan : KeyPlan {
  // If set, fitted keys, whose leading bits take the place of the columns' codes.
  Buffer<u64> keys;
  bool nan_free = false;  // A survey of every column has shown no NaN.
};

// Plans from a few slices. The true plan needs at least these bits and at most these columns.
void sketch_plan(const SliceView& view, Plan& plan);

// The keys leave room for a slice number, or if complete lack at most kMostExcessBits for that.
void make_plan(const Machine& machine, const SliceView& view, Plan& plan);

// True if a sample shows slices that differ though an incomplete sketch gives them one key.
bool keys_clash(const SliceView& view, const PlanShape& sketch);

// Fits keys of at most `widest` bits if those are complete, and otherwise of `budget` bits. Some
// leading columns may have been surveyed.
void fit_keys(const Machine& machine, const SliceView& view, std::span<const ColumnRange> surveyed,
              int budget, int widest, Plan& plan);

// Distinct codes, in order.
using Codes = std::vector<u64>;

// Keeps the codes distinct and in order.
void insert_code(Codes& codes, u64 code);

// Fills plan.keys from each column's codes in a sample, unless the columns turn out to have too
// many for complete keys of at most `widest` bits.
bool rank_keys(const Machine& machine, const SliceView& view, std::vector<Codes> levels, int widest,
               Plan& plan);

// Writes the keys of up to kColumnBatch slices from `begin` on.
void pack_keys(const SliceView& view, const Plan& plan, i64 begin, i64 count, u64* keys);

// Writes convert(slice, key) for all slices, on all threads.
template <class Out, class Convert>
void write_keys(const Machine& machine, const SliceView& view, const Plan& plan, Out* out,
                Convert convert) {
  Ranges(machine, view.count, 1 + plan.columns).each([&](i64 /*task*/, i64 begin, i64 end) {
    alignas(kLineBytes) u64 keys[kColumnBatch];
    for (; begin < end; begin += kColumnBatch) {
      const i64 count = min(end - begin, kColumnBatch);
      pack_keys(view, plan, begin, count, keys);
      vectorized([=, &keys] {
        for (i64 i = 0; i < count; ++i) {
          out[begin + i] = static_cast<Out>(convert(begin + i, keys[i]));
        }
      });
    }
  });
}

template <class Out>
void write_keys(const Machine& machine, const SliceView& view, const Plan& plan, Out* out) {
  write_keys(machine, view, plan, out, [](i64 /*slice*/, u64 key) { return key; });
}

}  // namespace flaggems_cpp::cpu
