// Unique slices with inverse and counts, as one would write them on CUB: find the columns' ranges,
// pack each slice into just the bits that it needs, radix-sort those with the slices' numbers, and
// scan the starts of the runs. It takes up to eight columns of up to 128 bits in all, and gives NaN
// and -0.0 no care. cub_peer.py builds and calls it.
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cstdint>
#include <cub/block/block_reduce.cuh>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

using u32 = std::uint32_t;
using u64 = unsigned long long;
using i64 = std::int64_t;

// Strides are in elements.
struct Matrix {
  void* data;
  i64 slices;
  i64 columns;
  i64 slice_stride;
  i64 column_stride;
};

struct Job {
  Matrix input;
  i64 width;
  i64 is_float;  // Otherwise bytes are unsigned, and wider integers signed.
  i64* inverse;
  void* (*allocate)(i64 bytes);  // The memory lasts as long as the call.
  // Allocates the outputs that have an entry per group.
  void (*make_outputs)(i64 groups, Matrix* values, i64** counts);
};

namespace {

constexpr int kColumns = 8;
constexpr int kThreads = 256;

struct Ranges {
  u64 inverted_low[kColumns];
  u64 high[kColumns];
};

struct Plan {
  u64 low[kColumns];
  int bits[kColumns];
};

template <class Raw>
constexpr Raw kSign = sizeof(Raw) == 1 ? 0 : Raw{1} << (8 * sizeof(Raw) - 1);

template <class Raw>
__device__ Raw& at(const Matrix& matrix, i64 slice, int column) {
  return static_cast<Raw*>(
      matrix.data)[slice * matrix.slice_stride + column * matrix.column_stride];
}

template <class Raw>
__device__ u64 code_at(const Job& job, i64 slice, int column) {
  const Raw raw = at<Raw>(job.input, slice, column);
  return static_cast<Raw>(job.is_float != 0 && (raw & kSign<Raw>) != 0 ? ~raw : raw ^ kSign<Raw>);
}

__device__ i64 own_item() {
  return i64{blockIdx.x} * kThreads + threadIdx.x;
}

u32 blocks_for(i64 items) {
  return static_cast<u32>((items + kThreads - 1) / kThreads);
}

template <class Raw>
__global__ void survey(const Job job, Ranges* all) {
  Ranges own{};
  for (i64 slice = own_item(); slice < job.input.slices; slice += i64{gridDim.x} * kThreads) {
#pragma unroll
    for (int c = 0; c < kColumns; ++c) {
      if (c < job.input.columns) {
        const u64 code = code_at<Raw>(job, slice, c);
        own.inverted_low[c] = max(own.inverted_low[c], ~code);
        own.high[c] = max(own.high[c], code);
      }
    }
  }
  using Reduce = cub::BlockReduce<u64, kThreads>;
  __shared__ Reduce::TempStorage storage[2 * kColumns];
  const auto merge = [](Reduce::TempStorage& room, u64 value, u64* into) {
    value = Reduce(room).Reduce(value, [](u64 a, u64 b) { return max(a, b); });
    if (threadIdx.x == 0) {
      atomicMax(into, value);
    }
  };
#pragma unroll
  for (int c = 0; c < kColumns; ++c) {
    if (c < job.input.columns) {
      merge(storage[c], own.inverted_low[c], &all->inverted_low[c]);
      merge(storage[kColumns + c], own.high[c], &all->high[c]);
    }
  }
}

template <class Raw, class Key>
__global__ void pack(const Job job, const Plan plan, Key* keys, u32* slices) {
  if (const i64 slice = own_item(); slice < job.input.slices) {
    Key key = 0;
#pragma unroll
    for (int c = 0; c < kColumns; ++c) {
      if (c < job.input.columns) {
        key = key << (plan.bits[c] - 1) << 1 |
              static_cast<Key>(code_at<Raw>(job, slice, c) - plan.low[c]);
      }
    }
    keys[slice] = key;
    slices[slice] = static_cast<u32>(slice);
  }
}

template <class Key>
struct StartsRun {
  const Key* keys;

