// How a running stage sends its answer to the host.
#pragma once

#include <cstring>

#include "cuda/runtime/signals.cuh"

namespace flaggems_cpp::cuda {

// An answer travels as words that each hold 32 of its bits and a mark, so that the host needs no
// fence to tell when it is whole.
inline constexpr u32 kAnswerWords = 12;
inline constexpr u64 kWordSent = u64{1} << 32;

template <class Answer>
class Reply {
 public:
  static constexpr u32 kWords = sizeof(Answer) / 4;
  static_assert(kWords <= kAnswerWords && sizeof(Answer) % sizeof(u32) == 0);

  // Null if nobody asked.
  FGC_INLINE explicit Reply(volatile u64* words) : words_(words) {}

  // Any threads may call this. The answer is that of the first block's first thread.
  FGC_DEVICE void send(const Answer& answer) const {
    if (blockIdx.x == 0 && threadIdx.x == 0) {
      send_alone(answer);
    }
  }

  // For the one thread of the grid that knows it.
  FGC_DEVICE void send_alone(const Answer& answer) const {
    if (words_ != nullptr) {
      u32 parts[kWords];
      memcpy(parts, &answer, sizeof answer);
      FGC_UNROLL
      for (u32 k = 0; k < kWords; ++k) {
        words_[k] = kWordSent | parts[k];
      }
    }
  }

  FGC_INLINE Answer read() const {
    u32 parts[kWords];
    FGC_UNROLL
    for (u32 k = 0; k < kWords; ++k) {
      parts[k] = static_cast<u32>(words_[k]);
    }
    Answer answer;
    memcpy(&answer, parts, sizeof answer);
    return answer;
  }

 private:
  volatile u64* words_;
};

}  // namespace flaggems_cpp::cuda
