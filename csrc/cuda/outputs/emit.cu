// The kernels that write values, indices, counts and offsets.
#include "cuda/outputs/indices.cuh"
#include "cuda/runtime/launch.cuh"

namespace flaggems_cpp::cuda {
namespace {

constexpr u32 kGatherThreads = 256;
constexpr u32 kGatherBatch = 4;
constexpr u32 kTile = kGatherBatch * kGatherThreads;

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
FGC_DEVICE void copy_values(const EmitTask& task, u32 count, u32 block, u32 blocks) {
  const SliceView& view = task.view;
  const i64 stride = view.dense() ? static_cast<i64>(sizeof(Unit)) : view.element_stride;
  const u64 inner = task.request.inner * view.codec.width / sizeof(Unit);
  const u64 extent = extent_of(task, count);
  const u64 total = extent * (view.slice_bytes() / sizeof(Unit));
  Unit* const values = reinterpret_cast<Unit*>(task.out.values);
  Digit unit_digit(inner);
  Digit group_digit(extent);
  for (u64 tile = u64{block} * kTile; tile < total; tile += u64{blocks} * kTile) {
    u64 plane = tile;
    unit_digit.start(plane);
    group_digit.start(plane);
    const u32 size = static_cast<u32>(min<u64>(total - tile, kTile));
    Unit units[kGatherBatch];
    FGC_UNROLL
    for (u32 k = 0; k < kGatherBatch; ++k) {
      u32 step = min(threadIdx.x + k * kGatherThreads, size - 1);
      const u64 unit = unit_digit.add(step);
      const u64 group = group_digit.add(step);
      const u32 slice = task.table.first[min<u64>(group, count - 1)];
      const Unit found = load<Unit>(view.data + slice * view.slice_stride +
                                    ((plane + step) * inner + unit) * stride);
      units[k] = group < count ? found : padding<Unit>(task.request.fill, unit);
    }
    FGC_UNROLL
    for (u32 k = 0; k < kGatherBatch; ++k) {
      if (threadIdx.x + k * kGatherThreads < size) {
        store_output(values + tile + threadIdx.x + k * kGatherThreads, units[k]);
      }
    }
  }
}

// True for whole rows that are long enough to be worth a warp each, whatever their alignment.
FGC_DEVICE bool has_long_rows(const EmitTask& task) {
  constexpr i64 kLongRowBytes = 96;
  return task.view.dense() && task.request.inner == task.view.length &&
         task.view.slice_bytes() >= kLongRowBytes;
}

// A warp copies a part of a row at a time: in chunks where the output is aligned, and its two ends
// in bytes.
FGC_DEVICE void copy_long_rows(const EmitTask& task, u32 count, u32 block, u32 blocks) {
  constexpr u32 kWarps = kGatherThreads / 32;
  constexpr u64 kPartBytes = 4 << 10;
  const u64 row_bytes = task.view.slice_bytes();
  const u64 parts = ceil_div(row_bytes, kPartBytes);
  const u64 total = extent_of(task, count) * parts;
  for (u64 item = block * kWarps + warp(); item < total; item += u64{blocks} * kWarps) {
    const u64 group = parts == 1 ? item : item / parts;
    const u64 start = (item - group * parts) * kPartBytes;
    const u32 bytes = static_cast<u32>(min(row_bytes - start, kPartBytes));
    char* const to = task.out.values + group * row_bytes + start;
    if (group >= count) {
      for (u32 byte = lane(); byte < bytes; byte += 32) {
        to[byte] = padding<char>(task.request.fill, byte);
      }
      continue;
    }
    const char* const from =
        task.view.data + task.table.first[group] * task.view.slice_stride + start;
    // The ends include what load_unaligned() reads around a chunk.
    const u32 head = min(3 + (13U - static_cast<u32>(group * row_bytes)) % kChunkBytes, bytes);
    const u32 chunks = (max(bytes - head, 4U) - 4) / kChunkBytes;
    const u32 tail = head + chunks * kChunkBytes + lane();
    const u8 head_byte = load<u8>(from + min(lane(), bytes - 1));
    const u8 tail_byte = load<u8>(from + min(tail, bytes - 1));
    map_strided<2>(
        lane(), 32, chunks, [&](u32 c) { return load_unaligned(from + head + c * kChunkBytes); },
        [&](u32 c, Chunk chunk) { store_output(reinterpret_cast<Chunk*>(to + head) + c, chunk); });
    if (lane() < head) {
      to[lane()] = static_cast<char>(head_byte);
    }
    if (tail < bytes) {
      to[tail] = static_cast<char>(tail_byte);
    }
  }
}

struct GatherTask {
  EmitTask emit;
  u32 index_blocks;  // The first blocks write the indices, and the others the values.
};

template <class Unit>
__global__ void __launch_bounds__(kGatherThreads)
    gather_kernel(const __grid_constant__ GatherTask task) {
  const u32 count = start_emitting(task.emit);
  if (count == 0) {
    return;
  }
  const u32 block = blockIdx.x - task.index_blocks;
  const u32 blocks = gridDim.x - task.index_blocks;
  if (blockIdx.x < task.index_blocks) {
    write_indices(task.emit, count, blockIdx.x, task.index_blocks);
  } else if (sizeof(Unit) < 4 && has_long_rows(task.emit)) {
    copy_long_rows(task.emit, count, block, blocks);
  } else {
    copy_values<Unit>(task.emit, count, block, blocks);
  }
}

}  // namespace

void emit(const Device& device, const EmitTask& task, i64 capacity) {
  if (decode_keys(device, task, capacity) || gather_columns(device, task) ||
      transpose_slices(device, task, capacity)) {
    return;
  }
  const int grain = min(task.view.grain, alignment_of(task.request.inner * task.view.codec.width));
  const auto blocks_of = [&](i64 items, i64 per_multiprocessor) {
    const i64 blocks = max(ceil_div<i64>(items, kTile),
                           min<i64>(ceil_div<i64>(items, kGatherThreads), device.multiprocessors));
    return static_cast<u32>(clamp<i64>(blocks, 1, per_multiprocessor * device.multiprocessors));
  };
  const GatherTask gather{task, has_indices(task.out) ? blocks_of(capacity, 4) : 0};
  // Blocks that loop drift apart, and columns are quick only while they all read the same few rows.
  const i64 per_multiprocessor =
      task.view.column_major() && task.view.length > kFewColumns ? 1 << 20 : 24;
  const u32 blocks = gather.index_blocks +
                     blocks_of(capacity * (task.view.slice_bytes() / grain), per_multiprocessor);
  with_grain(grain, [&](auto unit) {
    launch<gather_kernel<decltype(unit)>>(device, {blocks, kGatherThreads, 0, true}, gather);
  });
}

}  // namespace flaggems_cpp::cuda
