// Unique within each batch: a thread sorts whole batches, one after another.
#include <algorithm>

#include "cpu/codes.h"
#include "cpu/copy.h"
#include "cpu/desk.h"

namespace flaggems_cpp::cpu {
namespace {

// Fills the desk's codes and flags.
void read_batch(const Batches job, u32 batch, const Desk desk) {
  const i64 first = i64{batch} * job.length;
  if (job.labels != nullptr || job.slices.length > 1) {
    with_width(job.slices.codec.width, [&]<class Raw>(Raw /*zero*/) {
      for (u32 i = 0; i < job.length; ++i) {
        const BatchKey key = job.key<Raw>(first + i);
        desk.codes[i] = key.code;
        desk.alone[i] = key.alone ? 1 : 0;
      }
    });
    return;
  }
  const Codec& codec = job.slices.codec;
  with_codec(codec, [&]<class Raw>(Raw /*zero*/, auto encode) {
    vectorized([=] { read_codes<Raw>(job.slices, first, job.length, encode, desk.codes); });
  });
  std::fill_n(desk.alone, job.length, 0);
  for (u32 i = 0; codec.kind == Kind::kFloat && !job.equal_nan && i < job.length; ++i) {
    desk.alone[i] = codec.is_nan(desk.codes[i]) ? 1 : 0;
  }
}

void solve(const Machine& machine, const Batches& job, u32 batch, const Desk& desk) {
  read_batch(job, batch, desk);
  i64* const inverse = job.inverse + u64{batch} * job.length;
  const u32 groups = group_codes(machine, job.length, desk, inverse);
  const u32* const first = desk.first();
  const u32* const sizes = desk.sizes(job.length);
  job.num_unique[batch] = groups;

  i64* const indices = job.indices + batch * job.size;
  i64* const counts = job.counts + batch * job.size;
  const i64 kept = min<i64>(groups, job.size);
  if (job.sorted) {
    std::copy_n(first, kept, indices);
    std::copy_n(sizes, kept, counts);
    for (u32 i = 0; kept < groups && i < job.length; ++i) {
      inverse[i] = job.kept(static_cast<u32>(inverse[i]));
    }
  } else {
    for (u32 i = 0, next = 0; i < job.length; ++i) {
      const i64 group = inverse[i];
      if (first[group] == i && next < kept) {
        indices[next] = i;
        counts[next] = sizes[group];
      }
      inverse[i] = first[group] == i ? job.kept(next++) : inverse[first[group]];
    }
  }
  std::fill(indices + kept, indices + job.size, -1);
  std::fill(counts + kept, counts + job.size, 0);

  const i64 bytes = job.slices.slice_bytes();
  char* const values = job.values + batch * job.size * bytes;
  with_copy(bytes, [=, slices = job.slices.slice(batch * job.length)](auto copy) {
    for (i64 group = 0; group < kept; ++group) {
      copy(values + group * bytes, slices + indices[group] * bytes);
    }
  });
  fill_with(job.fill, values + kept * bytes, values + job.size * bytes);
}

}  // namespace

void unique_batches(Context& context, const Device& device, const Batches& job) {
  const Machine machine{context, device};
  const Ranges parts(machine, job.count, 16 * i64{job.length} + min(job.size, kSliceLimit));
  const u64 length = job.length;
  const Buffer<u64> words = machine.buffer<u64>(3 * length * parts.tasks());
  const Buffer<u8> flags = machine.buffer<u8>(length * parts.tasks());
  parts.each([&](i64 task, i64 begin, i64 end) {
    u64* const own = &words[3 * length * task];
    const Desk desk{own, own + length, own + 2 * length, &flags[length * task]};
    for (i64 batch = begin; batch < end; ++batch) {
      solve(machine.single_threaded(), job, static_cast<u32>(batch), desk);
    }
  });
}

}  // namespace flaggems_cpp::cpu
