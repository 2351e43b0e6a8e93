// What every kernel that writes values also does: the indices, counts and offsets, and the padding.
#pragma once

#include "cuda/outputs/emit.cuh"
#include "cuda/runtime/launch.cuh"

namespace flaggems_cpp::cuda {

// Every kernel that emits starts with this. Returns the number of groups, or 0 if nothing is to be
// written.
FGC_DEVICE u32 start_emitting(const EmitTask& task) {
  await_previous_kernel();
  const u32 count = task.condition.allows() ? task.table.count.get() : 0;
  if (count != 0 && task.request.padded() && blockIdx.x == 0 && threadIdx.x == 0) {
    *task.request.num_unique = count;
  }
  return count >= task.fewest_groups ? count : 0;
}

// The number of groups in the outputs, padding included.
FGC_DEVICE u64 extent_of(const EmitTask& task, u32 count) {
  return task.request.padded() ? task.request.size : count;
}

FGC_INLINE bool has_indices(const GroupOutputs& out) {
  return out.indices != nullptr || out.counts != nullptr || out.offsets != nullptr;
}

// The groups of a bucket that lie before `end`.
FGC_DEVICE u32 count_before(const BucketGroups& groups, u32 end) {
  return min(groups.count, end - min(groups.before, end));
}

FGC_DEVICE void write_index_outputs(const GroupOutputs& out, u32 group, u32 first, u32 size,
                                    u32 offset) {
  if (out.indices != nullptr) {
    store_output(out.indices + group, first);
  }
  if (out.counts != nullptr) {
    store_output(out.counts + group, size);
  }
  if (out.offsets != nullptr) {
    store_output(out.offsets + group, offset);
  }
}

FGC_DEVICE void pad_index_outputs(const GroupOutputs& out, u64 group) {
  if (out.indices != nullptr) {
    out.indices[group] = -1;
  }
  if (out.counts != nullptr) {
    out.counts[group] = 0;
  }
}

// Shares the groups out among `blocks` blocks.
FGC_DEVICE void write_indices(const EmitTask& task, u32 count, u32 block, u32 blocks) {
  const GroupOutputs& out = task.out;
  const u64 extent = extent_of(task, count);
  const u32 real = static_cast<u32>(min<u64>(extent, count));
  const u32 first = block * blockDim.x + threadIdx.x;
  const u32 step = blocks * blockDim.x;
  if (task.table.in_buckets()) {
    FGC_ASSERT(out.counts == nullptr || out.offsets == nullptr);
    for_bucket_parts(block, blocks, task.table.buckets.count, [&](u32 b, u32 part, u32 parts) {
      const BucketGroups own(task.table.buckets, b);
      const u32 keys_before = out.offsets != nullptr ? task.table.buckets.table.keys_before(b) : 0;
      const u32 size = ceil_div(count_before(own, real), parts);
      const u32 end = min((part + 1) * size, count_before(own, real));
      const auto write = [&](i64* to, auto fetch, auto finish) {
        map_strided<8>(part * size + threadIdx.x, blockDim.x, to != nullptr ? end : 0, fetch,
                       [&](u32 k, u32 entry) { store_output(to + own.before + k, finish(entry)); });
      };
      const auto stored = [&](u32 k) { return own.stored_size(k); };
      write(out.counts, stored, [&](u32 entry) { return own.size_from(entry); });
      write(out.offsets, stored, [&](u32 start) { return keys_before + start; });
      write(out.indices, [&](u32 k) { return own.first(k); }, [](u32 slice) { return slice; });
    });
  } else {
    map_strided(
        first, step, real,
        [&](u32 group) {
          return uint4{out.indices != nullptr ? task.table.first[group] : 0,
                       out.counts != nullptr ? task.table.size_of(group) : 0,
                       out.offsets != nullptr ? task.table.offsets[group] : 0, 0};
        },
        [&](u32 group, uint4 entry) {
          write_index_outputs(out, group, entry.x, entry.y, entry.z);
        });
  }
  if (first == 0 && out.offsets != nullptr) {
    out.offsets[real] = task.view.count;
  }
  for (u64 group = u64{real} + first; group < extent; group += step) {
    pad_index_outputs(out, group);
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
