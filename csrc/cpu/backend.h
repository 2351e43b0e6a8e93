// The CPU back end's entry points. They mirror those of the CUDA back end.
#pragma once

#include <string_view>

#include "core/backend.h"
#include "core/batches.h"
#include "core/cumsum.h"
#include "core/grouping.h"
#include "core/ordering.h"
#include "core/reduction.h"
#include "core/scattering.h"
#include "core/sequences.h"
#include "core/slice_set.h"
#include "core/softmax.h"
#include "core/tuple_keys.h"

namespace flaggems_cpp::cpu {

// The threads that a call may use.
struct Device {
  int threads;
  // Calls work(argument, worker) for each worker, side by side if it can, and waits for them.
  void (*run)(int workers, void (*work)(void*, int), void* argument);
};

#pragma GCC visibility push(default)

// Writes the outputs and returns the number of groups, or for a padded request its size. With
// `lean`, it uses a fraction of the scratch and many times the time.
i64 unique(Context& context, const Device& device, const SliceView& view, const Request& request,
           bool lean);

// Writes the outputs of at least one batch of at least one slice.
void unique_batches(Context& context, const Device& device, const Batches& job);

// Writes each query's first position in the table, or -1.
void index_of(Context& context, const Device& device, const SliceView& queries,
              const SliceView& table, bool equal_nan, i64* positions);

void mark_members(Context& context, const Device& device, const Membership& job);

// Writes each query's position in a set that is not empty, or -1.
void find_in(Context& context, const Device& device, const SliceSet& set, const SliceView& queries,
             i64* positions);

// Puts the slices that the set lacks in its holes and then at its end, in order of appearance.
// It changes the set only once it has room.
void add_to(Context& context, const Device& device, const SliceSet& set, const SliceView& batch,
            Room& room, const Added& added);

// Takes some of a set's slices out of its table.
void erase_from(Context& context, const Device& device, const SliceSet& set, const Holes& gone);

// Makes a set's table anew from its slices.
void rebuild_set(Context& context, const Device& device, const SliceSet& set);

// Needs rows and words.
void pack_tuple(Context& context, const Device& device, const TupleKeys& job);

// Needs sequences.
void visit_sequences(Context& context, const Device& device, const SequenceJob& job);

// Writes a label per item. Returns false, with the labels unspecified, if an item is out of range.
bool merge_groups(Context& context, const Device& device, const Pairs& pairs, u32 items,
                  i64* labels);

// Needs slices. Returns false if the ids are checked and one is too large.
bool group_ids(Context& context, const Device& device, const GroupingIds& job);

// These need members, groups and columns.
void reduce_groups(Context& context, const Device& device, const Reducing& job);
void spread_gradient(Context& context, const Device& device, const Spreading& job);
void normalise_groups(Context& context, const Device& device, const Normalising& job);
void accumulate_groups(Context& context, const Device& device, const Accumulating& job);
void order_groups(Context& context, const Device& device, const Ordering& job);
void place_members(Context& context, const Device& device, const Placing& job);

// Needs rows and columns. Throws Declined for an invalid index, with the table unchanged.
void scatter_rows(Context& context, const Device& device, const Scattering& job);

// Groups the members by their rows, with less scratch than unique() takes. It writes the order, the
// offsets, and as values the indices of the groups, dim after dim. Returns their number, or 0 if a
// member has no row.
u32 group_by_row(Context& context, const Device& device, const Subscripts& job, i64* order);

// The field of the tuning that has this name, or null.
i64* threshold(std::string_view name);

#pragma GCC visibility pop

}  // namespace flaggems_cpp::cpu
