// A pass over floats that spares their sort all knowledge of where each came from, and its survey.
#include "cuda/keys/survey.cuh"
#include "cuda/runtime/launcher.cuh"
#include "cuda/strategies/oddities.cuh"

namespace flaggems_cpp::cuda {
namespace {

template <class Raw>
struct Inspect {
  static constexpr Traits kTraits{"inspect", kThreads, 6};

  struct Shared {
    ColumnRange warp[Grid::kWarps];
  };

  SliceView view;
  Oddities* oddities;
  SharedRanges* ranges;

  u32 blocks(u32 full) const { return blocks_for(view.count, 8 * kThreads, full); }

  FGC_DEVICE void run(Grid grid, Shared& shared) const {
    const Word<Raw> reference = view.code<Raw>(view.data, 0);
    Word<Raw> low = reference;
    Word<Raw> high = reference;
    Word<Raw> varying = 0;
    Oddities own{};
    for_each_code<Raw>(grid, view, [&](u32 i, Word<Raw> code) {
      low = min(low, code);
      high = max(high, code);
      varying |= code ^ reference;
      own.note<Raw>(view, i, code);
    });
    oddities->merge(own);
    const ColumnRange range{warp_min(low), warp_max(high), warp_or(varying)};
    if (lane() == 0) {
      shared.warp[warp()] = range;
    }
    sync_block();
    if (threadIdx.x == 0) {
      ColumnRange all = range;
      for (const ColumnRange& part : shared.warp) {
        all.merge(part);
      }
      ranges->merge(0, all);
    }
  }
};

template <class Raw>
struct Tell {
  static constexpr Traits kTraits{"tell", kThreads, 1, Scope::kOneBlock};

  struct Answer {
    Nans nans;
    u64 zero;
  };

  SliceView view;
  const Oddities* oddities;

  FGC_DEVICE void run(Grid /*grid*/, Reply<Answer> reply) const {
    reply.send({oddities->nans(), static_cast<u64>(oddities->codec_for<Raw>(view).zero)});
  }
};

}  // namespace

Inspection inspect_floats(Context& context, const Device& device, const SliceView& view) {
  Inspection found{view.codec, {}, {context, 2}};
  // These lie behind the ranges, to be cleared with them.
  static_assert(sizeof(Oddities) <= sizeof(SharedRanges));
  auto* const oddities = reinterpret_cast<Oddities*>(&found.survey[1]);
  Launcher run(device, {reinterpret_cast<u32*>(found.survey.get()),
                        (sizeof(SharedRanges) + sizeof(Oddities)) / sizeof(u32)});
  with_width(view.codec.width, [&](auto raw) {
    run(Inspect<decltype(raw)>{view, oddities, found.survey.get()});
    const auto [nans, zero] = run.ask(Tell<decltype(raw)>{view, oddities});
    found.codec.zero = static_cast<Zero>(zero);
    found.nans = nans;
  });
  return found;
}

}  // namespace flaggems_cpp::cuda
