// A pass over floats that spares their sort all knowledge of where each came from, and its survey.
#include "cuda/keys/survey.cuh"
#include "cuda/runtime/launcher.cuh"
#include "cuda/slices/elements.cuh"
#include "cuda/strategies/elements.h"

namespace flaggems_cpp::cuda {
namespace {

// Starts from zeros.
struct Nans {
  u64 ones;   // The bits that are set in some NaN,
  u64 zeros;  // and those that are clear in some.
  u32 count;

  FGC_DEVICE void add(u64 raw) { *this = {ones | raw, zeros | ~raw, count + 1}; }
  FGC_DEVICE bool alike() const { return (ones & zeros) == 0; }

  // Whole warps call this with what each lane has seen.
  FGC_DEVICE void merge(const Nans& own) {
    const Nans all{warp_or(own.ones), warp_or(own.zeros), warp_sum(own.count)};
    if (lane() == 0 && all.count != 0) {
      atomicOr(&ones, all.ones);
      atomicOr(&zeros, all.zeros);
      atomicAdd(&count, all.count);
    }
  }
};

// These lie behind the ranges, to be cleared with them.
struct Findings {
  Nans nans;
  Oddities oddities;

  static Findings* of(const Inspection& found) {
    return reinterpret_cast<Findings*>(&found.survey[1]);
  }
};

template <class Raw>
struct Inspect {
  static constexpr Traits kTraits{"inspect", kThreads, 6};

  struct Shared {
    ColumnRange warp[Grid::kWarps];
  };

  SliceView view;
  Findings* findings;
  SharedRanges* ranges;

  u32 blocks(u32 full) const { return blocks_for(view.count, 8 * kThreads, full); }

  FGC_DEVICE void run(Grid grid, Shared& shared) const {
    const Word<Raw> reference = view.code<Raw>(view.data, 0);
    const Word<Raw> zero = view.codec.encode<Raw>(0);
    Word<Raw> low = reference;
    Word<Raw> high = reference;
    Word<Raw> varying = 0;
    u32 first_zero = kNone;
    Nans nans{};
    for_each_code<Raw>(grid, view, [&](u32 i, Word<Raw> code) {
      low = min(low, code);
      high = max(high, code);
      varying |= code ^ reference;
      first_zero = code == zero ? min(first_zero, i) : first_zero;
      if (code == static_cast<Raw>(kMaxKey)) {
        nans.add(load<Raw>(view.data + i * view.slice_stride));
      }
    });
    findings->nans.merge(nans);
    findings->oddities.merge(false, first_zero);
    const ColumnRange range{warp_min(low), warp_max(high), warp_or(varying)};
    if (lane() == 0) {
      shared.warp[warp()] = range;
    }
    sync_block();
    if (threadIdx.x == 0) {
      ColumnRange all = range;
      for (const ColumnRange& own : shared.warp) {
        all.merge(own);
      }
      ranges->merge(0, all);
    }
  }
};

template <class Raw>
struct Tell {
  static constexpr Traits kTraits{"tell", kThreads, 1, Scope::kOneBlock};

  struct Answer {
    u32 zero;
    u32 nans;
  };

  SliceView view;
  const Findings* findings;

  FGC_DEVICE void run(Grid /*grid*/, Reply<Answer> reply) const {
    const Zero zero =
        findings->nans.alike() ? findings->oddities.codec_for<Raw>(view).zero : Zero::kUnknown;
    reply.send({static_cast<u32>(zero), findings->nans.count});
  }
};

template <class Raw>
struct WriteNans {
  static constexpr Traits kTraits{"nans"};

  const Findings* findings;
  Span<Raw> values;
  Span<i64> counts;
  u32 groups;

  u32 blocks(u32 full) const { return blocks_for(groups, 4 * kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    const Raw nan = static_cast<Raw>(findings->nans.ones);
    grid_for(grid, groups, [&](u32 group) {
      values[group] = nan;
      if (counts && groups > 1) {
        counts[group] = 1;
      }
    });
  }
};

}  // namespace

Inspection inspect_floats(Context& context, const Device& device, const SliceView& view) {
  static_assert(sizeof(Findings) <= sizeof(SharedRanges));
  Inspection found{view.codec, 0, {context, 2}};
  Launcher run(device, {reinterpret_cast<u32*>(found.survey.get()),
                        (sizeof(SharedRanges) + sizeof(Findings)) / sizeof(u32)});
  with_width(view.codec.width, [&](auto raw) {
    run(Inspect<decltype(raw)>{view, Findings::of(found), found.survey.get()});
    const auto [zero, nans] = run.ask(Tell<decltype(raw)>{view, Findings::of(found)});
    found.codec.zero = static_cast<Zero>(zero);
    found.nans = nans;
  });
  return found;
}

void write_nans(const Device& device, const Inspection& found, const GroupOutputs& out, u32 first,
                u32 groups) {
  with_width(found.codec.width, [&]<class Raw>(Raw /*zero*/) {
    Launcher run(device);
    run(WriteNans<Raw>{Findings::of(found),
                       {reinterpret_cast<Raw*>(out.values) + first, groups},
                       {out.counts != nullptr ? out.counts + first : nullptr, groups},
                       groups});
  });
}

}  // namespace flaggems_cpp::cuda
