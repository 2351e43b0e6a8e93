// Packs the parts of a tuple into keys, and back.
#include "cpu/parallel.h"

namespace flaggems_cpp::cpu {
namespace {

// A word at a time, for as many rows as stay in L1.
void pack_rows(const TupleKeys job, u32 first, u32 end) {
  constexpr u32 kRows = 128;
  for (; first < end; first += kRows) {
    const u32 rows = min(end - first, kRows);
    for (i64 word = 0; word < job.words; ++word) {
      u64 bits[kRows] = {};
      job.each_piece(word, [&](const TuplePart part, i64 element, int shift) {
        part.with_type([&]<class Element>(Element /*zero*/) {
          for (u32 k = 0; k < rows; ++k) {
            bits[k] |= job.packed<Element>(
                part.view.codec, load<RawOf<Element>>(part.at(first + k, element)), shift);
          }
        });
      });
      const auto write = [&]<class Word>(Word* keys) {
        for (u32 k = 0; k < rows; ++k) {
          keys[(first + k) * job.row_words + word] = static_cast<Word>(bits[k] ^ job.flip());
        }
      };
      job.word_bytes == 4 ? write(reinterpret_cast<u32*>(job.keys))
                          : write(reinterpret_cast<u64*>(job.keys));
    }
  }
}

void unpack_rows(const TupleKeys job, u32 first, u32 end) {
  for (int k = 0; k < job.part_count; ++k) {
    const TuplePart& part = job.parts[k];
    part.with_type([&]<class Element>(Element /*zero*/) {
      for (u32 row = first; row < end; ++row) {
        for (i64 element = 0; element < part.view.length; ++element) {
          job.unpack<Element>(part, row, element);
        }
      }
    });
  }
}

}  // namespace

void pack_tuple(Context& context, const Device& device, const TupleKeys& job) {
  const Machine machine{context, device};
  Ranges(machine, job.rows, 2 * job.words).each([&](i64 /*task*/, i64 begin, i64 end) {
    (job.unpacks ? unpack_rows : pack_rows)(job, static_cast<u32>(begin), static_cast<u32>(end));
  });
}

}  // namespace flaggems_cpp::cpu
