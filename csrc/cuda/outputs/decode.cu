// The kernel that makes the values from the groups' keys.
#include "cuda/outputs/indices.cuh"

namespace flaggems_cpp::cuda {
namespace {

constexpr u32 kDecodeBlocks = resident_blocks({kThreads, 4});
constexpr u32 kDecodeBatch = 8;
// The groups whose keys a block has in shared memory at once. Their tails follow.
constexpr u32 kStagedGroups = kDecodeBatch * kThreads;

FGC_DEVICE u64* staged_keys() {
  return reinterpret_cast<u64*>(shared_memory());
}

template <class Key>
FGC_DEVICE void stage_keys(const Key (&keys)[kDecodeBatch]) {
  FGC_UNROLL
  for (u32 k = 0; k < kDecodeBatch; ++k) {
    staged_keys()[threadIdx.x + k * kThreads] = keys[k];
  }
}

// A thread takes `groups` of a bucket's from k on, as load_strided() does.
FGC_DEVICE void stage_groups(const BucketGroups& bucket, bool tails, u32 k, u32 groups) {
  if (!tails) {
    u64 keys[kDecodeBatch];
    bucket.load(k, groups, keys);
    stage_keys(keys);
    return;
  }
  constexpr u32 kHalf = kDecodeBatch / 2 * kThreads;
  FGC_NO_UNROLL
  for (u32 done = 0; done < groups; done += kHalf) {
    Chunk slices[kDecodeBatch / 2];
    bucket.load(k + done, groups - done, slices);
    FGC_UNROLL
    for (u32 j = 0, i = done + threadIdx.x; j < kDecodeBatch / 2; ++j, i += kThreads) {
      staged_keys()[i] = slices[j].high;
      staged_keys()[kStagedGroups + i] = slices[j].low;
    }
  }
}

// A thread owns one column of every `rows`-th group. The rows are whole warps' worth, and start at
// a multiple of 32, so that warps write whole sectors.
template <class Raw>
class Decoder {
 public:
  FGC_DEVICE Decoder(const EmitTask& task, u64 extent)
      : inner_(static_cast<u32>(task.request.inner)),
        rows_(Grid::kWarps / static_cast<u32>(task.view.length) * 32),
        row_(threadIdx.x / inner_ % rows_),
        codec_(task.view.codec) {
    const u32 plane = threadIdx.x / (rows_ * inner_);
    const u32 column = plane * inner_ + threadIdx.x % inner_;
    const bool in_tail =
        task.table.buckets.slots.has_tails() && column * sizeof(Raw) >= sizeof(u64);
    active_ = column < task.view.length;
    code_ = task.table.plan->column[active_ ? column : 0];
    staged_ = staged_keys() + (in_tail ? kStagedGroups : 0);
    values_ =
        reinterpret_cast<Raw*>(task.out.values) + plane * extent * inner_ + threadIdx.x % inner_;
    codec_.width = sizeof(Raw);  // For the compiler to know.
  }

  // Writes the block's part of `count` groups from `first` on, of which stage(k, groups) puts
  // some in shared memory.
  template <class Stage>
  FGC_DEVICE void write(u32 first, u32 count, u32 part, u32 parts, Stage stage) const {
    const u32 size = ceil_div(count, parts);
    const u32 end = min((part + 1) * size, count);
    FGC_NO_UNROLL
    for (u32 begin = part * size; begin < end; begin += kStagedGroups) {
      const u32 groups = min(end - begin, u32{kStagedGroups});
      stage(begin + threadIdx.x, groups - min(threadIdx.x, groups));
      __syncthreads();
      write_staged(first + begin, active_ ? groups : 0);
      __syncthreads();
    }
  }

  FGC_DEVICE void pad(u64 begin, u64 end, Raw fill) const {
    for (u64 group = begin + blockIdx.x * rows_ + row_; active_ && group < end;
         group += u64{gridDim.x} * rows_) {
      values_[group * inner_] = fill;
    }
  }

