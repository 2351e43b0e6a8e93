// Packs the parts of a tuple into the rows of one matrix, which sort and compare as the tuple does.
//
// The elements' codes follow one another as bits, the most significant first. Codes lose the sign
// of a zero, though, and make all NaNs equal. Where that would show, the words are floats, and a
// float takes one for itself. The codes of the others then leave out the top two bits of each word,
// which makes it a finite float that grows with them.
#pragma once

#include "core/floats.h"
#include "core/slice_view.h"

namespace flaggems_cpp {

struct TuplePart {
  SliceView view;  // Its floats have at least 16 bits.
  i64 first_bit;   // Counting only the bits that words have for codes.
  bool floats;     // Its elements are kept as floats, and not as codes.

  // Calls f with a zero of the type that the elements are kept as: a float, or an unsigned one.
  FGC_ANY_CALLEE
  template <class F>
  FGC_INLINE void with_type(F f) const {
    floats ? with_float(view.codec, f) : with_width(view.codec.width, f);
  }

  FGC_INLINE int bits_shift() const {
    return view.codec.kind == Kind::kBool ? 0 : 2 + bit_length(static_cast<u32>(view.codec.width));
  }
  FGC_INLINE char* at(u32 row, i64 element) const {
    return const_cast<char*>(view.data) + row * view.slice_stride + element * view.element_stride;
  }
};

// Some parts that start with a word, and the words that they fill.
struct TupleKeys {
  static constexpr int kMostParts = 8;

  TuplePart parts[kMostParts];
  int part_count;
  u32 rows;
  int word_bytes;
  int word_bits;  // Those for codes.
  i64 words;
  i64 row_words;  // Of the whole matrix.
  char* keys;     // The first word of these parts.
  bool unpacks;   // The parts are written, and not the keys.

  // Without floats the words are signed integers, whose top bit is the opposite of their code's.
  FGC_INLINE u64 flip() const { return word_bits == 64 ? u64{1} << 63 : 0; }

  // Calls f(part, element, shift) for the elements with bits in a word. A code goes
  // there after a shift to the left, which may be negative.
  template <class F>
  FGC_INLINE void each_piece(i64 word, F f) const {
    const i64 begin = word * word_bits;
    FGC_NO_UNROLL
    for (int k = 0; k < part_count; ++k) {
      const TuplePart& part = parts[k];
      const i64 from = begin - part.first_bit;
      if (from + word_bits <= 0) {
        return;
      }
      if (part.floats) {
        if (from < part.view.length * word_bits) {
          f(part, word_bytes == 4 ? from / 30 : from / 62, 0);
        }
        continue;
      }
      const int shift = part.bits_shift();
      const i64 end = min(((from + word_bits - 1) >> shift) + 1, part.view.length);
      FGC_NO_UNROLL
      for (i64 element = max<i64>(from, 0) >> shift; element < end; ++element) {
        f(part, element, static_cast<int>(from + word_bits - ((element + 1) << shift)));
      }
    }
  }

  // What an element adds to its word.
  template <class Element>
  FGC_INLINE u64 packed(const Codec& codec, Word<Element> raw, int shift) const {
    if constexpr (kIsFloat<Element>) {
      const auto value = widen(as_element<Element>(raw));
      return word_bytes == 4 ? same_bits<u32>(static_cast<float>(value))
                             : same_bits<u64>(static_cast<double>(value));
    } else {
      const u64 code = codec.encode<Element>(raw);
      return (shift < 0 ? code >> -shift : code << shift) & low_mask(word_bits);
    }
  }

  template <class Element>
  FGC_INLINE void unpack(const TuplePart& part, u32 row, i64 element) const {
    const auto word = [&](i64 k) -> u64 {
      const char* const at = keys + (row * row_words + k) * word_bytes;
      return word_bytes == 4 ? load<u32>(at) : load<u64>(at) ^ flip();
    };
    Element& out = *reinterpret_cast<Element*>(part.at(row, element));
    if constexpr (kIsFloat<Element>) {
      const u64 bits = word(part.first_bit / word_bits + element);
      out = narrow<Element>(
          word_bytes == 4 ? static_cast<Wide<Element>>(same_bits<float>(static_cast<u32>(bits)))
                          : static_cast<Wide<Element>>(same_bits<double>(bits)));
    } else {
      const int bits = 1 << part.bits_shift();
      const i64 end = part.first_bit + (element + 1) * bits;
      u64 code = 0;
      for (i64 k = (end - bits) / word_bits; k * word_bits < end; ++k) {
        const int shift = static_cast<int>((k + 1) * word_bits - end);
        code |= shift < 0 ? word(k) << -shift : word(k) >> shift;
      }
      out = static_cast<Element>((code & low_mask(bits)) ^ part.view.codec.flip());
    }
  }

 private:
  template <class Element>
  static FGC_INLINE Element as_element(Word<Element> raw) {
    if constexpr (sizeof(Element) == 2) {
      return Element{static_cast<u16>(raw)};
    } else {
      return same_bits<Element>(raw);
    }
  }
};

// The unsigned type of an element's width.
template <class Element>
using RawOf = std::conditional_t<sizeof(Element) == 2, u16,
                                 std::conditional_t<kIsFloat<Element>, Word<Element>, Element>>;

}  // namespace flaggems_cpp
