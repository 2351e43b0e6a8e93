// The bitmap strategy for single elements in a window. It needs no plan and no scratch per element,
// and for values alone reads the input once.
#include "core/row_hash.h"
#include "cuda/runtime/launcher.cuh"
#include "cuda/strategies/elements.h"
#include "cuda/strategies/window.cuh"
#include "cuda/tuning.h"

namespace flaggems_cpp::cuda {
namespace {

// Outputs are allocated before the groups are counted, and may have 1 MiB to spare.
constexpr u32 kEagerGroups = (1 << 20) / sizeof(i64);

// What the blocks of a grid have found. Starts from zeros.
struct Marked {
  u32 words[kWindowCodes / 32];
  Oddities oddities;
  Window window;
};

// Each of the stages that write outputs answers with the number of groups, or 0 if it refuses.
template <class Raw>
struct WindowInOneBlock {
  static constexpr Traits kTraits{"window", kWindowThreads, 1, Scope::kOneBlock};
  using Shared = WindowMemory;
  using Answer = u32;

  SliceView view;
  WindowOutputs<Raw> out;
  bool peek = tuning.peek_at_marks != 0;

  FGC_INLINE u32 shared_bytes() const { return out.shared_bytes(); }

  FGC_DEVICE void run(WindowGrid grid, Shared& shared, Reply<Answer> reply) const {
    const Window window = window_of(shared, [&](auto use) { for_each_code<Raw>(grid, view, use); });
    if (window.codes == 0) {
      reply.send(0);
      return;
    }
    mark_codes<Raw>(grid, shared, view, window, peek, shared.oddities);
    const u32 groups = number_marks(shared, window);
    const bool refused = shared.oddities.refused != 0;
    reply.send(refused ? 0 : groups);
    if (!refused) {
      grid_for(grid, out.counts ? groups : 0, [&](u32 group) { out.counts[group] = 0; });
      out.write(grid, shared, view, shared.oddities.codec_for<Raw>(view), window, groups);
    }
  }
};

template <class Raw>
struct SampleWindow {
  static constexpr Traits kTraits{"place", kWindowThreads, 1, Scope::kOneBlock};
  using Shared = WindowMemory;
  using Answer = Window;

  SliceView view;
  u32 sample;
  u32 seed;
  Marked* marked;

  FGC_DEVICE void run(WindowGrid /*grid*/, Shared& shared, Reply<Answer> reply) const {
    const Window window = window_of(shared, [&](auto use) {
      block_for<kWindowThreads>(sample, [&](u32 k) {
        use(k, view.code<Raw>(view.slice(sampled_slice(k, view.count, seed)), 0));
      });
    });
    reply.send(window.widened(sizeof(Raw)));
    if (threadIdx.x == 0) {
      marked->window = window.widened(sizeof(Raw));
    }
  }
};

u32 window_blocks(const SliceView& view, u32 full) {
  return blocks_for(view.count, 8 * kWindowThreads, full);
}

// The window for all codes of a narrow type.
template <class Raw>
inline constexpr Window kWholeWindow{0, sizeof(Raw) <= 2 ? 1U << 8 * sizeof(Raw) % 32 : 0};

// It starts before the host knows whether the sample fits a window.
template <class Raw>
struct MarkWindow {
  static constexpr Traits kTraits{"mark", kWindowThreads, 1};
  using Shared = WindowMemory;

  SliceView view;
  Marked* marked;
  WindowOutputs<Raw> out;
  bool peek = tuning.peek_at_marks != 0;

  u32 blocks(u32 full) const { return window_blocks(view, full); }

  FGC_DEVICE void run(WindowGrid grid, Shared& shared) const {
    constexpr Window kWhole = kWholeWindow<Raw>;
    const Window window = kWhole.codes != 0 ? kWhole : marked->window;
    if (window.codes == 0) {
      return;
    }
    out.clear_counts(grid);
    mark_codes<Raw>(grid, shared, view, window, peek, marked->oddities);
    block_for<kWindowThreads>(2 * window.pairs(), [&](u32 word) {
      if (const u32 marks = shared.words()[word]; marks != 0) {
        atomicOr(&marked->words[word], marks);
      }
    });
  }
};

// Every block numbers all the marks for itself. With too many groups, nothing is written.
template <class Raw>
struct WriteWindow {
  static constexpr Traits kTraits{"write", kWindowThreads, 1};
  using Shared = WindowMemory;
  using Answer = u32;

