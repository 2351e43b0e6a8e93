// Writes the outputs that have an entry per group.
#include <algorithm>

#include "cpu/copy.h"
#include "cpu/gather_columns.h"
#include "cpu/groups.h"
#include "cpu/interleave.h"

namespace flaggems_cpp::cpu {
namespace {

template <class T>
void store(char* at, T value) {
  std::memcpy(at, &value, sizeof value);
}

// One run of `inner` elements per group, for groups [begin, end) in one plane of the values.
struct Strip {
  char* to;
  i64 column;  // The first of the run's columns in the slice.
  i64 inner;
  i64 begin;
  i64 end;
};

template <class Raw>
void decode_column(Codec codec, const ColumnCode column, const u64* keys, i64 count, Raw* values) {
  vectorized([=]() mutable {
    codec.width = sizeof(Raw);  // For the compiler to know.
    for (i64 i = 0; i < count; ++i) {
      values[i] = static_cast<Raw>(codec.decode(column.unpack(keys[i])));
    }
  });
}

template <class Raw>
void decode(const Codec& codec, const Plan& plan, const u64* keys, const Strip& strip) {
  const ColumnCode* const columns = plan.column + strip.column;
  if (strip.inner == 1) {
    decode_column(codec, columns[0], keys + strip.begin, strip.end - strip.begin,
                  reinterpret_cast<Raw*>(strip.to) + strip.begin);
    return;
  }
  const i64 bytes = strip.inner * sizeof(Raw);
  for (i64 begin = strip.begin; begin < strip.end; begin += kColumnBatch) {
    const i64 count = min(strip.end - begin, kColumnBatch);
    alignas(kLineBytes) Raw values[kFewColumns][kColumnBatch];
    for (i64 c = 0; c < strip.inner; ++c) {
      prefetch_row(reinterpret_cast<Raw*>(strip.to + begin * bytes) + c * count, count);
      decode_column(codec, columns[c], keys + begin, count, values[c]);
    }
    join_columns(values, count, static_cast<int>(strip.inner), sizeof(Raw),
                 strip.to + begin * bytes);
  }
}

// Calls copy(to, from) for each group's run.
template <class Copy>
void gather(const SliceView& view, const u32* first, const Strip strip, Copy copy) {
  const i64 bytes = strip.inner * view.codec.width;
  const i64 stride = view.slice_stride;
  const char* base = view.data + strip.column * view.element_stride;
  if (strip.inner == 1) {
#pragma GCC unroll 4
    for (i64 group = strip.begin; group < strip.end; ++group) {
      copy(strip.to + group * bytes, base + first[group] * stride);
    }
    return;
  }
  // Further into a long run, the processor fetches ahead by itself.
  constexpr i64 kMostFetched = 1024;
  const i64 fetched = view.dense() ? min(bytes, kMostFetched) : 1;
  const i64 distance = min(4 * kMostFetched / fetched, kPrefetchDistance);
  for (i64 group = strip.begin; group < strip.end; ++group) {
    const char* later = base + first[min(group + distance, strip.end - 1)] * stride;
    prefetch_row(later, fetched - 1);
    __builtin_prefetch(later + fetched - 1);
    copy(strip.to + group * bytes, base + first[group] * stride);
  }
}

template <class Raw>
void gather_strided(const SliceView& view, const u32* first, const Strip& strip) {
  gather(view, first, strip,
         [inner = strip.inner, step = view.element_stride](char* to, const char* from) {
#pragma GCC unroll 8
           for (i64 e = 0; e < inner; ++e) {
             store(to + e * sizeof(Raw), load<Raw>(from + e * step));
           }
         });
}

void write_values(const Machine& machine, const SliceView& view, const Request& request,
                  const Plan& plan, const Groups& groups, i64 extent, char* values) {
  constexpr i64 kShortestStrip = 16;
  if (request.inner == 1 && view.length > kFewColumns && extent == groups.count && extent > 1 &&
      (view.dense() || extent < kShortestStrip)) {
    gather_columns(machine, view, groups.first.get(), extent, values);
    return;
  }
  const i64 bytes = request.inner * view.codec.width;
  const i64 runs = view.length / request.inner * extent;
  Ranges(machine, runs, 2 + bytes / 8).each([&](i64 /*task*/, i64 run, i64 last) {
    while (run < last) {
      const i64 plane = run / extent;
      const i64 end = min(last - plane * extent, extent);
      const Strip strip{values + plane * extent * bytes, plane * request.inner, request.inner,
                        run - plane * extent, min<i64>(end, groups.count)};
      if (groups.key.get() != nullptr) {
        with_width(view.codec.width, [&](auto zero) {
          decode<decltype(zero)>(view.codec, plan, groups.key.get(), strip);
        });
      } else if (view.dense() || request.inner == 1) {
        with_copy(bytes, [&](auto copy) { gather(view, groups.first.get(), strip, copy); });
      } else {
        with_width(view.codec.width, [&](auto zero) {
          gather_strided<decltype(zero)>(view, groups.first.get(), strip);
        });
      }
      fill_with(request.fill, strip.to + max(strip.begin, strip.end) * bytes,
                strip.to + end * bytes);
      run = plane * extent + end;
    }
  });
}

void widen(const Machine& machine, const u32* from, i64 count, i64* to, i64 extent, i64 padding) {
  if (to != nullptr) {
    Ranges(machine, count, 1).each([&](i64 /*task*/, i64 begin, i64 end) {
      vectorized([=] { std::copy(from + begin, from + end, to + begin); });
    });
    std::fill(to + count, to + extent, padding);
  }
}

}  // namespace

void emit(const Machine& machine, const SliceView& view, const Request& request, const Plan& plan,
          const Groups& groups, const GroupOutputs& out) {
  const i64 extent = request.padded() ? request.size : groups.count;
  const i64 real = min<i64>(extent, groups.count);
  // A single slice lies the same way along every dim.
  Request layout = request;
  layout.inner = extent == 1 ? view.length : request.inner;
  write_values(machine, view, layout, plan, groups, extent, out.values);
  widen(machine, groups.first.get(), real, out.indices, extent, -1);
  widen(machine, groups.size.get(), real, out.counts, extent, 0);
  if (out.offsets != nullptr) {
    out.offsets[0] = 0;
    for (u32 group = 0; group < groups.count; ++group) {
      out.offsets[group + 1] = out.offsets[group] + groups.size[group];
    }
  }
}

}  // namespace flaggems_cpp::cpu
