// An array in global memory. It is a bare pointer, except in the checked build.
#pragma once

#include <type_traits>

#include "cuda/runtime/check.h"

namespace flaggems_cpp::cuda {

// A set of a call's phases, one bit each.
using Phases = u32;

// What the checked build knows about a span.
struct Bounds {
  u64 length;
  const char* name;  // In host memory.
  Phases lifetime;
  const Phases* now;  // The phase that the call is in; null if the span outlives the call.

  FGC_INLINE void check(u64 index) const {
#ifdef __CUDA_ARCH__
    const char* const known_as = "a span";
#else
    const char* const known_as = name;
#endif
    if (index >= length) {
      fail(known_as, index, "the index is out of bounds");
    }
    if (now != nullptr && (*now & lifetime) == 0) {
      fail(known_as, *now, "used in a phase outside its lifetime");
    }
  }
};

template <class T>
class Span {
 public:
  Span() = default;
  FGC_INLINE Span(T* data, [[maybe_unused]] const Bounds& bounds) : data_(data) {
#ifdef FLAGGEMS_CPP_CHECKED
    bounds_ = bounds;
#endif
  }
  FGC_INLINE Span(T* data, u64 length) : Span(data, Bounds{length, "an output", 0, nullptr}) {}

  // False for an array that is not wanted.
  FGC_INLINE explicit operator bool() const { return data_ != nullptr; }
  FGC_INLINE T* data() const { return data_; }

  FGC_INLINE T& operator[](u64 index) const {
#ifdef FLAGGEMS_CPP_CHECKED
    bounds_.check(index);
#elif defined(__CUDA_ARCH__)
    __builtin_assume(__isGlobal(data_));
#endif
    return data_[index];
  }

  // The part from `offset` on.
  FGC_INLINE Span from(u64 offset) const {
    Bounds rest = bounds();
    FGC_ASSERT(offset <= rest.length);
    rest.length -= offset;
    return {data_ + offset, rest};
  }

  // The same bytes as another type.
  template <class U>
  FGC_INLINE Span<U> as() const {
    Bounds same = bounds();
    same.length = same.length * sizeof(T) / sizeof(U);
    return {reinterpret_cast<U*>(data_), same};
  }

  // This span, or one that is not wanted.
  FGC_INLINE Span only_if(bool wanted) const { return wanted ? *this : Span{}; }

  FGC_INLINE Bounds bounds() const {
#ifdef FLAGGEMS_CPP_CHECKED
    return bounds_;
#else
    return {};
#endif
  }

 private:
  T* data_ = nullptr;
#ifdef FLAGGEMS_CPP_CHECKED
  Bounds bounds_{};
#endif
};

}  // namespace flaggems_cpp::cuda