  SliceView view;
  Window window;
  const Marked* marked;
  WindowOutputs<Raw> out;

  u32 blocks(u32 full) const { return window_blocks(view, full); }
  FGC_INLINE u32 shared_bytes() const { return out.shared_bytes(); }

  FGC_DEVICE void run(WindowGrid grid, Shared& shared, Reply<Answer> reply) const {
    const Oddities oddities = marked->oddities;
    map_strided<8>(
        threadIdx.x, kWindowThreads, 2 * window.pairs(),
        [&](u32 word) { return marked->words[word]; },
        [&](u32 word, u32 marks) { shared.words()[word] = marks; });
    sync_block();
    const u32 groups = number_marks(shared, window);
    reply.send(oddities.refused != 0 ? 0 : groups);
    if (oddities.refused == 0 && groups <= out.capacity) {
      out.write(grid, shared, view, oddities.codec_for<Raw>(view), window, groups);
    }
  }
};

template <class Raw>
WindowOutputs<Raw> allocate_outputs(Context& context, const Launcher& run, const SliceView& view,
                                    const Request& request, u32 capacity) {
  const GroupOutputs out = context.allocate_outputs(capacity);
  const u32 room = (run.shared_bytes() - sizeof(WindowMemory)) / (2 * sizeof(u32));
  return {{reinterpret_cast<Raw*>(out.values), capacity},
          {request.inverse, view.count},
          {reinterpret_cast<u64*>(out.counts), capacity},
          capacity,
          min(std::bit_floor(min(room, static_cast<u32>(tuning.window_slots))),
              std::bit_ceil(capacity))};
}

template <class Raw>
u32 find_in_window(Context& context, const Device& device, const SliceView& view,
                   const Request& request, u32 seed) {
  Window window = kWholeWindow<Raw>;
  const bool sampled = window.codes == 0;
  u32 capacity = min(view.count, sampled ? kEagerGroups : window.codes);
  if (view.count <= min<i64>(tuning.window_block_slices, kEagerGroups)) {
    Launcher run(device);
    return run.ask(
        WindowInOneBlock<Raw>{view, allocate_outputs<Raw>(context, run, view, request, capacity)});
  }
  const Buffer<Marked> marked(context, 1);
  Launcher run(device, {reinterpret_cast<u32*>(marked.get()), sizeof(Marked) / sizeof(u32)});
  if (sampled) {
    run(SampleWindow<Raw>{view, static_cast<u32>(tuning.guess_slices), seed, marked.get()});
  }
  // A second attempt has room for all the groups, unless the input has changed.
  for (int attempt = 0; attempt < 2; ++attempt) {
    const WindowOutputs<Raw> out = allocate_outputs<Raw>(context, run, view, request, capacity);
    run(MarkWindow<Raw>{view, marked.get(), out});
    window = sampled && attempt == 0 ? run.answer<Window>() : window;
    if (window.codes == 0) {
      break;
    }
    const u32 groups = run.ask(WriteWindow<Raw>{view, window, marked.get(), out});
    if (groups <= capacity) {
      return groups;
    }
    capacity = groups;
  }
  return 0;
}

}  // namespace

std::optional<u32> unique_in_window(Context& context, const Device& device, const SliceView& view,
                                    const Request& request, u32 seed) {
  // The codes of wider floats are never close.
  if (view.codec.kind == Kind::kFloat && view.codec.width > 2) {
    return std::nullopt;
  }
  const u32 groups = with_width(view.codec.width, [&](auto zero) {
    return find_in_window<decltype(zero)>(context, device, view, request, seed);
  });
  return groups != 0 ? std::optional(groups) : std::nullopt;
}

}  // namespace flaggems_cpp::cuda
