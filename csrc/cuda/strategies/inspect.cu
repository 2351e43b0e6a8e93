// A pass over floats that spares their sort all knowledge of where each came from, and its survey.
#include "cuda/keys/survey.cuh"
#include "cuda/runtime/launcher.cuh"
#include "cuda/slices/elements.cuh"
#include "cuda/strategies/elements.h"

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
    const Word<Raw> zero = view.codec.encode<Raw>(0);
    Word<Raw> low = reference;
    Word<Raw> high = reference;
    Word<Raw> varying = 0;
    u32 first_zero = kNone;
    for_each_code<Raw>(grid, view, [&](u32 i, Word<Raw> code) {
      low = min(low, code);
      high = max(high, code);
      varying |= code ^ reference;
      first_zero = code == zero ? min(first_zero, i) : first_zero;
    });
    oddities->merge(view.codec.is_nan(high), first_zero);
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
struct TellZero {
  static constexpr Traits kTraits{"zero", kThreads, 1, Scope::kOneBlock};
  using Answer = u32;

  SliceView view;
  const Oddities* oddities;

  FGC_DEVICE void run(Grid /*grid*/, Reply<Answer> reply) const {
    const Zero zero = oddities->refused != 0 ? Zero::kUnknown : oddities->codec_for<Raw>(view).zero;
    reply.send(static_cast<u32>(zero));
  }
};

}  // namespace

Codec inspect_floats(Context& context, const Device& device, const SliceView& view,
                     Buffer<SharedRanges>& findings) {
  // The oddities lie behind the ranges, to be cleared with them.
  findings = Buffer<SharedRanges>(context, 2);
  Oddities* const oddities = reinterpret_cast<Oddities*>(&findings[1]);
  Launcher run(device, {reinterpret_cast<u32*>(findings.get()),
                        (sizeof(SharedRanges) + sizeof(Oddities)) / sizeof(u32)});
  Codec codec = view.codec;
  with_width(codec.width, [&](auto raw) {
    run(Inspect<decltype(raw)>{view, oddities, findings.get()});
    codec.zero = static_cast<Zero>(run.ask(TellZero<decltype(raw)>{view, oddities}));
  });
  return codec;
}

}  // namespace flaggems_cpp::cuda
