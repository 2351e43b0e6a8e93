// A pass over floats that spares their sort all knowledge of where each came from, and its survey.
#include "cuda/keys/survey.cuh"
#include "cuda/runtime/launcher.cuh"
#include "cuda/tuning.h"
#include "cuda/unique/glance.cuh"
#include "cuda/unique/special_floats.cuh"

namespace flaggems_cpp::cuda {
namespace {

struct TakeGlance {
  static constexpr Traits kTraits{kMostThreads, 1, Scope::kOneBlock};
  using Shared = ElementSample::Memory;
  using Answer = Glance;

  ElementSample sample;
  Stops stops;
  Flag goes_on;

  FGC_DEVICE void run(GridOf<kMostThreads> /*grid*/, Shared& shared, Reply<Answer> reply) const {
    const Glance glance = sample.glance(shared, sample.code());
    goes_on.raise_if(threadIdx.x == 0 && !stops.at(glance));
    reply.send(glance);
  }
};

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
    const Codec codec{sizeof(Raw), Kind::kFloat, view.codec.largest};
    for_each_chunk<Raw>(grid, view, [&]<u32 kCount>(u32 first, const Word<Raw>(&raw)[kCount]) {
      FGC_UNROLL
      for (const Word<Raw> bits : raw) {
        const Word<Raw> code = codec.encode<Raw>(bits);
        low = min(low, code);
        high = max(high, code);
        varying |= code ^ reference;
      }
      own.note_all<Raw>(view, first, raw);
    });
    specials->merge(own);
    const ColumnRange range = over_warp({low, high, varying});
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
    ColumnRange range;
    u64 zero;
  };

  SliceView view;
  const SpecialFloats* specials;
  const SharedRanges* ranges;

  FGC_DEVICE void run(Grid /*grid*/, Reply<Answer> reply) const {
    reply.send(
        {specials->nans(), ranges->of(0), static_cast<u64>(specials->codec_for<Raw>(view).zero)});
  }
};

}  // namespace

Inspection inspect_floats(Context& context, const Device& device, const SliceView& view,
                          Stops stops, u32 seed) {
  struct Noted {
    SharedRanges ranges;
    SpecialFloats specials;
    u32 goes_on;
  };
  const Buffer<Noted> memory(context, 1);
  Noted* const noted = memory.get();
  Launcher run(device, {reinterpret_cast<u32*>(noted), sizeof(Noted) / sizeof(u32)});
  const Flag goes_on{&noted->goes_on};
  run.start_asking(TakeGlance{{view, seed}, stops, goes_on});
  return with_width(view.codec.width, [&]<class Raw>(Raw /*zero*/) {
    run.only_if(goes_on, [&] { run(Inspect<Raw>{view, &noted->specials, &noted->ranges}); });
    Inspection found{view.codec, {}, run.answer<Glance>()};
    if (!stops.at(found.glance)) {
      const auto [nans, range, zero] = run.ask(Tell<Raw>{view, &noted->specials, &noted->ranges});
      found.codec.zero = static_cast<Zero>(zero);
      found.nans = nans;
      found.glance.range = range;
      found.glance.exact = true;
    }
    return found;
  });
}

}  // namespace flaggems_cpp::cuda
