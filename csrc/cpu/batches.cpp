// Unique within each batch: a thread sorts whole batches, one after another.
#include <algorithm>

#include "cpu/codes.h"
#include "cpu/copy.h"
#include "cpu/radix_sort.h"

namespace flaggems_cpp::cpu {
namespace {

// One thread's scratch, with an entry for each slice of a batch.
struct Desk {
  u64* codes;
  u64* records;
  u64* spare;
  u8* alone;
};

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

// Leaves records whose low bits hold the batch's slices in sorted order.
void sort_batch(const Machine& machine, const Batches& job, const Desk desk) {
  const int index_bits = bit_length(job.length);
  const auto [low, dropped] = vectorized([=, length = i64{job.length}] {
    u64 lowest = kMaxKey;
    u64 highest = 0;
    for (i64 i = 0; i < length; ++i) {
      lowest = min(lowest, desk.codes[i]);
      highest = max(highest, desk.codes[i]);
    }
    const int excess = max(bit_length(highest - lowest) + index_bits - 64, 0);
    for (i64 i = 0; i < length; ++i) {
      desk.spare[i] = (desk.codes[i] - lowest) >> excess << index_bits | i;
    }
    return std::pair(lowest, excess);
  });
  sort_into(machine, desk.spare, desk.records, job.length, index_bits);

  // The bits that had no room in a record break the ties of the others.
  const u64 mask = low_mask(index_bits);
  for (u32 begin = 0, end = 0; dropped > 0 && begin < job.length; begin = end) {
    while (end < job.length && (desk.records[end] ^ desk.records[begin]) <= mask) {
      ++end;
    }
    if (end - begin > 1) {
      for (u32 at = begin; at < end; ++at) {
        const u64 i = desk.records[at] & mask;
        desk.records[at] = ((desk.codes[i] - low) & low_mask(dropped)) << index_bits | i;
      }
      sort_in_place(machine, desk.records + begin, desk.spare, end - begin, index_bits);
    }
  }
}

// Lists each group's first slice and size, gives each slice its group, and counts the groups.
u32 find_groups(const u32 length, const Desk desk, i64* group_of, u32* first, u32* sizes) {
  const SliceOfRecord slice_at(desk.records, length);
  u32 groups = 0;
  u64 previous = ~desk.codes[slice_at(0)];
  for (u32 at = 0; at < length; ++at) {
    const u32 i = slice_at(at);
    const u64 code = desk.codes[i];
    first[groups] = i;
    sizes[groups] = at;
    groups += desk.alone[i] | static_cast<u32>(code != std::exchange(previous, code));
    group_of[i] = groups - 1;
  }
  std::transform(sizes + 1, sizes + groups, sizes, sizes, std::minus());
  sizes[groups - 1] = length - sizes[groups - 1];
  return groups;
}

void solve(const Machine& machine, const Batches& job, u32 batch, const Desk& desk) {
  read_batch(job, batch, desk);
  sort_batch(machine, job, desk);
  i64* const inverse = job.inverse + u64{batch} * job.length;
  u32* const first = reinterpret_cast<u32*>(desk.spare);
  u32* const sizes = first + job.length;
  const u32 groups = find_groups(job.length, desk, inverse, first, sizes);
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
