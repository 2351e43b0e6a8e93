// Unique elements without a key plan, and without a record of where each came from.
#include "cpu/elements.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "cpu/codes.h"
#include "cpu/desk.h"
#include "cpu/quicksort.h"
#include "cpu/radix_sort.h"

namespace flaggems_cpp::cpu {
namespace {

// Elements whose offsets stay in L1.
constexpr i64 kBatch = 1024;

// Writes the offsets of some codes from the lowest. They are in range even if the input has
// changed.
template <class Offset>
void read_offsets(const Elements& elements, i64 begin, i64 count, Offset* out) {
  with_codec(elements.view.codec, [&](auto zero, auto encode) {
    using Raw = decltype(zero);
    const auto offset = [encode, low = static_cast<Raw>(elements.low),
                         span = static_cast<Raw>(elements.span)](Raw raw) {
      return min(static_cast<Raw>(encode(raw) - low), span);
    };
    vectorized([&] { read_codes<Raw>(elements.view, begin, count, offset, out); });
  });
}

template <class Offset>
void write_values(const Elements& elements, const Offset* offsets, i64 count, char* values,
                  i64 first_group) {
  with_width(elements.view.codec.width, [&](auto zero) {
    using Raw = decltype(zero);
    vectorized([&] {
      Codec codec = elements.view.codec;
      codec.width = sizeof(Raw);  // For the compiler to know.
      std::transform(
          offsets, offsets + count, reinterpret_cast<Raw*>(values) + first_group,
          [codec, low = static_cast<Raw>(elements.low)](Offset offset) {
            return static_cast<Raw>(codec.decode<Word<Raw>>(static_cast<Raw>(low + offset)));
          });
    });
  });
}

// Calls use(first, offsets, count) for the batches of a range.
template <class Use>
void for_batches(const Elements& elements, i64 begin, i64 end, Use use) {
  u32 offsets[kBatch];
  for (; begin < end; begin += kBatch) {
    const i64 count = min(end - begin, kBatch);
    read_offsets(elements, begin, count, offsets);
    use(begin, offsets, count);
  }
}

// Calls add(offset, how often) for some offsets. Writes to one entry wait for each other, so a run
// takes one, and so does each of only two codes.
template <class Add>
void add_offsets(const u32* offsets, i64 count, u64 span, Add add) {
  constexpr i64 kRun = 16;
  vectorized<32>([=] {
    if (span <= 1) {
      const u32 ones = std::accumulate(offsets, offsets + count, 0U);
      add(0, count - ones);
      add(span, ones);
      return;
    }
    i64 i = 0;
    for (; i + kRun <= count; i += kRun) {
      if (std::memcmp(offsets + i, offsets + i + 1, (kRun - 1) * sizeof(u32)) == 0) {
        add(offsets[i], kRun);
      } else {
        unrolled<kRun>([&](i64 k) { add(offsets[i + k], 1); });
      }
    }
    for (; i < count; ++i) {
      add(offsets[i], 1);
    }
  });
}

// Makes the first of the parts' tables, which lie `stride` entries apart, not zero for the codes
// that occur. Entries of 32 bits are their counts.
template <class Entry>
void fill_table(const Machine& machine, const Elements& elements, const Ranges& parts, i64 stride,
                Entry* tables) {
  const i64 entries = static_cast<i64>(elements.span) + 1;
  if (sizeof(Entry) == 1 && entries <= 2) {
    std::fill_n(tables, entries, 1);  // Both ends of the range occur.
    return;
  }
  parts.each([&](i64 task, i64 begin, i64 end) {
    Entry* const own = &tables[task * stride];
    std::fill_n(own, entries, 0);
    for_batches(elements, begin, end, [&, own](i64 /*first*/, const u32* offsets, i64 count) {
      add_offsets(offsets, count, elements.span, [own](u32 offset, u32 times) {
        own[offset] = sizeof(Entry) == 1 ? 1 : own[offset] + times;
      });
    });
  });
  Ranges(machine, entries, 1).each([&, all = tables](i64 /*task*/, i64 begin, i64 end) {
    for (i64 task = 1; task < parts.tasks(); ++task) {
      std::transform(all + begin, all + end, all + task * stride + begin, all + begin,
                     [](Entry a, Entry b) -> Entry { return sizeof(Entry) == 1 ? a | b : a + b; });
    }
  });
}

template <class Entry>
u32 group_in_table(const Machine& machine, const Elements& elements, const Request& request) {
  const i64 entries = static_cast<i64>(elements.span) + 1;
  const i64 stride = entries + 64;  // Keeps the tasks' tables on different cache lines.
  const Ranges fillers(machine, elements.view.count, 1, 4 * i64{elements.view.count} / entries);
  // Allocating would be much of a small call.
  Entry small[kBatch];
  const i64 needed = fillers.tasks() * stride;
  const Buffer<Entry> buffer = machine.buffer<Entry>(needed > kBatch ? needed : 0);
  Entry* const table = needed > kBatch ? buffer.get() : small;
  fill_table(machine, elements, fillers, stride, table);
  const Ranges parts(machine, entries, 1);
  const std::vector<u32> before = parts.scan([&](i64 begin, i64 end) {
    return vectorized([&] { return end - begin - std::count(table + begin, table + end, 0); });
  });
  const GroupOutputs out = machine.context.allocate_outputs(before.back());
  parts.each([&](i64 task, i64 begin, i64 end) {
    u32 present[kBatch];
    for (u32 group = before[task]; begin < end; begin += kBatch) {
      u32 count = 0;
      for (i64 offset = begin; offset < min(begin + kBatch, end); ++offset) {
        present[count] = static_cast<u32>(offset);
        count += table[offset] != 0 ? 1 : 0;
      }
      write_values(elements, present, count, out.values, group);
      for (u32 k = 0; sizeof(Entry) != 1 && k < count; ++k) {
        if (out.counts != nullptr) {
          out.counts[group + k] = table[present[k]];
        }
        table[present[k]] = group + k;
      }
      group += count;
    }
  });
  Ranges(machine, request.inverse != nullptr ? elements.view.count : 0, 1)
      .each([&](i64 /*task*/, i64 begin, i64 end) {
        for_batches(elements, begin, end, [&](i64 first, const u32* offsets, i64 count) {
          std::transform(offsets, offsets + count, request.inverse + first,
                         [table](u32 offset) { return table[offset]; });
        });
      });
  return before.back();
}

template <class Offset>
void sort_offsets(const Machine& machine, const Elements& elements, const Ranges& parts,
                  Offset* sorted) {
  const i64 count = elements.view.count;
  if constexpr (kHasQuicksort<Offset>) {
    if (parts.tasks() == 1 && vector_bytes() >= 64) {
      read_offsets(elements, 0, count, sorted);
      quicksort(sorted, count, 0, elements.span);
      return;
    }
  }
  const Buffer<Offset> offsets = machine.buffer<Offset>(count);
  parts.each([&](i64 /*task*/, i64 begin, i64 end) {
    read_offsets(elements, begin, end - begin, &offsets[begin]);
  });
  sort_into(machine, offsets.get(), sorted, count, 0, bit_length(elements.span));
}

template <class Offset>
u32 group_sorted_codes(const Machine& machine, const Elements& elements) {
  const i64 count = elements.view.count;
  const Buffer<Offset> buffer = machine.buffer<Offset>(count);
  Offset* const sorted = buffer.get();
  const Ranges parts(machine, count, 1);
  sort_offsets(machine, elements, parts, sorted);
  // A group belongs to the task in which it ends.
  const std::vector<u32> before = parts.scan([&](i64 begin, i64 end) {
    return vectorized([&] {
      u32 ends = end == count ? 1 : 0;
      for (i64 i = begin; i < min(end, count - 1); ++i) {
        ends += sorted[i] != sorted[i + 1] ? 1 : 0;
      }
      return ends;
    });
  });
  const GroupOutputs out = machine.context.allocate_outputs(before.back());
  parts.each([&](i64 task, i64 begin, i64 end) {
    Offset distinct[kBatch];
    u32 last[kBatch];
    i64 start = std::lower_bound(sorted, sorted + begin, sorted[begin]) - sorted;
    for (u32 group = before[task]; begin < end; begin += kBatch) {
      u32 found = 0;
      const i64 stop = min(min(begin + kBatch, end), count - 1);
      if (out.counts == nullptr) {
        found = list_distinct(sorted + begin, stop - begin, distinct);
      }
#pragma GCC unroll 4
      for (i64 i = out.counts != nullptr ? begin : stop; i < stop; ++i) {
        distinct[found] = sorted[i];
        last[found] = static_cast<u32>(i);
        found += sorted[i] != sorted[i + 1] ? 1 : 0;
      }
      if (min(begin + kBatch, end) == count) {
        distinct[found] = sorted[count - 1];
        last[found++] = static_cast<u32>(count - 1);
      }
      write_values(elements, distinct, found, out.values, group);
      for (u32 k = 0; out.counts != nullptr && k < found; start = last[k++] + 1) {
        out.counts[group + k] = last[k] + 1 - start;
      }
      group += found;
    }
  });
  return before.back();
}

struct CodeRange {
  u64 low = kMaxKey;
  u64 high = 0;
  bool negative_zero = false;
};

template <class Raw, class Encode>
CodeRange range_of(const SliceView& view, i64 begin, i64 end, Encode encode) {
  Ordered<Raw> low = std::numeric_limits<Ordered<Raw>>::max();
  Ordered<Raw> high = std::numeric_limits<Ordered<Raw>>::min();
  Ordered<Raw> lowest_bits = 0;  // Those of -0.0 are the lowest that there are.
  const auto add = [&](i64 stride) {
    for (i64 i = begin; i < end; ++i) {
      const Raw raw = load<Raw>(view.data + i * stride);
      low = min(low, to_ordered<Raw>(encode(raw)));
      high = max(high, to_ordered<Raw>(encode(raw)));
      lowest_bits = min(lowest_bits, static_cast<Ordered<Raw>>(raw));
    }
  };
  if (view.slice_stride == sizeof(Raw)) {
    add(sizeof(Raw));
  } else {
    add(view.slice_stride);
  }
  return {from_ordered(low), from_ordered(high), from_ordered(lowest_bits) == 0};
}

bool first_zero_is_negative(const SliceView& view) {
  return with_width(view.codec.width, [&](auto zero) {
    using Raw = decltype(zero);
    for (u32 i = 0; i < view.count; ++i) {
      if (const Raw raw = load<Raw>(view.slice(i)); static_cast<Raw>(raw << 1) == 0) {
        return raw != 0;
      }
    }
    return false;
  });
}

}  // namespace

Elements survey_elements(const Machine& machine, const SliceView& view) {
  // Vectors read about eight bytes in the time of one unit of cost.
  const Ranges parts(machine, view.count, 1,
                     i64{view.count} * view.codec.width / 8 / tuning.task_work);
  std::vector<CodeRange> ranges(parts.tasks());
  // The range of a bool's bytes tells that of its codes, and is far quicker to find.
  const bool bools = view.codec.kind == Kind::kBool;
  const Codec codec = bools ? Codec{1, Kind::kUnsigned, 0} : view.codec;
  parts.each([&](i64 task, i64 begin, i64 end) {
    with_codec(codec, [&](auto zero, auto encode) {
      ranges[task] = vectorized([&] { return range_of<decltype(zero)>(view, begin, end, encode); });
    });
  });
  CodeRange all;
  for (const CodeRange& own : ranges) {
    all = {min(all.low, own.low), max(all.high, own.high), all.negative_zero || own.negative_zero};
  }
  if (bools) {
    all = {min<u64>(all.low, 1), min<u64>(all.high, 1)};
  }
  Elements elements{view, all.low, all.high - all.low};
  if (view.codec.kind == Kind::kFloat) {
    elements.view.codec = view.codec.with_zero(all.negative_zero && first_zero_is_negative(view));
  }
  return elements;
}

u32 unique_by_table(const Machine& machine, const Elements& elements, const Request& request) {
  machine.context.announce(Strategy::kBitmap);
  return request.counts || request.inverse != nullptr
             ? group_in_table<u32>(machine, elements, request)
             : group_in_table<u8>(machine, elements, request);
}

u32 unique_of_few(const Machine& machine, const Elements& elements, i64* inverse) {
  machine.context.announce(Strategy::kPacked);
  const u32 count = elements.view.count;
  u64 words[3][kFewElements];
  u8 alone[kFewElements];
  const Desk desk{words[0], words[1], words[2], alone};
  read_offsets(elements, 0, count, desk.codes);
  std::fill_n(alone, count, 0);
  const u32 groups = group_codes(machine.single_threaded(), count, desk, inverse);
  const GroupOutputs out = machine.context.allocate_outputs(groups);
  std::transform(desk.first(), desk.first() + groups, desk.records,
                 [&](u32 first) { return desk.codes[first]; });
  write_values(elements, desk.records, groups, out.values, 0);
  std::copy_n(desk.sizes(count), out.counts != nullptr ? groups : 0, out.counts);
  return groups;
}

u32 unique_by_codes(const Machine& machine, const Elements& elements) {
  machine.context.announce(Strategy::kPacked);
  return elements.span <= kMaxU32 ? group_sorted_codes<u32>(machine, elements)
                                  : group_sorted_codes<u64>(machine, elements);
}

}  // namespace flaggems_cpp::cpu
