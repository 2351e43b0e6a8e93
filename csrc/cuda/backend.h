// The CUDA back end's entry points. The device must be current; all work goes to its stream.
#pragma once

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
#include "cuda/device.h"

namespace flaggems_cpp::cuda {

#pragma GCC visibility push(default)

// Writes the outputs and returns the number of groups, or for a padded request its size. With
// `memory_short`, it uses a quarter of the scratch and many times the time.
i64 unique(Context& context, const Device& device, const SliceView& view, const Request& request,
           bool memory_short);

// Writes the outputs of at least one batch of at least one slice. Never waits.
void unique_batches(Context& context, const Device& device, const Batches& job);

// Writes each query's first position in the table, or -1. Never waits.
void index_of(Context& context, const Device& device, const SliceView& queries,
              const SliceView& table, bool equal_nan, i64* positions);

// Never waits.
void mark_members(Context& context, const Device& device, const Membership& job);

// Writes each query's position in a set that is not empty, or -1. Never waits.
void find_in(Context& context, const Device& device, const SliceSet& set, const SliceView& queries,
             i64* positions);

// Puts the slices that the set lacks in its holes and then at its end, in order of appearance.
// It changes the set only once it has room. Waits once.
void add_to(Context& context, const Device& device, const SliceSet& set, const SliceView& batch,
            Room& room, const Added& added);

// Takes some of a set's slices out of its table. Never waits.
void erase_from(Context& context, const Device& device, const SliceSet& set, const Holes& gone);

// Makes a set's table anew from its slices. Never waits.
void rebuild_set(Context& context, const Device& device, const SliceSet& set);

// Needs rows and words. Never waits.
void pack_tuple(Context& context, const Device& device, const TupleKeys& job);

// Needs sequences. Never waits.
void visit_sequences(Context& context, const Device& device, const SequenceJob& job);

// Writes a label per item. Returns false, with the labels unspecified, if an item is out of range.
bool merge_groups(Context& context, const Device& device, const Pairs& pairs, u32 items,
                  i64* labels);

// Needs slices. Returns false if the ids are checked and one is too large. Waits only then.
bool group_ids(Context& context, const Device& device, const GroupingIds& job);

// These need members, groups and columns. None waits.
void reduce_groups(Context& context, const Device& device, const Reducing& job);
void spread_gradient(Context& context, const Device& device, const Spreading& job);
void normalise_groups(Context& context, const Device& device, const Normalising& job);
void accumulate_groups(Context& context, const Device& device, const Accumulating& job);
void order_groups(Context& context, const Device& device, const Ordering& job);
void place_members(Context& context, const Device& device, const Placing& job);

// Needs rows and columns. An invalid index is a device-side assertion. Never waits.
void scatter_rows(Context& context, const Device& device, const Scattering& job);

// Groups the members by their rows, with less scratch than unique() takes. It writes the order, the
// offsets, and as values the indices of the groups, dim after dim. Returns their number, or 0 if a
// member has no row or they are too few for this.
u32 group_by_row(Context& context, const Device& device, const Subscripts& job, i64* order);

#pragma GCC visibility pop

}  // namespace flaggems_cpp::cuda
