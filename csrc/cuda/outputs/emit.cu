// The kernels that write values, indices, counts and offsets.
#include "cuda/outputs/emit.cuh"
#include "cuda/runtime/launch.cuh"
#include "cuda/tuning.h"

namespace flaggems_cpp::cuda {
namespace {

constexpr u32 kGatherThreads = 256;
constexpr u32 kColumnThreads = 1024;
constexpr u32 kDecodeBlocks = resident_blocks({"", kGatherThreads, 6});
constexpr u32 kBatch = 4;
constexpr u32 kTile = kBatch * kGatherThreads;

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

// One digit of a position in the output. Tiles are short, so moving on within one takes a
// multiplication where the start took a division.
class Digit {
 public:
  FGC_DEVICE explicit Digit(u64 base)
      : base_(base),
        reciprocal_(base > 1 && base <= kTile ? kNone / static_cast<u32>(base) + 1 : 0) {}

  // Takes this digit off `value`.
  FGC_DEVICE void start(u64& value) {
    const u64 rest = value / base_;
    start_ = value - rest * base_;
    value = rest;
  }

  // Adds `step`, below kTile, to the start, and replaces it by the carry.
  FGC_DEVICE u64 add(u32& step) const {
    const u64 sum = start_ + step;
    if (base_ > kTile) {
      step = sum >= base_ ? 1 : 0;
    } else if (base_ > 1) {
      step = __umulhi(static_cast<u32>(sum), reciprocal_);
    }
    return sum - step * base_;
  }

