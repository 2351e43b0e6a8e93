// The kernels that write long slices as the columns of the values.
#include "cuda/outputs/indices.cuh"
#include "cuda/runtime/launch.cuh"
#include "cuda/tuning.h"

namespace flaggems_cpp::cuda {
namespace {

constexpr u32 kColumnThreads = 1024;
constexpr u32 kRowBatch = 4;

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
  for (u32 base = threadIdx.x; base < rows * units; base += kRowBatch * kColumnThreads) {
    Unit loaded[kRowBatch];
    u32 to[kRowBatch];
    FGC_UNROLL
    for (u32 k = 0; k < kRowBatch; ++k) {
      const u32 i = min(base + k * kColumnThreads, rows * units - 1);
      const u32 row = i / units;
      const u32 offset = (i - row * units) * sizeof(Unit);
      loaded[k] = load_once<Unit>(from + row * stride + offset);
      to[k] = row * pitch + offset;
    }
    FGC_UNROLL
    for (u32 k = 0; k < kRowBatch; ++k) {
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
  const u32 count = start_emitting(task.emit);
  if (count == 0) {
    return;
  }
  write_indices(task.emit, count, blockIdx.x, gridDim.x);
  const SliceView& view = task.emit.view;
  const u64 extent = extent_of(task.emit, count);
  // Picking less than one element per sector is cheaper straight from global memory.
  const u32 staged = u64{count} * 32 < view.count * sizeof(Raw) ? 0 : task.staged;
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
        column[k] = group < count ? task.emit.table.first[group] : kNone;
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

// A tile's elements and groups, and the distance between its groups in shared memory.
constexpr u32 kSide = 64;
template <class Raw>
constexpr u32 kPitch = kSide + (sizeof(Raw) < 4 ? 4 / sizeof(Raw) : 1);

// The most elements of a slice that lie side by side in the values.
constexpr i64 kMostInner = 16;

// Turns dense slices into columns, which may be a few elements wide. A block owns square tiles,
// which it reads along the slices and writes along the groups.
template <class Raw>
__global__ void __launch_bounds__(kThreads)
    transpose_kernel(const __grid_constant__ EmitTask task) {
  constexpr u32 kLines = kThreads / kSide;
  const u32 count = start_emitting(task);
  if (count == 0) {
    return;
  }
  write_indices(task, count, blockIdx.x, gridDim.x);
  const SliceView& view = task.view;
  const u64 extent = extent_of(task, count);
  const u32 inner = static_cast<u32>(task.request.inner);
  const u32 width = kSide / inner * inner;
  const u64 across = ceil_div<u64>(view.length, width);
  const u32 own = threadIdx.x % kSide;
  Raw* const tile = reinterpret_cast<Raw*>(shared_memory());
  for (u64 t = blockIdx.x; t < across * ceil_div<u64>(extent, kSide); t += gridDim.x) {
    const u64 first_group = t / across * kSide;
    const i64 first_element = static_cast<i64>(t % across * width);
    const char* const from = view.data + min(first_element + own, view.length - 1) * sizeof(Raw);
    map_strided<8>(
        threadIdx.x / kSide, kLines, kSide,
        [&](u32 g) {
          const u32 slice = task.table.first[min<u64>(first_group + g, count - 1)];
          return load<Raw>(from + slice * view.slice_stride);
        },
        [&](u32 g, Raw raw) { tile[g * kPitch<Raw> + own] = raw; });
    __syncthreads();
    const u32 elements = static_cast<u32>(min<i64>(view.length - first_element, width));
    Raw* const values =
        reinterpret_cast<Raw*>(task.out.values) + first_element * extent + first_group * inner;
    // The tile's part of a row of the values.
    for (u32 at = own; at < min<u64>(extent - first_group, kSide) * inner; at += kSide) {
      const u32 g = at / inner;
      const Raw* const slice = tile + g * kPitch<Raw> + at % inner;
      const Raw fill = padding<Raw>(task.request.fill, at);
      for (u32 e = threadIdx.x / kSide * inner; e < elements; e += kLines * inner) {
        store_output(values + e * extent + at, first_group + g < count ? slice[e] : fill);
      }
    }
    __syncthreads();
  }
}

}  // namespace

// Staging pays if there are rows for all blocks, and a good part of each fits. Slices this long
// never decode, so the groups have their first slices.
bool gather_columns(const Device& device, const EmitTask& task) {
  const SliceView& view = task.view;
  const u32 room = static_cast<u32>(min<i64>(device.shared_bytes, tuning.staging_bytes)) /
                   kChunkBytes * kChunkBytes;
  const i64 row_bytes = i64{view.count} * view.codec.width;
  // What is not staged is read at random, which is slow unless all blocks keep theirs in L2.
  const i64 most_bytes = room + i64{device.l2_bytes} / 4 / device.multiprocessors;
  if (task.request.inner != 1 || view.slice_stride != view.codec.width ||
      view.length <= kPlanColumns || view.count < kColumnThreads / 2 || row_bytes > most_bytes) {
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

bool transpose_slices(const Device& device, const EmitTask& task, i64 capacity) {
  const SliceView& view = task.view;
  const i64 inner = task.request.inner;
  // A plain gather does well with wider pieces.
  const bool narrow =
      inner == 1 || (inner <= kMostInner && alignment_of(inner * view.codec.width) < 4);
  if (!narrow || !view.dense() || view.length <= kFewColumns * inner) {
    return false;
  }
  const u32 blocks = blocks_for(ceil_div<u64>(view.length, kSide) * ceil_div<u64>(capacity, kSide),
                                1, 32 * device.multiprocessors);
  with_width(view.codec.width, [&]<class Raw>(Raw /*zero*/) {
    launch<transpose_kernel<Raw>>(
        device, {blocks, kThreads, kSide * kPitch<Raw> * sizeof(Raw), true}, task);
  });
  return true;
}

}  // namespace flaggems_cpp::cuda
