// Sorts items by their labels, in input order where those are equal.
#pragma once

#include "cuda/primitives/cache.cuh"
#include "cuda/runtime/launcher.cuh"

namespace flaggems_cpp::cuda {

struct RadixItems {
  Span<u32> label;
  Span<u32> item;  // If this is not there, an item is its position.
};

struct LabelScratch {
  RadixItems items[2];
  Span<u32> tables;

  // The words that the sort takes of each of the first items' arrays, and of the tables.
  static u64 words_for(u32 count);
  static u64 table_words_for(u32 count);

  template <class Arena>
  void place(Arena& arena, u32 count, Phases lifetime) {
    arena.place(items[0].label, "radix.label", words_for(count), lifetime);
    arena.place(items[0].item, "radix.item", words_for(count), lifetime);
    arena.place(items[1].label, "radix.label", count, lifetime);
    arena.place(items[1].item, "radix.item", count, lifetime);
    arena.place(tables, "radix.tables", table_words_for(count), lifetime);
  }
};

// Takes the number of items with smaller labels, for those below `count`. That is at most one past
// the largest label.
struct OffsetSink {
  Span<i64> offsets;
  u32 count = 0;

  FGC_DEVICE void put(u32 label, u32 offset) const {
    if (label < count) {
      store_output(&offsets[label], offset);
    }
  }
};

struct LabelSort {
  Span<u32> labels;  // They may be those of the scratch's second items.
  u32 count;
  u32 largest;
  Span<i64> order;  // Gets the items' positions.
  OffsetSink offsets{};
  bool all_occur = false;  // Every label up to the largest does, and the offsets go one further.
};

// Returns the sorted labels, unless offsets are wanted. `sums` is the scratch of a scan.
Span<u32> sort_by_label(Launcher& run, const LabelSort& job, const LabelScratch& scratch,
                        Span<u32> sums);

}  // namespace flaggems_cpp::cuda
