// Packs the parts of a tuple into keys, and back.
#include "cuda/backend.h"
#include "cuda/groups/packs.cuh"
#include "cuda/runtime/launcher.cuh"

namespace flaggems_cpp::cuda {
namespace {

// A thread owns some words of a few rows, whose loads are in flight together.
struct PackTuple : TupleKeys {
  static constexpr Traits kTraits{kThreads, 6};
  static constexpr u32 kWords = 8;
  static constexpr u32 kRows = 4;

  Packs<1> packs;

  u32 blocks(u32 /*full*/) const { return packs.blocks(); }
  // A thread's rows lie this far apart.
  FGC_DEVICE u32 spacing() const { return packs.rows.value(); }

  FGC_DEVICE void pack(u32 first_row, i64 word) const {
    u64 bits[kRows] = {};
    each_piece(word, [&](const TuplePart& part, i64 element, int shift) {
      part.with_type([&]<class Element>(Element /*zero*/) {
        Word<Element> raw[kRows];
        FGC_UNROLL
        for (u32 k = 0; k < kRows; ++k) {
          raw[k] = load<RawOf<Element>>(part.at(min(first_row + k * spacing(), rows - 1), element));
        }
        FGC_UNROLL
        for (u32 k = 0; k < kRows; ++k) {
          bits[k] |= packed<Element>(part.view.codec, raw[k], shift);
        }
      });
    });
    FGC_UNROLL
    for (u32 k = 0, row = first_row; k < kRows && row < rows; ++k, row += spacing()) {
      if (word_bytes == 4) {
        reinterpret_cast<u32*>(keys)[row * row_words + word] = static_cast<u32>(bits[k]);
      } else {
        reinterpret_cast<u64*>(keys)[row * row_words + word] = bits[k] ^ flip();
      }
    }
  }

  FGC_DEVICE void run(Grid grid) const {
    packs.with_own(grid, [&](const Place& place) {
      const i64 block = packs.slab.column + place.column;
      FGC_NO_UNROLL
      for (i64 word = block * kWords; word < min((block + 1) * kWords, words); ++word) {
        pack(place.row, word);
      }
    });
  }
};

// A thread owns an element of one part.
struct UnpackPart : TupleKeys {
  static constexpr Traits kTraits{kThreads, 6};

  TuplePart part;
  Packs<1> packs;

  u32 blocks(u32 /*full*/) const { return packs.blocks(); }

  FGC_DEVICE void run(Grid grid) const {
    packs.with_own(grid, [&](const Place& place) {
      part.with_type([&]<class Element>(Element /*zero*/) {
        unpack<Element>(part, place.row, packs.slab.column + place.column);
      });
    });
  }
};

}  // namespace

void pack_tuple(Context& /*context*/, const Device& device, const TupleKeys& job) {
  Launcher run(device);
  for (int k = 0; job.unpacks && k < job.part_count; ++k) {
    Packs<1>::cover({0, 1, 0, job.parts[k].view.length}, job.rows,
                    [&](const Packs<1>& packs) { run(UnpackPart{job, job.parts[k], packs}); });
  }
  if (!job.unpacks) {
    Packs<1>::cover({0, 1, 0, ceil_div<i64>(job.words, PackTuple::kWords)},
                    ceil_div(job.rows, u32{PackTuple::kRows}),
                    [&](const Packs<1>& packs) { run(PackTuple{job, packs}); });
  }
}

}  // namespace flaggems_cpp::cuda
