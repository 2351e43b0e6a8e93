// Work on sequences of any lengths, which is shared out by tokens and not by sequences.
#pragma once

#include "core/members.h"
#include "core/row_hash.h"

namespace flaggems_cpp {

// Sequences that start anywhere among some tokens.
struct Sequences {
  const void* tokens;  // Contiguous.
  i64 size;            // Of the tokens. No read goes past them, whatever the starts.
  const i64* starts;

  template <class Raw>
  FGC_INLINE const Raw* from(u32 sequence) const {
    return static_cast<const Raw*>(tokens) + min<u64>(starts[sequence], size - 1);
  }
  // How many tokens there are from there on.
  FGC_INLINE i64 room(u32 sequence) const { return size - min<u64>(starts[sequence], size - 1); }
};

struct SequenceJob {
  enum class Task : u8 {
    kHash,     // Adds a term for each token to its sequence's hash.
    kCompare,  // Raises the flag if a sequence differs from its partner.
    kTake,     // Writes the tokens one after the other, and if wanted the sequence of each.
  };

  Task task;
  Codec codec;
  Sequences own;
  const i64* bounds;  // Where each sequence starts if all are joined, and the end.
  u32 count;
  i64 total;  // Of the tokens in all sequences.

  bool equal_nan = false;
  u64 seed = 0;
  u64 side = 0;  // With its sequence, this makes the term of a NaN that equals nothing.
  u64* hashes = nullptr;

  Sequences other{};
  const i64* other_bounds = nullptr;
  u32 other_count = 0;
  const i64* partners = nullptr;  // Among the others, or -1.
  bool* differs = nullptr;

  void* taken = nullptr;
  i64* owners = nullptr;

  // To search the bounds with.
  FGC_INLINE Members members() const { return {nullptr, nullptr, bounds, 0, count}; }

  // The other sequence to compare one with, or kNone. None is compared with itself.
  FGC_INLINE u32 partner(u32 sequence) const {
    const u64 given = partners[sequence];
    const bool itself =
        given == sequence && own.tokens == other.tokens && own.starts == other.starts;
    return given >= other_count || itself ? kNone : static_cast<u32>(given);
  }

  FGC_INLINE bool lengths_differ(u32 sequence) const {
    const u32 k = partner(sequence);
    return k != kNone &&
           bounds[sequence + 1] - bounds[sequence] != other_bounds[k + 1] - other_bounds[k];
  }

  template <class Raw>
  FGC_INLINE bool alone(Raw token) const {
    return !equal_nan && codec.kind == Kind::kFloat && codec.holds_nan(token);
  }

  template <class Raw>
  FGC_INLINE u64 term(u32 sequence, i64 k, Raw token) const {
    const u64 place = (seed + k) * 0x9e3779b97f4a7c15ULL;
    const u64 code = alone(token) ? finish_hash(~seed + 2 * u64{sequence} + side)
                                  : u64{codec.encode<Raw>(token)};
    return finish_hash((code * (2 * seed + 1)) ^ place ^ (place >> 32));
  }

  template <class Raw>
  FGC_INLINE bool unequal(Raw a, Raw b) const {
    return codec.encode<Raw>(a) != codec.encode<Raw>(b) || alone(a);
  }
};

}  // namespace flaggems_cpp