  __host__ __device__ u32 operator()(u32 i) const {
    return i == 0 || keys[i] != keys[i - 1] ? 1 : 0;
  }
};

__global__ void scatter(const Job job, const u32* slices, const u32* runs_so_far, u32* starts) {
  if (const i64 i = own_item(); i < job.input.slices) {
    const u32 group = runs_so_far[i] - 1;
    job.inverse[slices[i]] = group;
    if (i == 0 || runs_so_far[i - 1] == group) {
      starts[group] = static_cast<u32>(i);
    }
    if (i + 1 == job.input.slices) {
      starts[group + 1] = static_cast<u32>(i + 1);
    }
  }
}

template <class Raw, class Key>
__global__ void unpack(const Job job, const Plan plan, const Key* keys, const u32* starts,
                       const Matrix values, i64* counts) {
  if (const i64 group = own_item(); group < values.slices) {
    counts[group] = starts[group + 1] - starts[group];
    Key key = keys[starts[group]];
#pragma unroll
    for (int c = kColumns - 1; c >= 0; --c) {
      if (c < values.columns) {
        const Raw code = plan.low[c] + (static_cast<u64>(key) & ~u64{0} >> (64 - plan.bits[c]));
        at<Raw>(values, group, c) =
            job.is_float != 0 && (code & kSign<Raw>) == 0 ? ~code : code ^ kSign<Raw>;
        key = key >> (plan.bits[c] - 1) >> 1;
      }
    }
  }
}

template <class Raw, class Key>
void sort_and_group(const Job& job, const Plan& plan, int bits) {
  const int n = static_cast<int>(job.input.slices);
  const i64 room = (i64{n} + 32) / 32 * 32;
  auto* const key_memory =
      static_cast<Key*>(job.allocate(room * i64{2 * sizeof(Key) + 3 * sizeof(u32)}));
  auto* const words = reinterpret_cast<u32*>(key_memory + 2 * room);
  cub::DoubleBuffer<Key> keys(key_memory, key_memory + room);
  cub::DoubleBuffer<u32> slices(words, words + room);
  u32* const starts = words + 2 * room;
  pack<Raw><<<blocks_for(n), kThreads>>>(job, plan, keys.Current(), slices.Current());

  // The sort needs more scratch than the scan.
  std::size_t bytes = 0;
  cub::DeviceRadixSort::SortPairs(nullptr, bytes, keys, slices, n, 0, bits);
  bytes += 1 << 20;
  void* const scratch = job.allocate(static_cast<i64>(bytes));
  cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, slices, n, 0, bits);
  const auto starts_run = thrust::make_transform_iterator(thrust::counting_iterator<u32>(0),
                                                          StartsRun<Key>{keys.Current()});
  cub::DeviceScan::InclusiveSum(scratch, bytes, starts_run, slices.Alternate(), n);
  scatter<<<blocks_for(n), kThreads>>>(job, slices.Current(), slices.Alternate(), starts);

  u32 groups = 0;
  cudaMemcpy(&groups, slices.Alternate() + n - 1, sizeof groups, cudaMemcpyDeviceToHost);
  Matrix values{};
  i64* counts = nullptr;
  job.make_outputs(groups, &values, &counts);
  unpack<Raw><<<blocks_for(groups), kThreads>>>(job, plan, keys.Current(), starts, values, counts);
}

template <class Raw>
bool unique(const Job& job) {
  constexpr u32 kSurveyBlocks = 1024;
  auto* const surveyed = static_cast<Ranges*>(job.allocate(sizeof(Ranges)));
  cudaMemsetAsync(surveyed, 0, sizeof(Ranges));
  survey<Raw>
      <<<std::min(blocks_for(job.input.slices), u32{kSurveyBlocks}), kThreads>>>(job, surveyed);
  Ranges ranges{};
  cudaMemcpy(&ranges, surveyed, sizeof ranges, cudaMemcpyDeviceToHost);
  Plan plan{};
  int bits = 0;
  for (int c = 0; c < job.input.columns; ++c) {
    plan.low[c] = ~ranges.inverted_low[c];
    plan.bits[c] = 64 - __builtin_clzll((ranges.high[c] - plan.low[c]) | 1);
    bits += plan.bits[c];
  }
  if (bits <= 32) {
    sort_and_group<Raw, u32>(job, plan, bits);
  } else if (bits <= 64) {
    sort_and_group<Raw, u64>(job, plan, bits);
  } else if (bits <= 128) {
    sort_and_group<Raw, __uint128_t>(job, plan, bits);
  }
  return bits <= 128;
}

}  // namespace

// Runs on the default stream. Returns false for slices that it does not take.
extern "C" bool cub_unique(const Job* job) {
  if (job->input.columns > kColumns || job->width == 2) {
    return false;
  }
  return job->width == 1   ? unique<std::uint8_t>(*job)
         : job->width == 4 ? unique<u32>(*job)
                           : unique<u64>(*job);
}
