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
      put_inverse(slice, group);
    }
  }

  FGC_DEVICE void put_inverse(u64 slice, u32 group) const {
    store_output(&inverse[slice], group < limit ? i64{group} : -1);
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

  // These get the entries of the groups from k on, as load_strided() does.
  template <u32 kBatch>
  FGC_DEVICE void load(u32 k, u32 groups, u64 (&key)[kBatch]) const {
    slots_.load<kThreads>(first_slot_ + k, groups, range_, key);
  }

  template <u32 kBatch>
  FGC_DEVICE void load(u32 k, u32 groups, Chunk (&slice)[kBatch]) const {
    slots_.load_whole<kThreads>(first_slot_ + k, groups, range_, slice);
  }

  // Has L2 fetch what `groups` groups from k on have in the slots. A block calls this.
  FGC_DEVICE void prefetch_groups(u32 k, u32 groups, bool sizes) const {
    slots_.prefetch_keys<kThreads>(first_slot_ + k, groups, range_);
    prefetch_range<kThreads>(slots_.size, first_slot_ + k, sizes && slots_.size ? groups : 0);
  }

  FGC_DEVICE u32 first(u32 k) const { return slots_.tag[first_slot_ + k]; }
  // A stored size of 0 stands for the copies.
  FGC_DEVICE u32 size_from(u32 stored) const { return stored != 0 ? stored : copies_; }
  // The size. If the members were listed, the slices in the bucket's earlier groups instead.
  FGC_DEVICE u32 stored_size(u32 k) const { return slots_.size[first_slot_ + k]; }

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
