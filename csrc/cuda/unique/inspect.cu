// A pass over floats that spares their sort all knowledge of where each came from, and its survey.
#include "cuda/keys/survey.cuh"
#include "cuda/runtime/launcher.cuh"
#include "cuda/unique/special_floats.cuh"

namespace flaggems_cpp::cuda {
namespace {

template <class Raw>
struct Inspect {
  static constexpr Traits kTraits{kThreads, 6};

  struct Shared {
    ColumnRange warp[Grid::kWarps];
  };

  SliceView view;
  SpecialFloats* specials;
  SharedRanges* ranges;

  u32 blocks(u32 full) const { return blocks_for(view.count, 8 * kThreads, full); }

  FGC_DEVICE void run(Grid grid, Shared& shared) const {
    const Word<Raw> reference = view.code<Raw>(view.data, 0);
    Word<Raw> low = reference;
    Word<Raw> high = reference;
    Word<Raw> varying = 0;
    SpecialFloats own{};
    for_each_code<Raw>(grid, view, [&](u32 i, Word<Raw> code) {
      low = min(low, code);
      high = max(high, code);
      varying |= code ^ reference;
      own.note<Raw>(view, i, code);
    });
    specials->merge(own);
    const ColumnRange range{warp_min(low), warp_max(high), warp_or(varying)};
    if (lane() == 0) {
      shared.warp[warp()] = range;
    }
    __syncthreads();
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
  static constexpr Traits kTraits{kThreads, 1, Scope::kOneBlock};

  struct Answer {
    Nans nans;
    u64 zero;
  };

  SliceView view;
  const SpecialFloats* specials;

  FGC_DEVICE void run(Grid /*grid*/, Reply<Answer> reply) const {
    reply.send({specials->nans(), static_cast<u64>(specials->codec_for<Raw>(view).zero)});
  }
};

}  // namespace

Inspection inspect_floats(Context& context, const Device& device, const SliceView& view) {
  Inspection found{view.codec, {}, {context, 2}};
  // These lie behind the ranges, to be cleared with them.
  static_assert(sizeof(SpecialFloats) <= sizeof(SharedRanges));
  auto* const specials = reinterpret_cast<SpecialFloats*>(&found.survey[1]);
  Launcher run(device, {reinterpret_cast<u32*>(found.survey.get()),
                        (sizeof(SharedRanges) + sizeof(SpecialFloats)) / sizeof(u32)});
  with_width(view.codec.width, [&](auto raw) {
    run(Inspect<decltype(raw)>{view, specials, found.survey.get()});
    const auto [nans, zero] = run.ask(Tell<decltype(raw)>{view, specials});
    found.codec.zero = static_cast<Zero>(zero);
    found.nans = nans;
  });
  return found;
}

}  // namespace flaggems_cpp::cuda
