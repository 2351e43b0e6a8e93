// Unique within each batch: a thread sorts whole batches, one after another.
#include <algorithm>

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

// Leaves records whose low bits hold the batch's slices in sorted order.
void sort_batch(const Machine& machine, const Batches& job, u32 batch, const Desk& desk) {
  u64 low = kMaxKey;
  u64 high = 0;
  with_width(job.slices.codec.width, [&, job](auto zero) {
    for (u32 i = 0; i < job.length; ++i) {
      const BatchKey key = job.key<decltype(zero)>(batch * job.length + i);
      desk.codes[i] = key.code;
      desk.alone[i] = key.alone ? 1 : 0;
      low = min(low, key.code);
      high = max(high, key.code);
    }
  });
  const int index_bits = bit_length(job.length);
  const int dropped = max(bit_length(high - low) + index_bits - 64, 0);
  for (u32 i = 0; i < job.length; ++i) {
    desk.records[i] = (desk.codes[i] - low) >> dropped << index_bits | i;
  }
  sort_in_place(machine, desk.records, desk.spare, job.length, index_bits);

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
u32 find_groups(const Batches& job, const Desk& desk, i64* group_of, u32* first, u32* sizes) {
  const SliceOfRecord slice_at(desk.records, job.length);
  u32 groups = 0;
  for (u32 at = 0, previous = slice_at(0); at < job.length; ++at) {
    const u32 i = slice_at(at);
    first[groups] = i;
    sizes[groups] = at;
    groups += static_cast<u32>(at == 0) | desk.alone[i] |
              static_cast<u32>(desk.codes[i] != desk.codes[previous]);
    group_of[i] = groups - 1;
    previous = i;
  }
  for (u32 group = 0; group < groups; ++group) {
    sizes[group] = (group + 1 < groups ? sizes[group + 1] : job.length) - sizes[group];
  }
  return groups;
}

void solve(const Machine& machine, const Batches& job, u32 batch, const Desk& desk) {
  sort_batch(machine, job, batch, desk);
  i64* const inverse = job.inverse + u64{batch} * job.length;
  u32* const first = reinterpret_cast<u32*>(desk.spare);
  u32* const sizes = first + job.length;
  const u32 groups = find_groups(job, desk, inverse, first, sizes);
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

  with_grain(job.slices.grain, [&, job]<class Unit>(Unit fill) {
    std::memcpy(&fill, &job.fill, sizeof fill);
    const i64 units = job.slices.slice_bytes() / static_cast<i64>(sizeof fill);
    Unit* const values = reinterpret_cast<Unit*>(job.values) + batch * job.size * units;
    for (i64 group = 0; group < kept; ++group) {
      const char* from = job.slices.slice(batch * job.length + indices[group]);
      for (i64 unit = 0; unit < units; ++unit) {
        values[group * units + unit] = load<Unit>(from + unit * sizeof fill);
      }
    }
    std::fill(values + kept * units, values + job.size * units, fill);
  });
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
