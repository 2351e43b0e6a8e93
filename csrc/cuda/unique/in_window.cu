// The bitmap strategy for single elements in a window. It needs no plan and no scratch per element,
// and for values alone reads the input once.
#include "cuda/primitives/fill.cuh"
#include "cuda/runtime/launcher.cuh"
#include "cuda/tuning.h"
#include "cuda/unique/glance.cuh"
#include "cuda/unique/window.cuh"

namespace flaggems_cpp::cuda {
namespace {

// Outputs are allocated before the groups are counted, and may have 1 MiB to spare.
constexpr u32 kEagerGroups = (1 << 20) / sizeof(i64);

// What the blocks of a grid have found. Starts from zeros.
struct Marked {
  u32 words[kWindowCodes / 32];
  Findings findings;
  Window window;
};

template <class Raw>
struct WindowInOneBlock {
  static constexpr Traits kTraits{kWindowThreads, 1, Scope::kOneBlock};
  using Shared = WindowMemory;
  using Answer = WindowGroups;

  SliceView view;
  Window* found;
  WindowOutputs<Raw> out;
  bool peek = tuning.peek_at_marks != 0;

  FGC_INLINE u32 shared_bytes() const { return out.shared_bytes(); }

  FGC_DEVICE void run(WindowGrid grid, Shared& shared, Reply<Answer> reply) const {
    const Window window = window_of(shared, [&](auto use) { for_each_code<Raw>(grid, view, use); });
    WindowGroups groups{};
    if (window.codes != 0) {
      mark_codes<Raw>(grid, shared, view, window, peek, shared.findings);
      groups = out.groups_of(shared.findings, number_marks(shared, window));
    }
    reply.send(groups);
    if (threadIdx.x == 0) {
      *found = groups.count != 0 ? window : Window{};
    }
    if (groups.count != 0) {
      grid_for(grid, out.counts ? groups.marks : 0, [&](u32 group) { out.counts[group] = 0; });
      out.write(grid, shared, view, shared.findings.specials.codec_for<Raw>(view), window,
                groups.marks);
    }
  }
};

struct SampleWindow {
  static constexpr Traits kTraits{kWindowThreads, 1, Scope::kOneBlock};

  union Shared {
    WindowMemory window;
    ElementSample::Memory sample;
  };

  struct Answer {
    Window window;
    Glance glance;  // If there is no window, and this is wanted.
  };

  ElementSample sample;
  bool glances;
  Marked* marked;

  FGC_DEVICE void run(WindowGrid /*grid*/, Shared& shared, Reply<Answer> reply) const {
    const u64 code = sample.code();
    const Window window =
        window_of(shared.window, [&](auto use) { use(0, code); }).widened(sample.view.codec.width);
    reply.send(
        {window, window.codes == 0 && glances ? sample.glance(shared.sample, code) : Glance{}});
    if (threadIdx.x == 0) {
      marked->window = window;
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
  static constexpr Traits kTraits{kWindowThreads, 1};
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
    mark_codes<Raw>(grid, shared, view, window, peek, marked->findings);
    block_for<kWindowThreads>(2 * window.pairs(), [&](u32 word) {
      if (const u32 marks = shared.words()[word]; marks != 0) {
        atomicOr(&marked->words[word], marks);
      }
    });
  }
};

// The same for a whole window, where a block has room for a byte for each code. It sets those
// without a look, which takes no atomics and no branches.
template <class Raw>
struct MarkBytes {
  static constexpr Traits kTraits{kWindowThreads, 1};
  static constexpr u32 kCodes = kWholeWindow<Raw>.codes;

  struct Shared {
    uint4 bytes[kCodes / sizeof(uint4)];
  };

  SliceView view;
  Marked* marked;
  WindowOutputs<Raw> out;

  u32 blocks(u32 full) const { return window_blocks(view, full); }

  FGC_DEVICE void run(WindowGrid grid, Shared& shared) const {
    out.clear_counts(grid);
    block_for<kWindowThreads>(kCodes / 16, [&](u32 i) { shared.bytes[i] = uint4{0, 0, 0, 0}; });
    __syncthreads();
    u8* const seen = reinterpret_cast<u8*>(shared.bytes);
    if (view.codec.kind == Kind::kFloat) {
      mark_floats(grid, seen);
    } else {
      const u32 flip = static_cast<u32>(view.codec.flip());
      for_each_element<Raw>(grid, view, [&](u32 /*i*/, u32 raw) { seen[raw ^ flip] = 1; });
    }
    __syncthreads();
    block_for<kWindowThreads>(kCodes / 32, [&](u32 word) {
      if (const u32 marks =
              bits_of(shared.bytes[2 * word + 1]) << 16 | bits_of(shared.bytes[2 * word]);
          marks != 0) {
        atomicOr(&marked->words[word], marks);
      }
    });
  }

 private:
  FGC_DEVICE void mark_floats(WindowGrid grid, u8* seen) const {
    const Codec codec{sizeof(Raw), Kind::kFloat, view.codec.largest};
    SpecialFloats own{};
    for_each_chunk<Raw>(grid, view, [&]<u32 kCount>(u32 first, const u32(&raw)[kCount]) {
      FGC_UNROLL
      for (const u32 bits : raw) {
        seen[codec.encode<Raw>(bits)] = 1;
      }
      own.note_all<Raw>(view, first, raw);
    });
    marked->findings.specials.merge(own);
  }

