// Sorts the members of each group by a score, as records with 32 bits of the code above the tie.
#include <algorithm>

#include "cpu/radix_sort.h"
#include "cpu/short_sort.h"

namespace flaggems_cpp::cpu {
namespace {

// One thread sorts a group of up to this size, in its L2. All of them share a larger one.
constexpr u32 kLongGroup = 1 << 15;

// std::minmax would branch on every word.
std::pair<u64, u64> range_of(const u64* words, u32 count) {
  std::pair<u64, u64> range{kMaxKey, 0};
  for (u32 i = 0; i < count; ++i) {
    range = {min(range.first, words[i]), max(range.second, words[i])};
  }
  return range;
}

template <class Raw>
struct GroupSort : Ordering {
  static constexpr bool kWide = sizeof(Raw) == 8;

  const Machine& machine;
  u64* records;
  u64* spare;

  // Calls f(rank) for the ranks below `count`, in any order.
  template <class F>
  void each_rank(u32 count, F f) const {
    if (count > kLongGroup) {
      Ranges(machine, count, 4).each_item([&](i64 rank) { f(static_cast<u32>(rank)); });
      return;
    }
    for (u32 rank = 0; rank < count; ++rank) {
      f(rank);
    }
  }

  // Sorts at least the first `kept`.
  void sort(u64* words, u32 count, u32 kept) const {
    if (count <= short_sort_limit()) {
      const auto [low, high] = range_of(words, count);
      sort_short(ShortRun<u64>{words, words, count, count, low, high}, 0);
    } else if (kept < count / 32) {
      std::partial_sort(words, words + kept, words + count);
    } else {
      sort_in_place(machine, words, spare, count, 0);
    }
  }

  // By the leading 32 bits of the codes' range, and then where those are equal by the others.
  void sort_wide(Lane where, Entries own) const {
    const u32 count = own.size();
    const std::pair range = range_of(records, count);
    const u64 low = range.first;
    const int rest = max(bit_length(range.second - low) - 32, 0);
    each_rank(count, [&](u32 i) {
      records[i] = (records[i] - low) >> rest << 32 | tie(own.begin + i, members.at(own.begin + i));
    });
    sort(records, count, rest == 0 ? ranks_kept() : kNone);
    for (u32 begin = 0, end = 0; rest != 0 && begin < min(count, ranks_kept()); begin = end) {
      while (end < count && records[end] >> 32 == records[begin] >> 32) {
        ++end;
      }
      for (u32 i = begin; end - begin > 1 && i < end; ++i) {
        const u32 own_tie = static_cast<u32>(records[i]);
        const u32 member = wanted == Wanted::kOrder ? members.at(own_tie) : own_tie;
        records[i] = ((code<Raw>(where, member) - low) & low_mask(rest)) << 32 | own_tie;
      }
      sort(records + begin, end - begin, kNone);
    }
  }

  void run(Lane where, u32 group) const {
    const Entries own = members.of(group);
    each_rank(own.size(), [&, *this](u32 i) {
      const u32 position = own.begin + i;
      const u32 later = members.at(min<u32>(position + kPrefetchDistance, members.count - 1));
      __builtin_prefetch(scores.at<Raw>(where.batch, later, where.column));
      const u32 member = members.at(position);
      const u64 own_code = code<Raw>(where, member);
      records[i] = kWide ? own_code : own_code << 32 | tie(position, member);
    });
    kWide ? sort_wide(where, own) : sort(records, own.size(), ranks_kept());
    each_rank(min(own.size(), ranks_kept()), [&, *this](u32 rank) {
      put(where, group, own, rank, static_cast<u32>(records[rank]));
    });
  }
};

// A task takes the groups that start in a stretch of one lane's positions.
template <class Raw>
void sort_short_groups(const Machine& machine, const Ordering& job) {
  constexpr i64 kStretch = 4096;
  const Members& members = job.members;
  const i64 stretches = ceil_div<i64>(members.count, kStretch);
  const i64 workers = Ranges(machine, job.lanes() * members.count, 8).tasks();
  const i64 room = min(members.count, kLongGroup);
  const auto records = machine.buffer<u64>(2 * workers * room);
  const Machine alone = machine.single_threaded();
  const auto first_from = [&](i64 stretch) {
    if (stretch == 0 || stretch == stretches) {
      return stretch == 0 ? 0 : members.groups;
    }
    return members.group_at(stretch * kStretch - 1) + 1;
  };
  std::atomic<i64> next{0};
  machine.for_tasks(workers, [&](i64 worker) {
    u64* const own = &records[2 * worker * room];
    const GroupSort<Raw> sort{job, alone, own, own + room};
    for (i64 task = next++; task < job.lanes() * stretches; task = next++) {
      const Ordering::Lane where = job.lane(task / stretches);
      const u32 end = first_from(task % stretches + 1);
      for (u32 group = first_from(task % stretches); group < end; ++group) {
        if (const u32 size = members.of(group).size(); size != 0 && size <= kLongGroup) {
          sort.run(where, group);
        }
      }
    }
  });
}

template <class Raw>
void sort_long_groups(const Machine& machine, const Ordering& job) {
  for (u32 group = 0; job.members.count > kLongGroup && group < job.members.groups; ++group) {
    if (const u64 size = job.members.of(group).size(); size > kLongGroup) {
      const auto records = machine.buffer<u64>(2 * size);
      for (i64 lane = 0; lane < job.lanes(); ++lane) {
        GroupSort<Raw>{job, machine, records.get(), &records[size]}.run(job.lane(lane), group);
      }
    }
  }
}

}  // namespace

void order_groups(Context& context, const Device& device, const Ordering& job) {
  const Machine machine{context, device};
  const Members& members = job.members;
  const auto last = machine.buffer<u32>(job.wanted == Ordering::Wanted::kMedian ? job.cells() : 0);
  Ordering own = job;
  own.last = last.get();
  if (own.wanted == Ordering::Wanted::kOrder) {
    const u32 end = members.of(members.groups - 1).end;
    std::copy_n(members.order, members.of(0).begin, own.chosen);
    std::copy(members.order + end, members.order + members.count, own.chosen + end);
  }
  with_width(own.scores.codec.width, [&]<class Raw>(Raw /*zero*/) {
    sort_short_groups<Raw>(machine, own);
    sort_long_groups<Raw>(machine, own);
    Ranges(machine, own.cells(), 8).each_item([&](i64 cell) { own.finish<Raw>(cell); });
  });
}

}  // namespace flaggems_cpp::cpu
