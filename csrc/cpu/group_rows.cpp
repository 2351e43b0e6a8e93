// Groups the members of a table by sorting records of their rows, in the memory of the order.
#include "cpu/radix_sort.h"

namespace flaggems_cpp::cpu {

u32 group_by_row(Context& context, const Device& device, const Subscripts& job, i64* order) {
  const Machine machine{context, device};
  const int bits = bit_length(job.count);
  const Ranges parts(machine, job.count, 2);
  u64* const sorted = reinterpret_cast<u64*>(order);
  {
    const Buffer<u64> records = machine.buffer<u64>(job.count);
    parts.each_item([job, bits, to = records.get()](i64 member) {
      to[member] = u64{min(job.row_of(static_cast<u32>(member)), job.rows)} << bits | member;
    });
    sort_into(machine, records.get(), sorted, job.count, bits, bit_length(job.rows) + bits);
  }
  if (sorted[job.count - 1] >> bits == job.rows) {
    return 0;
  }
  const std::vector<u32> before = parts.scan([=](i64 begin, i64 end) {
    return vectorized([=] {
      u32 starts = begin == 0 ? 1 : 0;
      for (i64 i = max<i64>(begin, 1); i < end; ++i) {
        starts += (sorted[i] ^ sorted[i - 1]) >> bits != 0 ? 1 : 0;
      }
      return starts;
    });
  });
  const u32 groups = before.back();
  const GroupOutputs out = context.allocate_outputs(groups);
  // Every position writes the start of the next group, whose true first position writes last.
  parts.each([&, bits](i64 task, i64 begin, i64 /*end*/) {
    u64 previous = begin == 0 ? kMaxKey : sorted[begin - 1] >> bits;
    for (i64 i = begin, group = before[task], last = before[task + 1]; group < last; ++i) {
      out.offsets[group] = i;
      group += std::exchange(previous, sorted[i] >> bits) != sorted[i] >> bits ? 1 : 0;
    }
  });
  out.offsets[groups] = job.count;
  Ranges(machine, groups, 2).each_item([=](i64 group) {
    job.write_indices(static_cast<u32>(sorted[out.offsets[group]] >> bits),
                      reinterpret_cast<i64*>(out.values) + group, groups);
  });
  parts.each_item([sorted, mask = low_mask(bits)](i64 i) { sorted[i] &= mask; });
  return groups;
}

}  // namespace flaggems_cpp::cpu
