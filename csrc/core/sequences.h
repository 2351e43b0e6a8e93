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
    kHash,     // Writes each sequence's hash, a sum of terms for its tokens.
    kCompare,  // Writes whether a sequence differs from its partner, or leaves the tokens.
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
  i64* differs = nullptr;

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

  // Whether a sequence leaves the tokens, or is not as long as its partner.
  FGC_INLINE bool misfits(u32 sequence) const {
    const auto length = [](const i64* ends, u32 k) {
      return static_cast<u64>(ends[k + 1]) - ends[k];
    };
    const u32 k = partner(sequence);
    const u64 start = own.starts[sequence];
    return start > static_cast<u64>(own.size) || length(bounds, sequence) > own.size - start ||
           (k != kNone && length(bounds, sequence) != length(other_bounds, k));
  }

  template <class Raw>
  FGC_INLINE bool alone(Raw token) const {
    return !equal_nan && codec.kind == Kind::kFloat && codec.holds_nan(token);
  }

  // What some codes at place k add to a hash.
  FGC_INLINE u64 term(i64 k, u64 codes) const {
    const u64 place = (seed + k) * 0x9e3779b97f4a7c15ULL;
    return finish_hash((codes * (2 * seed + 1)) ^ place ^ (place >> 32));
  }

  // The code of a token that is alone().
  FGC_INLINE u64 lone_code(u32 sequence) const {
    return finish_hash(~seed + 2 * u64{sequence} + side);
  }

  template <class Raw>
  FGC_INLINE bool unequal(Raw a, Raw b) const {
    return codec.encode<Raw>(a) != codec.encode<Raw>(b) || alone(a);
  }
};

}  // namespace flaggems_cpp
