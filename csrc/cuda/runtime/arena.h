// Places scratch buffers in one allocation, so that those whose lifetimes do not meet share memory.
#pragma once

#include <array>
#include <cstdint>

#include "core/backend.h"
#include "cuda/runtime/span.h"

namespace flaggems_cpp::cuda {

inline constexpr Phases kAlways = ~Phases{0};

// The checked build's list of buffers, from which it poisons each at the start of its lifetime.
struct Ledger {
  struct Entry {
    u32* words;
    u64 count;
    Phases lifetime;
  };
  Phases* now;
  u32 size;
  Entry entry[kChecked ? 80 : 1];
};

// A buffer lies above all earlier ones that are alive in one of its phases. Those that are always
// alive must come first.
template <int kPhases>
class Arena {
 public:
  // With null, the arena only measures.
  Arena(char* base, Ledger& ledger) : base_(base), ledger_(ledger) {
    ledger_ = {};
    if constexpr (kChecked) {
      ledger_.now = reinterpret_cast<Phases*>(base);
      floor_ = end_ = kAlignment;
    }
  }

  template <class T>
  void place(Span<T>& span, const char* name, u64 length, Phases lifetime) {
    FGC_ASSERT(lifetime != kAlways || floor_ == end_);
    const Phases phases = lifetime == kAlways ? 0 : lifetime;
    u64 offset = floor_;
    for (Phases left = phases; left != 0; left &= left - 1) {
      offset = max(offset, top_[trailing_zeros(left)]);
    }
    const u64 bytes = ceil_div<u64>(length * sizeof(T), kAlignment) * kAlignment;
    for (Phases left = phases; left != 0; left &= left - 1) {
      top_[trailing_zeros(left)] = offset + bytes;
    }
    floor_ += lifetime == kAlways ? bytes : 0;
    end_ = max(end_, offset + bytes);
    if (base_ == nullptr || length == 0) {
      return;
    }
    span = {reinterpret_cast<T*>(base_ + offset),
            Bounds{length, name, lifetime, lifetime == kAlways ? nullptr : ledger_.now}};
    if (kChecked && lifetime != kAlways) {
      FGC_ASSERT(ledger_.size < std::size(ledger_.entry));
      ledger_.entry[ledger_.size++] = {reinterpret_cast<u32*>(base_ + offset), bytes / 4, lifetime};
    }
  }

  u64 bytes() const { return end_; }

 private:
  static constexpr u64 kAlignment = 128;

  char* base_;
  Ledger& ledger_;
  std::array<u64, kPhases> top_{};
  u64 floor_ = 0;
  u64 end_ = 0;
};

// Allocates what lay_out(Arena&) places. It is called twice, first to measure.
template <int kPhases, class LayOut>
Buffer<char> allocate_scratch(Context& context, Ledger& ledger, LayOut lay_out) {
  Arena<kPhases> measure(nullptr, ledger);
  lay_out(measure);
  Buffer<char> memory(context, measure.bytes());
  Arena<kPhases> arena(memory.get(), ledger);
  lay_out(arena);
  return memory;
}

}  // namespace flaggems_cpp::cuda