  // A bit for each of the bytes, which are 0 or 1.
  static FGC_DEVICE u32 bits_of(uint4 bytes) {
    const auto four = [](u32 word) { return word * 0x10204080U >> 28; };
    return four(bytes.x) | four(bytes.y) << 4 | four(bytes.z) << 8 | four(bytes.w) << 12;
  }
};

template <class Raw>
void mark_window(Launcher& run, const SliceView& view, Marked* marked,
                 const WindowOutputs<Raw>& out) {
  if constexpr (kWholeWindow<Raw>.codes != 0) {
    if (run.shared_bytes() >= kWholeWindow<Raw>.codes) {
      run(MarkBytes<Raw>{view, marked, out});
      return;
    }
  }
  if constexpr (sizeof(Raw) > 1) {
    run(MarkWindow<Raw>{view, marked, out});
  }
}

// Every block numbers all the marks for itself. With too many groups, nothing is written.
template <class Raw>
struct WriteWindow {
  static constexpr Traits kTraits{kWindowThreads, 1};
  using Shared = WindowMemory;
  using Answer = WindowGroups;

  SliceView view;
  Window window;
  const Marked* marked;
  WindowOutputs<Raw> out;

  u32 blocks(u32 full) const { return window_blocks(view, full); }
  FGC_INLINE u32 shared_bytes() const { return out.shared_bytes(); }

  FGC_DEVICE void run(WindowGrid grid, Shared& shared, Reply<Answer> reply) const {
    const Findings findings = marked->findings;
    map_strided<8>(
        threadIdx.x, kWindowThreads, 2 * window.pairs(),
        [&](u32 word) { return marked->words[word]; },
        [&](u32 word, u32 marks) { shared.words()[word] = marks; });
    __syncthreads();
    const WindowGroups groups = out.groups_of(findings, number_marks(shared, window));
    reply.send(groups);
    if (groups.count != 0 && groups.count <= out.capacity) {
      out.write(grid, shared, view, findings.specials.codec_for<Raw>(view), window, groups.marks);
    }
  }
};

// Leaves the outputs in `out`, with all NaNs in one group.
template <class Raw>
WindowGroups find_in_window(Context& context, const Device& device, const SliceView& view,
                            const Request& request, u32 seed, const StartOtherwise& start_otherwise,
                            std::optional<Glance>* glance, GroupOutputs& out) {
  const auto allocate = [&](const Launcher& run, u32 capacity) {
    out = context.allocate_outputs(capacity);
    const u32 room = (run.shared_bytes() - sizeof(WindowMemory)) / (2 * sizeof(u32));
    const u32 slots = std::bit_floor(min(room, static_cast<u32>(tuning.window_slots)));
    return WindowOutputs<Raw>{{reinterpret_cast<Raw*>(out.values), capacity},
                              {request.inverse, view.count},
                              {reinterpret_cast<u64*>(out.counts), capacity},
                              capacity,
                              min(slots, std::bit_ceil(capacity)),
                              request.equal_nan};
  };
  constexpr bool kSampled = kWholeWindow<Raw>.codes == 0;
  const bool few_codes = !kSampled && view.codec.kind != Kind::kFloat;
  const u32 capacity = min(view.count, few_codes ? kWholeWindow<Raw>.codes : kEagerGroups);
  const Buffer<Marked> marked(context, 1);
  const Flag no_window{&marked.get()->window.codes, 0};
  if (view.count <= min<i64>(tuning.window_block_slices, kEagerGroups)) {
    Launcher run(device);
    run.start_asking(WindowInOneBlock<Raw>{view, &marked.get()->window, allocate(run, capacity)});
    if (kSampled) {
      start_otherwise(no_window);
    }
    return run.answer<WindowGroups>();
  }
  Launcher run(device, {reinterpret_cast<u32*>(marked.get()), sizeof(Marked) / sizeof(u32)});
  if (kSampled) {
    run.start_asking(SampleWindow{{view, seed}, glance != nullptr, marked.get()});
    start_otherwise(no_window);
  }
  WindowOutputs<Raw> outputs = allocate(run, capacity);
  mark_window(run, view, marked.get(), outputs);
  const auto [window, seen] =
      kSampled ? run.answer<SampleWindow::Answer>() : SampleWindow::Answer{kWholeWindow<Raw>};
  if (window.codes == 0) {
    if (glance != nullptr) {
      *glance = seen;
    }
    return {};
  }
  const WindowGroups groups = run.ask(WriteWindow<Raw>{view, window, marked.get(), outputs});
  if (groups.count == 0) {
    start_otherwise({});
  }
  if (groups.count <= capacity) {
    return groups;
  }
  outputs = allocate(run, groups.count);
  if (request.counts) {
    run(Fill{outputs.counts.template as<u32>(), 2 * groups.marks, 0});
  }
  return run.ask(WriteWindow<Raw>{view, window, marked.get(), outputs});
}

}  // namespace

std::optional<u32> unique_in_window(Context& context, const Device& device, const SliceView& view,
                                    const Request& request, u32 seed,
                                    const StartOtherwise& start_otherwise,
                                    std::optional<Glance>* glance) {
  // The codes of wider floats are never close.
  if (view.count <= tuning.window_min_slices ||
      (view.codec.kind == Kind::kFloat && view.codec.width > 2)) {
    start_otherwise({});
    return std::nullopt;
  }
  GroupOutputs out{};
  const WindowGroups groups = with_width(view.codec.width, [&](auto zero) {
    return find_in_window<decltype(zero)>(context, device, view, request, seed, start_otherwise,
                                          glance, out);
  });
  if (groups.count == 0) {
    return std::nullopt;
  }
  context.announce(Strategy::kBitmap);
  if (groups.nans.count != 0) {
    write_nans(context, device, view, request, groups.nans, out, groups.marks - 1);
  }
  return groups.count;
}

}  // namespace flaggems_cpp::cuda
