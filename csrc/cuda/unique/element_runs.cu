// The runs of single elements, in two passes that need no scratch per element: one counts the runs
// that start in each warp's stretch, and the other writes them.
#include "cuda/outputs/emit.cuh"
#include "cuda/primitives/scan.cuh"
#include "cuda/unique/elements.h"

namespace flaggems_cpp::cuda {
namespace {

// Of the runs that start in some stretch.
struct RunStarts {
  u32 count;
  u32 last;  // Where the last does, or 0.

  FGC_DEVICE void add(const RunStarts& other) {
    count += other.count;
    last = max(last, other.last);
  }
  FGC_DEVICE RunStarts over_warp() const { return {warp_sum(count), ~warp_min(~last)}; }
};

template <class Raw>
struct Stretches {
  SliceView view;
  u32 parts;               // Blocks.
  Span<RunStarts> starts;  // For each of them, and then for each warp.

  FGC_DEVICE RunStarts& of_warp(u32 block, u32 own) const {
    return starts[parts + block * Grid::kWarps + own];
  }

  // Calls f(i or kNone, the element, the lanes at which a run starts, the first lane's i) with the
  // whole warp, for its stretch.
  template <class F>
  FGC_DEVICE void each(u32 block, F f) const {
    constexpr u32 kBatch = 8;
    const WarpItems items({block, parts}, view.count);
    const auto read = [&](u32 i) { return load<Raw>(view.data + i * view.slice_stride); };
    FGC_NO_UNROLL
    for (u32 base = items.begin; base < items.end; base += 32 * kBatch) {
      Word<Raw> raw[kBatch];
      Word<Raw> earlier[kBatch];
      FGC_UNROLL
      for (u32 k = 0, i = base + lane(); k < kBatch; ++k, i += 32) {
        raw[k] = read(min(i, items.end - 1));
        earlier[k] = read(clamp(i, 1U, items.end) - 1);
      }
      FGC_UNROLL
      for (u32 k = 0, i = base + lane(); k < kBatch; ++k, i += 32) {
        const bool opens = i < items.end && (i == 0 || differ(raw[k], earlier[k]));
        f(i < items.end ? i : kNone, static_cast<Raw>(raw[k]), warp_ballot(opens), i - lane());
      }
    }
  }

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

  struct Shared {
    RunStarts warp[Grid::kWarps];
  };

  u32 blocks(u32 /*full*/) const { return this->parts; }

  FGC_DEVICE void run(Grid grid, Shared& shared) const {
    RunStarts own{0, 0};
    this->each(grid.block, [&](u32 /*i*/, Raw /*element*/, u32 lanes, u32 first) {
      own = {own.count + __popc(lanes), lanes != 0 ? first + bit_length(lanes) - 1 : own.last};
    });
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
  using Answer = u32;

  Span<Raw> values{};
  Span<i64> counts{};       // If wanted,
  Span<i64> inverse{};      // and likewise.
  u32 fewest_runs = kNone;  // With fewer, it only answers.

  u32 blocks(u32 /*full*/) const { return values ? this->parts : 1; }

  FGC_DEVICE void run(Grid grid, Reply<Answer> reply) const {
    RunStarts before = lane() < warp() ? this->of_warp(grid.block, lane()) : RunStarts{};
    u32 total = 0;
    map_strided<8>(
        lane(), 32, this->parts, [&](u32 block) { return this->starts[block]; },
        [&](u32 block, const RunStarts& own) {
          total += own.count;
          before.add(block < grid.block ? own : RunStarts{});
        });
    total = warp_sum(total);
    reply.send(total);
    if (total >= fewest_runs) {
      write(grid.block, before.over_warp(), total);
    }
  }

  // The bounds matter only if another stream has changed the elements since they were counted.
  FGC_DEVICE void write(u32 block, RunStarts before, u32 total) const {
    const u32 count = this->view.count;
    this->each(block, [&](u32 i, Raw element, u32 lanes, u32 first) {
      const u32 below = lanes & ((1U << lane()) - 1);
      const bool opens = (lanes >> lane() & 1) != 0;
      const u32 own = min(before.count + __popc(below) + (opens ? 1 : 0), total) - 1;
      const u32 earlier_start = below != 0 ? first + bit_length(below) - 1 : before.last;
      if (opens) {
        store_output(&values[own], element);
      }
      if (counts && opens && own != 0) {
        store_output(&counts[own - 1], i - earlier_start);
      }
      if (counts && i == count - 1) {
        counts[own] = count - (opens ? i : earlier_start);
      }
      if (inverse && i != kNone) {
        store_output(&inverse[i], own);
      }
      before = {before.count + __popc(lanes),
                lanes != 0 ? first + bit_length(lanes) - 1 : before.last};
    });
  }
};

}  // namespace

u32 runs_of_elements(Context& context, const Device& device, const SliceView& view,
                     const Request& request) {
  Launcher run(device);
  const u32 parts = blocks_for(view.count, 8 * kThreads, 6 * device.multiprocessors);
  const u32 stretches = parts * (1 + Grid::kWarps);
  const Buffer<RunStarts> starts(context, stretches);
  return with_width(view.codec.width, [&]<class Raw>(Raw /*zero*/) {
    const Stretches<Raw> all{view, parts, {starts.get(), stretches}};
    const auto into_outputs = [&](u32 capacity, u32 fewest_runs) {
      const GroupOutputs out = context.allocate_outputs(capacity);
      return WriteRuns<Raw>{all,
                            {reinterpret_cast<Raw*>(out.values), capacity},
                            {out.counts, capacity},
                            {request.inverse, view.count},
                            fewest_runs};
    };
    run(CountRuns<Raw>{all});
    const WriteRuns<Raw> first = view.count <= tuning.small_slices
                                     ? into_outputs(view.count, fewest_groups_to_keep(view))
                                     : WriteRuns<Raw>{all};
    const u32 runs = run.ask(first);
    if (runs < first.fewest_runs) {
      run(into_outputs(runs, 0));
    }
    return runs;
  });
}

}  // namespace flaggems_cpp::cuda
