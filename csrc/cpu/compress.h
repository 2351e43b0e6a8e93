// AVX-512's instructions that pack chosen lanes together, which no compiler finds in a plain loop.
#pragma once

#include "cpu/vectors.h"

#ifdef __x86_64__
#include <immintrin.h>

namespace flaggems_cpp::cpu {

// A vector of words. Use it only where vector_bytes() is 64, in functions that are FGC_AVX512.
template <class Word>
class Compressible {
 public:
  static constexpr i64 kLanes = 64 / sizeof(Word);

  Compressible() = default;
  FGC_AVX512 explicit Compressible(const Word* from) : words_(_mm512_loadu_si512(from)) {}
  FGC_AVX512 explicit Compressible(Word each)
      : words_(kWide ? _mm512_set1_epi64(each) : _mm512_set1_epi32(each)) {}

  // A bit for each lane.
  FGC_AVX512 u32 above(const Compressible& other) const {
    return kWide ? _mm512_cmpgt_epu64_mask(words_, other.words_)
                 : _mm512_cmpgt_epu32_mask(words_, other.words_);
  }

  // Writes the chosen lanes, and then anything until the vector is full.
  FGC_AVX512 void write_first(u32 chosen, Word* to) const {
    _mm512_storeu_si512(to, packed(chosen));
  }

  // Writes only the chosen lanes, which are `count`.
  FGC_AVX512 void write_only(u32 chosen, i64 count, Word* to) const {
    const u32 first = _bzhi_u32(kMaxU32, count);
    kWide ? _mm512_mask_storeu_epi64(to, first, packed(chosen))
          : _mm512_mask_storeu_epi32(to, first, packed(chosen));
  }

 private:
  static constexpr bool kWide = sizeof(Word) == 8;

  // AMD's processors take far longer to compress into memory, or into a register that is zeroed.
  FGC_AVX512 __m512i packed(u32 chosen) const {
    return kWide ? _mm512_mask_compress_epi64(words_, chosen, words_)
                 : _mm512_mask_compress_epi32(words_, chosen, words_);
  }

  __m512i words_;
};

}  // namespace flaggems_cpp::cpu
#endif