 private:
  u64 base_;
  u32 reciprocal_;
  u64 start_ = 0;
};

// Copies the representatives into values of shape (outer, groups, inner), in Units. A block owns
// tiles of consecutive output units.
template <class Unit>
FGC_DEVICE void copy_values(const EmitTask& task, const GroupTable& groups, u32 block, u32 blocks) {
  const SliceView& view = task.view;
  const i64 stride = view.dense() ? static_cast<i64>(sizeof(Unit)) : view.element_stride;
  const u64 inner = task.request.inner * view.codec.width / sizeof(Unit);
  const u64 extent = extent_of(task, groups);
  const u64 total = extent * (view.slice_bytes() / sizeof(Unit));
  Unit* const values = reinterpret_cast<Unit*>(task.out.values);
  Digit unit_digit(inner);
  Digit group_digit(extent);
  for (u64 tile = u64{block} * kTile; tile < total; tile += u64{blocks} * kTile) {
    u64 plane = tile;
    unit_digit.start(plane);
    group_digit.start(plane);
    const u32 size = static_cast<u32>(min<u64>(total - tile, kTile));
    Unit units[kBatch];
    FGC_UNROLL
    for (u32 k = 0; k < kBatch; ++k) {
      u32 step = min(threadIdx.x + k * kGatherThreads, size - 1);
      const u64 unit = unit_digit.add(step);
      const u64 group = group_digit.add(step);
      const u32 slice = groups.first[min<u64>(group, groups.count - 1)];
      const Unit found = load<Unit>(view.data + slice * view.slice_stride +
                                    ((plane + step) * inner + unit) * stride);
      units[k] = group < groups.count ? found : padding<Unit>(task.request.fill, unit);
    }
    FGC_UNROLL
    for (u32 k = 0; k < kBatch; ++k) {
      if (threadIdx.x + k * kGatherThreads < size) {
        store_output(values + tile + threadIdx.x + k * kGatherThreads, units[k]);
      }
    }
  }
}

// Decodes the values from the groups' keys. A thread owns one column of every so many groups.
template <class Raw>
FGC_DEVICE void decode_values(const EmitTask& task, const GroupTable& groups, u32 block,
                              u32 blocks) {
  const u32 inner = static_cast<u32>(task.request.inner);
  const u32 rows = kGatherThreads / static_cast<u32>(task.view.length);
  const u32 plane = threadIdx.x / (rows * inner);
  const u32 column = plane * inner + threadIdx.x % inner;
  if (column >= task.view.length) {
    return;
  }
  const ColumnCode code = groups.plan->column[column];
  const u64 extent = extent_of(task, groups);
  const u32 real = static_cast<u32>(min<u64>(extent, groups.count));
  const u32 row = threadIdx.x / inner % rows;
  const u32 first = block * rows + row;
  Raw* const values =
      reinterpret_cast<Raw*>(task.out.values) + plane * extent * inner + threadIdx.x % inner;
  Codec codec = task.view.codec;
  codec.width = sizeof(Raw);  // For the compiler to know.
  const auto write = [&](u32 group, u64 key) {
    store_output(values + u64{group} * inner, static_cast<Raw>(codec.decode(code.unpack(key))));
  };
  if (groups.in_buckets()) {
    for_bucket_parts(block, blocks, groups.buckets.count, [&](u32 b, u32 part, u32 parts) {
      const BucketGroups own(groups.buckets, b);
      map_strided(
          part * rows + row, parts * rows, count_before(own, real),
          [&](u32 k) { return own.key(k); }, [&](u32 k, u64 key) { write(own.before + k, key); });
    });
  } else {
    map_strided(first, blocks * rows, real, [&](u32 group) { return groups.keys[group]; }, write);
  }
  for (u64 group = u64{real} + first; group < extent; group += u64{blocks} * rows) {
    values[group * inner] = padding<Raw>(task.request.fill, 0);
  }
}

struct GatherTask {
  EmitTask emit;
  u32 index_blocks;  // The first blocks write the indices, and the others the values.
};

template <class Unit>
__global__ void __launch_bounds__(kGatherThreads)
    gather_kernel(const __grid_constant__ GatherTask task) {
  await_previous_kernel();
  const GroupTable groups = table_of(task.emit);
  if (groups.count < task.emit.fewest_groups) {
    return;
  }
  const u32 block = blockIdx.x - task.index_blocks;
  const u32 blocks = gridDim.x - task.index_blocks;
  if (blockIdx.x < task.index_blocks) {
    write_indices(task.emit, groups, blockIdx.x, task.index_blocks);
  } else if (groups.plan == nullptr) {
    copy_values<Unit>(task.emit, groups, block, blocks);
  } else {
    with_width(task.emit.view.codec.width,
               [&](auto zero) { decode_values<decltype(zero)>(task.emit, groups, block, blocks); });
  }
}

// For groups that are known to decode. It needs half the registers of the gather.
template <class Raw>
__global__ void __launch_bounds__(kGatherThreads, kDecodeBlocks)
    decode_kernel(const __grid_constant__ EmitTask task) {
  await_previous_kernel();
  decode_values<Raw>(task, task.table, blockIdx.x, gridDim.x);
  if (has_indices(task.out)) {
    write_indices(task, task.table, blockIdx.x, gridDim.x);
  }
}

struct ColumnTask {
  EmitTask emit;
  u32 band;    // Rows that a block stages at once.
  u32 staged;  // Leading elements of each that fit; a multiple of a chunk.
  int grain;   // The alignment of the rows.
};

// Copies `bytes` of each of `rows` rows to shared memory.
template <class Unit>
FGC_DEVICE void stage_rows(const char* from, i64 stride, u32 rows, u32 bytes, u32 pitch) {
  const u32 units = bytes / sizeof(Unit);
  for (u32 base = threadIdx.x; base < rows * units; base += kBatch * kColumnThreads) {
    Unit loaded[kBatch];
    u32 to[kBatch];
    FGC_UNROLL
    for (u32 k = 0; k < kBatch; ++k) {
      const u32 i = min(base + k * kColumnThreads, rows * units - 1);
      const u32 row = i / units;
      const u32 offset = (i - row * units) * sizeof(Unit);
      loaded[k] = load_once<Unit>(from + row * stride + offset);
      to[k] = row * pitch + offset;
    }
    FGC_UNROLL
    for (u32 k = 0; k < kBatch; ++k) {
      if (base + k * kColumnThreads < rows * units) {
        *reinterpret_cast<Unit*>(shared_memory() + to[k]) = loaded[k];
      }
    }
  }
}

// Gathers columns of a row-major matrix. A block owns bands of whole rows and picks from a copy in
// shared memory, so that both its reads and its writes coalesce.
template <class Raw>
__global__ void __launch_bounds__(kColumnThreads)
    column_kernel(const __grid_constant__ ColumnTask task) {
  constexpr u32 kPicks = 8;
  await_previous_kernel();
  const GroupTable groups = table_of(task.emit);
  if (groups.count < task.emit.fewest_groups) {
    return;
  }
  write_indices(task.emit, groups, blockIdx.x, gridDim.x);
  const SliceView& view = task.emit.view;
  const u64 extent = extent_of(task.emit, groups);
  // Picking less than one element per sector is cheaper straight from global memory.
  const u32 staged = u64{groups.count} * 32 < view.count * sizeof(Raw) ? 0 : task.staged;
  const Raw* const copy = reinterpret_cast<const Raw*>(shared_memory());
  const Raw fill = padding<Raw>(task.emit.request.fill, 0);
  for (i64 top = i64{blockIdx.x} * task.band; top < view.length;
       top += i64{gridDim.x} * task.band) {
    const u32 rows = static_cast<u32>(min<i64>(view.length - top, task.band));
    const char* const from = view.data + top * view.element_stride;
    const u32 bytes = min(staged, view.count) * sizeof(Raw);
    if (task.grain == kChunkBytes) {
      stage_rows<Chunk>(from, view.element_stride, rows, bytes, staged * sizeof(Raw));
    } else {
      stage_rows<Raw>(from, view.element_stride, rows, bytes, staged * sizeof(Raw));
    }
    __syncthreads();
    for (u64 base = threadIdx.x; base < extent; base += u64{kPicks} * kColumnThreads) {
      u32 column[kPicks];
      FGC_UNROLL
      for (u32 k = 0; k < kPicks; ++k) {
        const u64 group = base + u64{k} * kColumnThreads;
        column[k] = group < groups.count ? groups.first[group] : kNone;
      }
      for (u32 row = 0; row < rows; ++row) {
        Raw picked[kPicks];
        FGC_UNROLL
        for (u32 k = 0; k < kPicks; ++k) {
          picked[k] = column[k] < staged ? copy[row * staged + column[k]] : fill;
          if (column[k] >= staged && column[k] != kNone) {
            picked[k] = load<Raw>(from + row * view.element_stride + column[k] * sizeof(Raw));
          }
        }
        Raw* const to = reinterpret_cast<Raw*>(task.emit.out.values) + (top + row) * extent + base;
        FGC_UNROLL
        for (u32 k = 0; k < kPicks; ++k) {
          if (base + u64{k} * kColumnThreads < extent) {
            store_output(to + u64{k} * kColumnThreads, picked[k]);
          }
        }
      }
    }
    __syncthreads();
  }
}

// Staging pays if there are rows for all blocks, and a good part of each fits. Slices this long
// never decode, so the groups have their first slices.
bool gather_columns(const Device& device, const EmitTask& task) {
  const SliceView& view = task.view;
  const u32 room = static_cast<u32>(min<i64>(device.shared_bytes, tuning.staging_bytes)) /
                   kChunkBytes * kChunkBytes;
  const i64 row_bytes = i64{view.count} * view.codec.width;
  if (task.request.inner != 1 || view.slice_stride != view.codec.width ||
      view.length <= kPlanColumns || view.count < kColumnThreads / 2 || row_bytes > 4 * i64{room}) {
    return false;
  }
  // Two blocks on a multiprocessor overlap one's reads with the other's writes.
  const u32 pitch =
      static_cast<u32>(min<i64>(ceil_div<i64>(row_bytes, kChunkBytes) * kChunkBytes, room));
  const i64 even_share = ceil_div<i64>(view.length, 4 * i64{device.multiprocessors});
  const u32 band = static_cast<u32>(clamp<i64>(room / 3 / pitch, 1, even_share));
  const ColumnTask columns{
      task, band, pitch / view.codec.width,
      alignment_of(reinterpret_cast<std::uintptr_t>(view.data) | view.element_stride | row_bytes)};
  const u32 blocks = static_cast<u32>(min<i64>(ceil_div<i64>(view.length, band), 1 << 20));
  with_width(view.codec.width, [&](auto zero) {
    launch<column_kernel<decltype(zero)>>(device, {blocks, kColumnThreads, band * pitch, true},
                                          columns);
  });
  return true;
}

}  // namespace

void emit(const Device& device, const EmitTask& task, i64 capacity) {
  if (gather_columns(device, task)) {
    return;
  }
  const int grain = min(task.view.grain, alignment_of(task.request.inner * task.view.codec.width));
  // Short slices may be decoded, an element to a thread.
  const i64 units =
      task.view.length <= kFewColumns ? task.view.length : task.view.slice_bytes() / grain;
  const auto blocks_of = [&](i64 items, i64 per_multiprocessor) {
    const i64 blocks = max(ceil_div<i64>(items, kTile),
                           min<i64>(ceil_div<i64>(items, kGatherThreads), device.multiprocessors));
    return static_cast<u32>(clamp<i64>(blocks, 1, per_multiprocessor * device.multiprocessors));
  };
  if (task.table.plan != nullptr) {
    // Whole blocks for each bucket let the GPU even out their sizes.
    const u32 buckets = task.table.in_buckets() ? task.table.buckets.count : 1;
    const u32 blocks = ceil_div(blocks_of(capacity * units / 2, 12), buckets) * buckets;
    with_width(task.view.codec.width, [&](auto zero) {
      launch<decode_kernel<decltype(zero)>>(device, {blocks, kGatherThreads, 0, true}, task);
    });
    return;
  }
  const GatherTask gather{task, has_indices(task.out) ? blocks_of(capacity, 4) : 0};
  const u32 blocks = gather.index_blocks + blocks_of(capacity * units, 24);
  with_grain(grain, [&](auto unit) {
    launch<gather_kernel<decltype(unit)>>(device, {blocks, kGatherThreads, 0, true}, gather);
  });
}

}  // namespace flaggems_cpp::cuda
