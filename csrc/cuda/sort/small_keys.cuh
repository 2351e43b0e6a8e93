// The keys of the small sort, which need no plan.
#pragma once

#include "cuda/keys/key_source.cuh"
#include "cuda/sort/block_sort.cuh"

namespace flaggems_cpp::cuda {

// A key is the codes of a slice's leading columns, and in its last 32 bits the slice's number. So
// all keys differ, the sort is stable, and no value is too frequent for it.
template <u32 kWords>
struct SmallKey : WideKey<kWords> {
  // Above the number: the slice holds a NaN that makes it equal no other.
  static constexpr u32 kAlone = 1U << 31;

  FGC_DEVICE u32 slice() const { return static_cast<u32>(this->word[kWords - 1]) & ~kAlone; }

  FGC_DEVICE bool in_group_of(const SmallKey& other) const {
    const u64 last = this->word[kWords - 1];
    u64 differences = (last ^ other.word[kWords - 1]) >> 32 | (last & kAlone);
    FGC_UNROLL
    for (u32 w = 0; w + 1 < kWords; ++w) {
      differences |= this->word[w] ^ other.word[w];
    }
    return differences == 0;
  }
};

struct SmallKeys {
  static constexpr u32 kMostWords = 4;
  static constexpr u32 kMostBytes = 8 * kMostWords - sizeof(u32);

  SliceView view;
  u32 columns;  // The leading ones, of up to kMostBytes.
  bool nan_differs = false;
  PlainKeys plain{};  // If set, these stand for the columns.

  u32 words() const { return plain ? 2 : ceil_div<u32>(columns * view.codec.width + 4, 8); }

  template <u32 kWords>
  FGC_DEVICE SmallKey<kWords> of(u32 slice) const {
    if constexpr (kWords == 2) {
      if (plain) {
        return {{{plain[slice], slice}}};
      }
    }
    return with_width(view.codec.width,
                      [&](auto zero) { return read<kWords, decltype(zero)>(slice); });
  }

 private:
  template <u32 kWords, class Raw>
  FGC_DEVICE SmallKey<kWords> read(u32 slice) const {
    constexpr u32 kPerWord = 8 / sizeof(Raw);
    constexpr u32 kColumns = (8 * kWords - 4) / sizeof(Raw);
    SmallKey<kWords> key{};
    bool nan = false;
    if constexpr (kColumns != 0) {
      const char* const start = view.slice(slice);
      Word<Raw> raw[kColumns];
      // The last column repeats to fill the key, which keeps all loads in flight together.
      FGC_UNROLL
      for (u32 c = 0; c < kColumns; ++c) {
        raw[c] = load<Raw>(start + min(c, columns - 1) * view.element_stride);
      }
      FGC_UNROLL
      for (u32 c = 0; c < kColumns; ++c) {
        const u64 code = view.codec.encode<Raw>(raw[c]);
        nan |= code == static_cast<Raw>(kMaxKey);
        key.word[c / kPerWord] |= code << (8 * sizeof(Raw) * (kPerWord - 1 - c % kPerWord));
      }
    }
    key.word[kWords - 1] |= slice | (nan && nan_differs ? SmallKey<kWords>::kAlone : 0);
    return key;
  }
};

}  // namespace flaggems_cpp::cuda
