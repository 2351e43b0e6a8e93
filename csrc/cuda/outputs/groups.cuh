// Where a grouping lies in the scratch, and where the group of each slice goes.
#pragma once

#include "cuda/keys/plan.cuh"
#include "cuda/primitives/cache.cuh"
#include "cuda/sort/buckets.cuh"

namespace flaggems_cpp::cuda {

// Takes the group of each slice. Either array may be unwanted.
struct LabelSink {
  Span<u32> label;
  Span<i64> inverse;
  u32 limit;  // The inverse of this group and later ones is -1.

  FGC_INLINE explicit operator bool() const { return label || inverse; }

  FGC_DEVICE void put(u32 slice, u32 group) const {
    if (label) {
      label[slice] = group;
    }
    if (inverse) {
      store_output(&inverse[slice], group < limit ? i64{group} : -1);
    }
  }
};

// The groups of one bucket, after RankGroups and SumGroups. Their numbers here start at 0.
class BucketGroups {
 public:
  FGC_DEVICE BucketGroups(const Buckets& buckets, u32 b)
      : count(buckets.table.groups(b)),
        before(buckets.table.groups_before(b)),
        slots_(buckets.slots),
        first_slot_(buckets.first_slot(b)),
        copies_(buckets.table.copies(b)),
        range_(buckets.range(b)) {}

  FGC_DEVICE u64 key(u32 k) const { return slots_.key(first_slot_ + k, range_); }
  FGC_DEVICE u64 tail(u32 k) const { return slots_.tail[first_slot_ + k]; }
  FGC_DEVICE u32 first(u32 k) const { return slots_.tag[first_slot_ + k]; }
  FGC_DEVICE u32 size(u32 k) const {
    const u32 stored = slots_.size[first_slot_ + k];
    return stored != 0 ? stored : copies_;
  }
  // In place of the size if the members were listed: the slices in the bucket's earlier groups.
  FGC_DEVICE u32 start(u32 k) const { return slots_.size[first_slot_ + k]; }

  u32 count;
  u32 before;

 private:
  Slots slots_;
  u32 first_slot_;
  u32 copies_;
  KeyRange range_;
};

// Calls f(b, part, parts) for a block's shares of the buckets. A bucket has several parts if there
// are blocks to spare.
template <class F>
FGC_DEVICE void for_bucket_parts(u32 block, u32 blocks, u32 buckets, F f) {
  const u32 parts = max(blocks / buckets, 1U);
  FGC_NO_UNROLL
  for (u32 share = block; share < buckets * parts; share += blocks) {
    f(share / parts, share % parts, parts);
  }
}

// A grouping, less the group of each slice. An array holds something only if the request needs it.
struct GroupTable {
  Count count;
  Span<u32> first;
  Span<u32> size;     // If this is not there, the offsets serve.
  Span<u32> offsets;  // One more than there are groups.
  // With a plan, the values are decoded from the keys, or if those are not there the whole grouping
  // is still in the buckets.
  const StoredPlan* plan;
  Span<u32> keys;
  Buckets buckets;

  FGC_INLINE bool in_buckets() const { return plan != nullptr && !keys; }

  FGC_DEVICE u32 size_of(u32 group) const {
    return size ? size[group] : offsets[group + 1] - offsets[group];
  }
};

}  // namespace flaggems_cpp::cuda
