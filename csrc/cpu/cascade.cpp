// The composite-key cascade: sorts incomplete keys, then tells apart the slices that tie.
#include <algorithm>
#include <cstring>
#include <mutex>

#include "core/cascade_key.h"
#include "cpu/radix_sort.h"
#include "cpu/runs.h"
#include "cpu/slice_ops.h"

namespace flaggems_cpp::cpu {
namespace {

// Positions whose slices agree on their first `depth` chunks.
struct Tie {
  u32 begin;
  u32 end;
  i64 depth;
};

class Cascade {
 public:
  Cascade(const Machine& machine, const SliceView& view, u64* records, u64* spare, u8* starts)
      : machine_(machine),
        ops_(view),
        index_bits_(bit_length(view.count)),
        keys_(view, 64 - index_bits_),
        records_(records),
        spare_(spare),
        starts_(starts) {}

  // Takes records sorted by their first keys. Leaves them in final order, with the groups marked.
  void run(i64 depth) {
    if (ops_.crosses_rows()) {
      find_copies();
    }
    std::vector<Tie> large;
    settle({0, ops_.view().count, depth}, false, large);
    while (!large.empty()) {
      const Tie tie = large.back();
      large.pop_back();
      if (split(machine_, tie)) {
        settle(tie, true, large);
      }
    }
  }

  u32 slice_at(i64 position) const {
    return static_cast<u32>(records_[position] & low_mask(index_bits_));
  }

 private:
  const char* data_at(i64 position) const { return ops_.view().slice(slice_at(position)); }

  bool same_key(i64 a, i64 b) const { return (records_[a] ^ records_[b]) >> index_bits_ == 0; }

  // Notes the tied slices that have the same bits as the one before. It takes a batch of them
  // through each row while that is in cache, and drops those that differ.
  void find_copies() {
    constexpr u32 kBatch = 1024;
    struct Pair {
      i64 own;  // Offsets within a row.
      i64 other;
      i64 position;
    };
    const SliceView& view = ops_.view();
    copies_ = machine_.buffer<u8>(view.count);
    std::memset(copies_.get(), 0, view.count);
    Ranges(machine_, view.count, view.length).each([&](i64 /*task*/, i64 begin, i64 end) {
      for (i64 at = max<i64>(begin, 1); at < end;) {
        Pair pairs[kBatch];
        u32 count = 0;
        for (; at < end && count < kBatch; ++at) {
          if (same_key(at - 1, at)) {
            pairs[count++] = {data_at(at) - view.data, data_at(at - 1) - view.data, at};
          }
        }
        with_width(view.codec.width, [&](auto zero) {
          using Raw = decltype(zero);
          for (i64 element = 0; element < view.length && count > 0; ++element) {
            const char* row = view.data + element * view.element_stride;
            const auto differs = [row](const Pair& pair) {
              return load<Raw>(row + pair.own) != load<Raw>(row + pair.other);
            };
            count = std::remove_if(pairs, pairs + count, differs) - pairs;
          }
        });
        for (u32 k = 0; k < count; ++k) {
          copies_[pairs[k].position] = 1;
        }
      }
    });
  }

  // A random member. Of several long ones, one that agrees longest with another: that is likely to
  // follow the commonest pattern, such as a sparse row's zeros, and to tell the most slices apart.
  const char* draw_pivot(const Tie& tie) const {
    constexpr u32 kMembersPerDraw = 12;
    constexpr u32 kMostDraws = 64;
    const u32 count = tie.end - tie.begin;
    const auto draw = [&](u32 k) {
      return data_at(tie.begin + scale_to(scramble(tie.begin + scramble(count + k)), count));
    };
    const char* pair[2] = {draw(0), draw(0)};
    const u32 draws = ops_.view().dense() && ops_.is_long(tie.depth)
                          ? min(count / kMembersPerDraw, kMostDraws)
                          : 0;
    i64 longest = tie.depth - 1;
    for (u32 k = 1; k < draws; ++k) {
      const char* const drawn = draw(k);
      for (const char* const known : {pair[0], pair[1]}) {
        const i64 chunk =
            drawn == known ? tie.depth : ops_.first_difference(drawn, ops_, known, tie.depth);
        if (chunk == kSame) {
          return drawn;
        }
        if (chunk > longest) {
          longest = chunk;
          pair[0] = known;
          pair[1] = drawn;
        }
      }
    }
    return pair[1];
  }

