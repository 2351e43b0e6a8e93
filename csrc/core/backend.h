// What the ATen layer asks of a back end, and what it lends to one.
#pragma once

#include <exception>
#include <utility>

#include "core/slice_view.h"
#include "core/strategy.h"

namespace flaggems_cpp {

// One call of the unique family, on at least one slice of at least one element.
struct Request {
  bool sorted = true;
  bool equal_nan = false;
  bool consecutive = false;  // Only adjacent slices form groups.
  bool indices = false;
  bool counts = false;
  bool may_decline = false;  // See Declined.
  i64* inverse = nullptr;    // One entry per slice, if wanted.
  i64* order = nullptr;      // Likewise; comes with the groups' offsets.

  // The values are laid out as (length / inner, groups, inner).
  i64 inner = 0;

  // If num_unique is set, the outputs have exactly `size` groups and the host does not wait.
  i64* num_unique = nullptr;
  i64 size = 0;
  Chunk fill{};  // The padding value, repeated.

  FGC_INLINE bool padded() const { return num_unique != nullptr; }
  // True if it asks only for sorted values, their inverse and their counts.
  FGC_INLINE bool by_value() const {
    return sorted && !consecutive && !indices && order == nullptr && !padded();
  }
  // The groups from this number on are cut off.
  FGC_INLINE u32 group_limit() const {
    return padded() ? static_cast<u32>(min(size, kSliceLimit)) : kNone;
  }
};

// Thrown, where the request allows it, by a back end that finds that stock's kernel is faster.
struct Declined : std::exception {};

// The outputs whose size depends on the number of groups; null where not wanted.
struct GroupOutputs {
  char* values;
  i64* indices;
  i64* counts;
  i64* offsets;  // One entry more than there are groups.
};

// Memory and tracing for one call. Only the calling thread may use it.
class Context {
 public:
  Context() = default;
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  virtual ~Context() = default;

  // Both throw when memory runs out. Outputs replace those of an earlier call.
  virtual void* allocate(std::size_t bytes) = 0;
  virtual GroupOutputs allocate_outputs(i64 capacity) = 0;
  virtual void release(void* memory) noexcept = 0;

  // Opens a profiler range that lasts until the next one, or the end of the call.
  virtual void announce(Strategy strategy) = 0;
};

// Uninitialised scratch memory from a context.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  Buffer(Context& context, std::size_t count)
      : context_(&context),
        data_(count == 0 ? nullptr : static_cast<T*>(context.allocate(count * sizeof(T)))) {}
  Buffer(Buffer&& other) noexcept
      : context_(other.context_), data_(std::exchange(other.data_, nullptr)) {}
  Buffer& operator=(Buffer&& other) noexcept {
    std::swap(context_, other.context_);
    std::swap(data_, other.data_);
    return *this;
  }
  ~Buffer() {
    if (data_ != nullptr) {
      context_->release(data_);
    }
  }

  T* get() const { return data_; }
  T& operator[](std::size_t i) const { return data_[i]; }

 private:
  Context* context_ = nullptr;
  T* data_ = nullptr;
};

// One call of torch.isin. Both views have slices, of one element. A NaN is never found.
struct Membership {
  SliceView elements;
  SliceView tests;
  bool invert;
  bool* found;  // One entry per element.
};

// A (2, count) matrix of integers in which each column joins two items.
struct Pairs {
  SliceView view;  // One slice per side.

  FGC_INLINE i64 count() const { return view.length; }

  // Negative items come back above every valid one.
  template <class Raw>
  FGC_INLINE u64 item(int side, i64 pair) const {
    const Raw raw = load<Raw>(view.data + side * view.slice_stride + pair * view.element_stride);
    const bool negative = view.codec.kind == Kind::kSigned && (raw >> (8 * sizeof(Raw) - 1)) != 0;
    return negative ? kMaxKey : raw;
  }
};

}  // namespace flaggems_cpp
