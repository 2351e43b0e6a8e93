// The runs of single elements, in two passes: one marks and counts the runs that start in each
// warp's stretch, and the other writes them, reading only their first elements.
#include "cuda/outputs/emit.cuh"
#include "cuda/primitives/scan.cuh"
#include "cuda/unique/elements.h"

namespace flaggems_cpp::cuda {
namespace {

// Of the runs that start in some stretch.
struct RunStarts {
  u32 count;
  u32 last;  // Where the last does, or 0. With kNone, the elements are out of order.

  FGC_DEVICE void add(const RunStarts& other) {
    count += other.count;
    last = max(last, other.last);
  }
  // Adds those among the 32 elements from `first` on.
  FGC_DEVICE void add(u32 marks, u32 first) {
    add({static_cast<u32>(__popc(marks)), marks != 0 ? first + bit_length(marks) - 1 : 0});
  }
  FGC_DEVICE RunStarts over_warp() const { return {warp_sum(count), ~warp_min(~last)}; }
};

template <class Raw>
struct Stretches {
  // A warp has this many times 32 elements in flight.
  static constexpr u32 kBatch = sizeof(Raw) == 8 ? 4 : 8;

  SliceView view;
  u32 parts;               // Blocks.
  Span<RunStarts> starts;  // For each of them, and then for each warp.
  Span<u32> marks;         // A bit for each element that starts a run.

  FGC_DEVICE RunStarts& of_warp(u32 block, u32 own) const {
    return starts[parts + block * Grid::kWarps + own];
  }
  FGC_DEVICE Word<Raw> read(u32 i) const { return load<Raw>(view.data + i * view.slice_stride); }

  FGC_DEVICE bool differ(Word<Raw> a, Word<Raw> b) const {
    if (view.codec.kind == Kind::kFloat) {
      return (a != b && static_cast<Raw>((a | b) << 1) != 0) ||
             view.codec.holds_nan(static_cast<Raw>(a));
    }
    return view.codec.kind == Kind::kBool ? (a == 0) != (b == 0) : a != b;
  }
};

template <class Raw>
struct CountRuns : Stretches<Raw> {
  static constexpr Traits kTraits{kThreads, 6};
  using Stretches<Raw>::kBatch;

  struct Shared {
    RunStarts warp[Grid::kWarps];
  };

  bool checks_order;

  u32 blocks(u32 /*full*/) const { return this->parts; }

  FGC_DEVICE void run(Grid grid, Shared& shared) const {
    const WarpItems items(grid, this->view.count);
    RunStarts own{0, 0};
    FGC_NO_UNROLL
    for (u32 base = items.begin; base < items.end; base += 32 * kBatch) {
      Word<Raw> raw[kBatch];
      Word<Raw> earlier[kBatch];
      FGC_UNROLL
      for (u32 k = 0, i = base + lane(); k < kBatch; ++k, i += 32) {
        raw[k] = this->read(min(i, items.end - 1));
        earlier[k] = this->read(clamp(i, 1U, items.end) - 1);
      }
      if (checks_order) {
        const Codec& codec = this->view.codec;
        FGC_UNROLL
        for (u32 k = 0; k < kBatch; ++k) {
          const Word<Raw> code = codec.template encode<Raw>(raw[k]);
          own.last = code < codec.template encode<Raw>(earlier[k]) || codec.is_nan(code) ? kNone
                                                                                         : own.last;
        }
      }
      u32 word = 0;  // Lane k keeps the k-th.
      FGC_UNROLL
      for (u32 k = 0, i = base + lane(); k < kBatch; ++k, i += 32) {
        const u32 lanes =
            warp_ballot(i < items.end && (i == 0 || this->differ(raw[k], earlier[k])));
        word = lane() == k ? lanes : word;
      }
      if (const u32 first = base + 32 * lane(); lane() < kBatch && first < items.end) {
        this->marks[first / 32] = word;
        own.add(word, first);
      }
    }
    own = own.over_warp();
    if (lane() == 0) {
      shared.warp[warp()] = this->of_warp(grid.block, warp()) = own;
    }
    __syncthreads();
    own = (lane() < Grid::kWarps ? shared.warp[lane()] : RunStarts{}).over_warp();
    if (threadIdx.x == 0) {
      this->starts[grid.block] = own;
    }
  }
};

// A run's first element writes its value, and the size of the run before.
template <class Raw>
struct WriteRuns : Stretches<Raw> {
  static constexpr Traits kTraits{kThreads, 6};
  using Stretches<Raw>::kBatch;
  using Answer = u32;

