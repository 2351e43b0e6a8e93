// A pass over floats that spares their sort all knowledge of where each came from.
#include "cuda/runtime/launcher.cuh"
#include "cuda/slices/elements.cuh"
#include "cuda/strategies/elements.h"

namespace flaggems_cpp::cuda {
namespace {

template <class Raw>
struct Inspect {
  static constexpr Traits kTraits{"inspect", kThreads, 6};

  SliceView view;
  Oddities* oddities;

  u32 blocks(u32 full) const { return blocks_for(view.count, 8 * kThreads, full); }

  FGC_DEVICE void run(Grid grid) const {
    bool nan = false;
    u32 first_zero = kNone;
    for_each_code<Raw>(grid, view, [&](u32 i, Word<Raw> code) {
      nan |= code == static_cast<Raw>(kMaxKey);
      first_zero = code == view.codec.encode<Raw>(0) ? min(first_zero, i) : first_zero;
    });
    oddities->merge(nan, first_zero);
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

Codec inspect_floats(Context& context, const Device& device, const SliceView& view) {
  const Buffer<Oddities> oddities(context, 1);
  Launcher run(device, {reinterpret_cast<u32*>(oddities.get()), sizeof(Oddities) / sizeof(u32)});
  Codec codec = view.codec;
  with_width(codec.width, [&](auto raw) {
    run(Inspect<decltype(raw)>{view, oddities.get()});
    codec.zero = static_cast<Zero>(run.ask(TellZero<decltype(raw)>{view, oddities.get()}));
  });
  return codec;
}

}  // namespace flaggems_cpp::cuda
