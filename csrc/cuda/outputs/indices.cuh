// What every kernel that writes values also does: the indices, counts and offsets, and the padding.
#pragma once

#include "cuda/outputs/emit.cuh"

namespace flaggems_cpp::cuda {

// The number of groups in the outputs, padding included.
FGC_DEVICE u64 extent_of(const EmitTask& task, const GroupTable& groups) {
  return task.request.padded() ? task.request.size : groups.count;
}

FGC_DEVICE GroupTable table_of(const EmitTask& task) {
  return task.published != nullptr ? *task.published : task.table;
}

FGC_INLINE bool has_indices(const GroupOutputs& out) {
  return out.indices != nullptr || out.counts != nullptr || out.offsets != nullptr;
}

// The groups of a bucket that lie before `end`.
FGC_DEVICE u32 count_before(const BucketGroups& groups, u32 end) {
  return min(groups.count, end - min(groups.before, end));
}

// Shares the groups out among `blocks` blocks.
FGC_DEVICE void write_indices(const EmitTask& task, const GroupTable& groups, u32 block,
                              u32 blocks) {
  const GroupOutputs& out = task.out;
  const u64 extent = extent_of(task, groups);
  const u32 real = static_cast<u32>(min<u64>(extent, groups.count));
  const u32 first = block * blockDim.x + threadIdx.x;
  const u32 step = blocks * blockDim.x;
  const auto write = [&](u32 group, u32 slice, u32 size, u32 offset) {
    if (out.indices != nullptr) {
      store_output(out.indices + group, slice);
    }
    if (out.counts != nullptr) {
      store_output(out.counts + group, size);
    }
    if (out.offsets != nullptr) {
      store_output(out.offsets + group, offset);
    }
  };
  if (groups.in_buckets()) {
    FGC_ASSERT(out.counts == nullptr || out.offsets == nullptr);
    for_bucket_parts(block, blocks, groups.buckets.count, [&](u32 b, u32 part, u32 parts) {
      const BucketGroups own(groups.buckets, b);
      const u32 keys_before = out.offsets != nullptr ? groups.buckets.table.keys_before(b) : 0;
      map_strided(
          part * blockDim.x + threadIdx.x, parts * blockDim.x, count_before(own, real),
          [&](u32 k) {
            const u32 start = out.offsets != nullptr ? own.start(k) : 0;
            return uint2{out.indices != nullptr ? own.first(k) : 0,
                         out.counts != nullptr ? own.size(k) : start};
          },
          [&](u32 k, uint2 entry) {
            write(own.before + k, entry.x, entry.y, keys_before + entry.y);
          });
    });
  } else {
    map_strided(
        first, step, real,
        [&](u32 group) {
          return uint4{out.indices != nullptr ? groups.first[group] : 0,
                       out.counts != nullptr ? groups.size_of(group) : 0,
                       out.offsets != nullptr ? groups.offsets[group] : 0, 0};
        },
        [&](u32 group, uint4 entry) { write(group, entry.x, entry.y, entry.z); });
  }
  if (first == 0 && out.offsets != nullptr) {
    out.offsets[real] = task.view.count;
  }
  FGC_ASSERT(extent == real || (out.indices != nullptr && out.counts != nullptr));
  for (u64 group = u64{real} + first; group < extent; group += step) {
    out.indices[group] = -1;
    out.counts[group] = 0;
  }
}

// The part of the padding that belongs in a group's `index`-th unit.
template <class Unit>
FGC_DEVICE Unit padding(const Chunk& fill, u64 index) {
  if constexpr (std::is_same_v<Unit, Chunk>) {
    return fill;
  } else {
    return fill.element<Unit>(static_cast<int>(index % (kChunkBytes / sizeof(Unit))));
  }
}

}  // namespace flaggems_cpp::cuda