  Span<Raw> values{};
  Span<i64> counts{};       // If wanted,
  Span<i64> inverse{};      // and likewise.
  u32 fewest_runs = kNone;  // With fewer, it only answers.

  u32 blocks(u32 /*full*/) const { return values ? this->parts : 1; }

  FGC_DEVICE void run(Grid grid, Reply<Answer> reply) const {
    RunStarts before = lane() < warp() ? this->of_warp(grid.block, lane()) : RunStarts{};
    RunStarts all{};
    map_strided<8>(
        lane(), 32, this->parts, [&](u32 block) { return this->starts[block]; },
        [&](u32 block, const RunStarts& own) {
          all.add(own);
          before.add(block < grid.block ? own : RunStarts{});
        });
    all = all.over_warp();
    const u32 total = all.last != kNone ? all.count : 0;
    reply.send(total);
    if (total >= max(fewest_runs, 1U)) {
      write(grid, before.over_warp());
    }
  }

  FGC_DEVICE void write(Grid grid, RunStarts before) const {
    const WarpItems items(grid, this->view.count);
    FGC_NO_UNROLL
    for (u32 base = items.begin; base < items.end; base += 32 * kBatch) {
      const u32 first = base + 32 * lane();
      const u32 word = lane() < kBatch && first < items.end ? this->marks[first / 32] : 0;
      if (inverse || warp_any(word != 0)) {
        write_batch(base, items.end, word, before);
      }
    }
    if (counts && lane() == 0 && items.begin < items.end && items.end == this->view.count) {
      counts[before.count - 1] = items.end - before.last;
    }
  }

  // Lane k has the k-th word of marks.
  FGC_DEVICE void write_batch(u32 base, u32 end, u32 word, RunStarts& before) const {
    const auto lanes_of = [&](u32 k) { return __shfl_sync(kAllLanes, word, static_cast<int>(k)); };
    Word<Raw> raw[kBatch];
    FGC_UNROLL
    for (u32 k = 0, i = base + lane(); k < kBatch; ++k, i += 32) {
      raw[k] = (lanes_of(k) >> lane() & 1) != 0 ? this->read(i) : 0;
    }
    FGC_UNROLL
    for (u32 k = 0, i = base + lane(); k < kBatch; ++k, i += 32) {
      const u32 lanes = lanes_of(k);
      const bool opens = (lanes >> lane() & 1) != 0;
      RunStarts earlier = before;
      earlier.add(lanes & ((1U << lane()) - 1), i - lane());
      if (opens) {
        store_output(&values[earlier.count], static_cast<Raw>(raw[k]));
      }
      if (counts && opens && i != 0) {
        store_output(&counts[earlier.count - 1], i - earlier.last);
      }
      if (inverse && i < end) {
        store_output(&inverse[i], earlier.count - (opens ? 0 : 1));
      }
      before.add(lanes, i - lane());
    }
  }
};

u32 find_runs(Context& context, const Device& device, const SliceView& view, const Request& request,
              bool checks_order) {
  Launcher run(device);
  const u32 parts = blocks_for(view.count, 8 * kThreads, 6 * device.multiprocessors);
  const u32 stretches = parts * (1 + Grid::kWarps);
  const Buffer<RunStarts> starts(context, stretches);
  const u32 words = ceil_div(view.count, 32U);
  const Buffer<u32> marks(context, words);
  return with_width(view.codec.width, [&]<class Raw>(Raw /*zero*/) {
    const Stretches<Raw> all{view, parts, {starts.get(), stretches}, {marks.get(), words}};
    const auto into_outputs = [&](u32 capacity, u32 fewest_runs) {
      const GroupOutputs out = context.allocate_outputs(capacity);
      return WriteRuns<Raw>{all,
                            {reinterpret_cast<Raw*>(out.values), capacity},
                            {out.counts, capacity},
                            {request.inverse, view.count},
                            fewest_runs};
    };
    run(CountRuns<Raw>{all, checks_order});
    const WriteRuns<Raw> first = view.count <= tuning.small_slices
                                     ? into_outputs(view.count, fewest_groups_to_keep(view))
                                     : WriteRuns<Raw>{all};
    const u32 runs = run.ask(first);
    if (runs != 0 && runs < first.fewest_runs) {
      run(into_outputs(runs, 0));
    }
    return runs;
  });
}

}  // namespace

u32 runs_of_elements(Context& context, const Device& device, const SliceView& view,
                     const Request& request) {
  return find_runs(context, device, view, request, false);
}

u32 runs_of_sorted(Context& context, const Device& device, const SliceView& view,
                   const Request& request) {
  return find_runs(context, device, view, request, true);
}

}  // namespace flaggems_cpp::cuda