  // Compares a tie with a pivot, and sorts it by the outcome. Returns false if all are
  // equal.
  bool split(const Machine& machine, const Tie& tie) const {
    const u32 count = tie.end - tie.begin;
    const char* pivot = draw_pivot(tie);
    std::atomic<bool> any{false};
    const auto compare = [&](i64 /*task*/, i64 begin, i64 end) {
      bool differs = false;
      for (i64 at = tie.begin + begin; at < tie.begin + end; ++at) {
        if (at + kPrefetchDistance < tie.begin + end) {
          ops_.prefetch(data_at(at + kPrefetchDistance), tie.depth);
        }
        const char* slice = data_at(at);
        const i64 chunk =
            slice == pivot ? kSame : ops_.first_difference(slice, ops_, pivot, tie.depth);
        const u64 key =
            chunk == kSame ? keys_.of_pivot() : keys_.of(ops_.view(), slice, pivot, chunk);
        records_[at] = key << index_bits_ | slice_at(at);
        differs = differs || chunk != kSame;
      }
      if (differs) {
        any.store(true, std::memory_order_relaxed);
      }
    };
    if (machine.device.threads == 1) {
      compare(0, 0, count);
    } else {
      Ranges(machine, count, slice_cost(ops_.view())).each(compare);
    }
    if (any) {
      sort_in_place(machine, records_ + tie.begin, spare_ + tie.begin, count, index_bits_);
    }
    return any;
  }

  // Marks the runs of equal keys in a sorted range, and calls open(Tie) for those still unsettled.
  template <class Open>
  void for_each_tie(const Tie& range, bool by_pivot, Open open) const {
    for (u32 begin = range.begin, end = begin, fetched = begin + 1; begin < range.end;
         begin = end) {
      starts_[end++] = 1;
      while (end < range.end && same_key(begin, end)) {
        starts_[end++] = 0;
      }
      if (end - begin == 1) {
        continue;
      }
      const u32 horizon = static_cast<u32>(min<i64>(end + 4 * kPrefetchDistance, range.end));
      for (fetched = max(fetched, end + 1); fetched < horizon; ++fetched) {
        if (same_key(fetched - 1, fetched)) {
          __builtin_prefetch(data_at(fetched - 1));
          __builtin_prefetch(data_at(fetched));
        }
      }
      const u64 key = records_[begin] >> index_bits_;
      if (!by_pivot) {
        if (copies_.get() == nullptr ||
            std::memchr(&copies_[begin + 1], 0, end - begin - 1) != nullptr) {
          open(Tie{begin, end, range.depth});
        }
      } else if (key != keys_.of_pivot()) {
        open(Tie{begin, end, keys_.chunk_of(key)});
      }
    }
  }

  // Settles the ties in a sorted range, a thread each, except those too large for one.
  void settle(const Tie& range, bool by_pivot, std::vector<Tie>& large) const {
    constexpr i64 kTasksPerThread = 8;
    const i64 count = range.end - range.begin;
    const i64 threads = Ranges(machine_, count, slice_cost(ops_.view())).tasks();
    const i64 tasks = threads == 1 ? 1 : threads * kTasksPerThread;
    std::vector<u32> cuts{range.begin};
    for (i64 task = 1; task <= tasks; ++task) {
      u32 cut = max(cuts.back(), static_cast<u32>(range.begin + count * task / tasks));
      while (cut > range.begin && cut < range.end && same_key(cut - 1, cut)) {
        ++cut;
      }
      cuts.push_back(cut);
    }

    const Machine alone = machine_.single_threaded();
    std::mutex mutex;
    machine_.for_tasks(tasks, [&](i64 task) {
      std::vector<Tie> pending;
      const auto finish = [&](const Tie& tie) {
        if (split(alone, tie)) {
          for_each_tie(tie, true, [&](const Tie& part) { pending.push_back(part); });
        }
      };
      for_each_tie({cuts[task], cuts[task + 1], range.depth}, by_pivot, [&](const Tie& tie) {
        if (threads > 1 && (tie.end - tie.begin) * 2 * threads > count) {
          const std::scoped_lock lock(mutex);
          large.push_back(tie);
          return;
        }
        for (finish(tie); !pending.empty();) {
          const Tie part = pending.back();
          pending.pop_back();
          finish(part);
        }
      });
    });
  }

  const Machine& machine_;
  SliceOps ops_;
  int index_bits_;
  CascadeKey keys_;
  u64* records_;
  u64* spare_;
  u8* starts_;
  Buffer<u8> copies_;  // By position after the first sort, if they were looked for.
};

}  // namespace

Groups group_by_cascade(const Machine& machine, const SliceView& view, const Plan& plan,
                        i64* label) {
  Buffer<u64> spare = machine.buffer<u64>(view.count);
  const Buffer<u64> records = sort_keys(machine, view, plan, spare.get());
  const Buffer<u8> starts = machine.buffer<u8>(view.count);
  Cascade cascade(machine, view, records.get(), spare.get(), starts.get());
  cascade.run(plan.exact * view.codec.width / kChunkBytes);
  spare = {};
  return group_marked(machine, starts.get(), view.count, label,
                      [&](i64 position) { return cascade.slice_at(position); });
}

}  // namespace flaggems_cpp::cpu
