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

  // Gives positions [begin, end) their keys against a pivot. Returns whether any slice differs.
  template <class Raw>
  bool compare(i64 begin, i64 end, const char* pivot, i64 depth) const {
    const SliceOps ops = ops_;
    const CascadeKey keys = keys_;
    const SliceView& view = ops.view();
    const Codec codec{sizeof(Raw), view.codec.kind, view.codec.largest};
    bool differs = false;
    for (i64 at = begin, fetched = begin + 1; at < end; ++at) {
      for (; fetched < min(at + kPrefetchDistance / 2, end); ++fetched) {
        ops.prefetch(data_at(fetched), depth);
      }
      const char* slice = data_at(at);
      const i64 chunk = slice == pivot ? kSame
                        : view.dense() ? ops.first_difference_dense(slice, ops, pivot, depth)
                                       : ops_.first_difference(slice, ops_, pivot, depth);
      u64 key = keys.of_pivot();
      if (chunk != kSame) {
        const Chunk next = chunk + 1 < view.chunks() ? ops.chunk(slice, chunk + 1) : Chunk{0, 0};
        key = keys.of<Raw>(codec, ops.chunk(slice, chunk), next, ops.chunk(pivot, chunk), chunk);
        differs = true;
      }
      records_[at] = key << index_bits_ | slice_at(at);
    }
    return differs;
  }

  // Compares a tie with a pivot, and sorts it by the outcome. Returns false if all are
  // equal.
  bool split(const Machine& machine, const Tie& tie) const {
    const u32 count = tie.end - tie.begin;
    // Most ties are a slice and its copy.
    if (count == 2 && ops_.first_difference(data_at(tie.begin), ops_, data_at(tie.begin + 1),
                                            tie.depth) == kSame) {
      return false;
    }
    const char* pivot = draw_pivot(tie);
    std::atomic<bool> any{false};
    const auto compare_part = [&](i64 /*task*/, i64 begin, i64 end) {
      const bool differs = with_width(ops_.view().codec.width, [&]<class Raw>(Raw /*zero*/) {
        return vectorized<32>(
            [&] { return compare<Raw>(tie.begin + begin, tie.begin + end, pivot, tie.depth); });
      });
      if (differs) {
        any.store(true, std::memory_order_relaxed);
      }
    };
    if (machine.device.threads == 1) {
      compare_part(0, 0, count);
    } else {
      Ranges(machine, count, slice_cost(ops_.view())).each(compare_part);
    }
    if (any) {
      sort_in_place(machine, records_ + tie.begin, spare_ + tie.begin, count, index_bits_);
    }
    return any;
  }

  // Marks the runs of equal keys in a sorted range, and calls open(Tie) for those still unsettled.
  template <class Open>
  void for_each_tie(const Tie& range, bool by_pivot, Open open) const {
    constexpr u32 kBatch = 512;
    constexpr u32 kFetchedTies = 4;
    for (u32 next = range.begin; next < range.end;) {
      // Where ties begin and end, in turn. The last may go on past the batch.
      u32 edges[kBatch + 2];
      u32 found = 0;
      u32 last = min(next + kBatch, range.end);
      starts_[next] = 1;
      for (u32 at = next + 1; at < last; ++at) {
        const u32 same = same_key(at - 1, at) ? 1 : 0;
        starts_[at] = same ^ 1;
        edges[found] = at - same;
        found += same ^ found % 2;
      }
      for (; last < range.end && same_key(last - 1, last); ++last) {
        starts_[last] = 0;
        edges[found] = last - 1;
        found |= 1;
      }
      edges[found] = last;
      next = last;
      for (u32 k = 0; k < found; k += 2) {
        if (k + 2 * kFetchedTies < found) {
          const u32 later = edges[k + 2 * kFetchedTies];
          const u64 key = records_[later] >> index_bits_;
          const i64 depth = by_pivot ? keys_.chunk_of(key) : range.depth;
          ops_.prefetch(data_at(later), depth);
          ops_.prefetch(data_at(later + 1), depth);
        }
        open_tie({edges[k], edges[k + 1], range.depth}, by_pivot, open);
      }
    }
  }

  template <class Open>
  void open_tie(const Tie& tie, bool by_pivot, Open open) const {
    const u64 key = records_[tie.begin] >> index_bits_;
    if (!by_pivot) {
      if (copies_.get() == nullptr ||
          std::memchr(&copies_[tie.begin + 1], 0, tie.end - tie.begin - 1) != nullptr) {
        open(tie);
      }
    } else if (key != keys_.of_pivot()) {
      open(Tie{tie.begin, tie.end, keys_.chunk_of(key)});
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