 private:
  FGC_DEVICE void write_staged(u32 first, u32 groups) const {
    const u32 start = row_ - first % 32 + (row_ < first % 32 ? rows_ : 0);
    Raw* to = values_ + (u64{first} + start) * inner_;
    const auto each = [&](auto code_of) {
      FGC_UNROLL_BY_4
      for (u32 k = start; k < groups; k += rows_, to += rows_ * inner_) {
        store_output(to, static_cast<Raw>(code_of(staged_[k])));
      }
    };
    if (code_.lower.bits != 0) {
      each([&](u64 key) { return codec_.decode(code_.unpack(key)); });
      return;
    }
    // Flipping an integer's sign bit is an addition.
    using W = Word<Raw>;
    const W base = static_cast<W>(code_.base + codec_.flip());
    const W mask = static_cast<W>(low_mask(code_.upper.bits));
    const Field field = code_.upper;
    const auto unpack = [&](u64 key) {
      return base + ((static_cast<W>(key >> field.to) & mask) << field.from);
    };
    if (codec_.kind == Kind::kFloat) {
      const Codec floats{sizeof(Raw), Kind::kFloat, 0, codec_.zero};
      each([&](u64 key) { return floats.decode<W>(unpack(key)); });
    } else {
      each(unpack);
    }
  }

  u32 inner_;
  u32 rows_;
  u32 row_;
  Codec codec_;
  bool active_;
  ColumnCode code_;
  const u64* staged_;
  Raw* values_;
};

template <class Raw>
__global__ void __launch_bounds__(kThreads, kDecodeBlocks)
    decode_kernel(const __grid_constant__ EmitTask task) {
  const u32 count = start_emitting(task);
  if (count == 0) {
    return;
  }
  const GroupTable& table = task.table;
  const u64 extent = extent_of(task, count);
  const u32 real = static_cast<u32>(min<u64>(extent, count));
  if (table.in_buckets()) {
    for_bucket_parts(blockIdx.x, gridDim.x, table.buckets.count, [&](u32 b, u32 part, u32 parts) {
      const BucketGroups own(table.buckets, b);
      const u32 size = ceil_div(own.count, parts);
      own.prefetch_groups(part * size, min(size, own.count - min(part * size, own.count)),
                          has_indices(task.out));
    });
  }
  if (has_indices(task.out)) {
    write_indices(task, count, blockIdx.x, gridDim.x);
  }
  const Decoder<Raw> decoder(task, extent);
  if (table.in_buckets()) {
    for_bucket_parts(blockIdx.x, gridDim.x, table.buckets.count, [&](u32 b, u32 part, u32 parts) {
      const BucketGroups own(table.buckets, b);
      decoder.write(own.before, count_before(own, real), part, parts, [&](u32 k, u32 groups) {
        stage_groups(own, table.buckets.slots.has_tails(), k, groups);
      });
    });
  } else {
    decoder.write(0, real, blockIdx.x, gridDim.x, [&](u32 k, u32 groups) {
      u32 keys[kDecodeBatch];
      load_strided<kThreads>(table.keys, k, groups, keys);
      stage_keys(keys);
    });
  }
  decoder.pad(real, extent, padding<Raw>(task.request.fill, 0));
}

}  // namespace

bool decode_keys(const Device& device, const EmitTask& task, i64 capacity) {
  const GroupTable& table = task.table;
  if (table.plan == nullptr) {
    return false;
  }
  // Whole blocks for each bucket let the GPU even out their sizes.
  const u32 buckets = table.in_buckets() ? table.buckets.count : 1;
  // A block's setting up takes as long as a round of short slices does.
  const u32 rounds = task.view.slice_bytes() <= 8 ? 4 : task.view.slice_bytes() <= 12 ? 2 : 1;
  const u32 blocks = max(blocks_for(capacity, kStagedGroups * rounds, 1 << 20),
                         blocks_for(capacity, kThreads, 4 * device.multiprocessors));
  const u32 bytes = (table.buckets.slots.has_tails() ? 2 : 1) * kStagedGroups * sizeof(u64);
  with_width(task.view.codec.width, [&]<class Raw>(Raw /*zero*/) {
    launch<decode_kernel<Raw>>(device, {ceil_div(blocks, buckets) * buckets, kThreads, bytes, true},
                               task);
  });
  return true;
}

}  // namespace flaggems_cpp::cuda
