// The key codec: maps an element to an unsigned integer of the same order.
#pragma once

#include <type_traits>

#include "core/portable.h"

namespace flaggems_cpp {

enum class Kind : u8 { kUnsigned, kSigned, kFloat, kBool };

// Which float zero stands for both. It is known only where NaNs may be one group of any bits.
enum class Zero : u8 { kUnknown, kPositive, kNegative };

// The type in which arithmetic on a Raw element is cheapest.
template <class Raw>
using Word = std::conditional_t<sizeof(Raw) == 8, u64, u32>;

struct Codec {
  int width;  // Bytes per element.
  Kind kind;
  u64 largest;  // Floats: the largest magnitude, as bits, that is not a NaN.
  Zero zero = Zero::kUnknown;

  // Both zeros get one code, and every NaN the top one. A float's code is the sign bit plus or
  // minus its magnitude, which keeps the trailing zeros of round numbers for packing to drop.
  template <class Raw>
  FGC_INLINE Word<Raw> encode(Word<Raw> raw) const {
    using W = Word<Raw>;
    constexpr W kSign = W{1} << (8 * sizeof(Raw) - 1);
    if (kind == Kind::kFloat) {
      const W magnitude = raw & (kSign - 1);
      const W code = (raw & kSign) != 0 ? kSign - magnitude : kSign + magnitude;
      return magnitude > static_cast<W>(largest) ? kSign | (kSign - 1) : code;
    }
    if (kind == Kind::kBool) {
      return raw != 0 ? 1 : 0;
    }
    return kind == Kind::kSigned ? raw ^ kSign : raw;
  }

  FGC_INLINE u64 encode_any(u64 raw) const {
    return with_width(width, [&](auto zero) -> u64 {
      using Raw = decltype(zero);
      return encode<Raw>(static_cast<Raw>(raw));
    });
  }

  FGC_INLINE u64 sign_bit() const { return u64{1} << (8 * width - 1); }
  // What an integer's bits are flipped by to give its code.
  FGC_INLINE u64 flip() const { return kind == Kind::kSigned ? sign_bit() : 0; }

  FGC_INLINE bool is_nan(u64 code) const {
    return kind == Kind::kFloat && code == low_mask(8 * width);
  }

  // For the bits of a float.
  template <class Raw>
  FGC_INLINE bool holds_nan(Raw raw) const {
    return static_cast<Raw>(raw << 1) > static_cast<Raw>(largest << 1);
  }

  // Float codes lose the sign of zero and the payload of NaN, so they decode only if the zero is
  // known.
  FGC_INLINE bool decodable() const { return kind != Kind::kFloat || zero != Zero::kUnknown; }

  FGC_INLINE Codec with_zero(bool negative) const {
    return {width, kind, largest, negative ? Zero::kNegative : Zero::kPositive};
  }

  // The top code of a float gives some NaN.
  template <class W = u64>
  FGC_INLINE W decode(std::type_identity_t<W> code) const {
    if (kind != Kind::kFloat) {
      return code ^ static_cast<W>(flip());
    }
    const W sign = static_cast<W>(sign_bit());
    return code < sign + (zero == Zero::kNegative ? 1 : 0) ? (sign - code) | sign : code - sign;
  }
};

// The codec's notion of equality, applied to all the elements of a 64-bit word at once.
class Folder {
 public:
  FGC_INLINE explicit Folder(const Codec& codec) : kind_(codec.kind), top_(8 * codec.width - 1) {
    const u64 ones = with_width(codec.width, [](auto zero) {
      return kMaxKey / low_mask(8 * static_cast<int>(sizeof zero));
    });
    signs_ = ones << top_;
    nan_bias_ = kind_ == Kind::kFloat ? ~signs_ - ones * codec.largest : 0;
  }

  FGC_INLINE Kind kind() const { return kind_; }

  // True when equal elements can have different bits.
  FGC_INLINE bool folds() const { return kind_ == Kind::kFloat || kind_ == Kind::kBool; }

  // The top bit of each element that is a NaN.
  FGC_INLINE u64 nans(u64 word) const { return ((word & ~signs_) + nan_bias_) & signs_; }

  // Gives equal elements equal bits. The result encodes to the same codes as the word.
  FGC_INLINE u64 fold(u64 word) const {
    if (kind_ == Kind::kFloat) {
      return fold_floats(word);
    }
    return kind_ == Kind::kBool ? fold_bools(word) : word;
  }

  FGC_INLINE u64 fold_floats(u64 word) const {
    const u64 nan = nans(word);
    return fold_zeros(word) | nan | (nan - (nan >> top_));
  }

  // Enough for floats that are not NaN.
  FGC_INLINE u64 fold_zeros(u64 word) const { return word & (~signs_ | nonzero(word)); }

  FGC_INLINE u64 fold_bools(u64 word) const { return (nonzero(word) | (word & signs_)) >> 7; }

 private:
  // The top bit of each element that has another bit set.
  FGC_INLINE u64 nonzero(u64 word) const { return ((word & ~signs_) + ~signs_) & signs_; }

  Kind kind_;
  int top_;
  u64 signs_;
  u64 nan_bias_;
};

}  // namespace flaggems_cpp
