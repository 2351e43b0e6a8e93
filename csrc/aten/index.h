// The owner of an Index's memory, which keeps it safe across threads, streams and CUDA graphs.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Event.h>

#include <mutex>

#include "core/slice_set.h"

namespace flaggems_cpp::aten {

class Index {
 public:
  // `like` has no slices, and fixes their dtype, device and shape.
  Index(const at::Tensor& like, bool equal_nan);
  Index(const Index&) = delete;
  Index& operator=(const Index&) = delete;
  ~Index();

  // Returns the slices' ids, and stores the new length before another add can begin.
  at::Tensor add(const at::Tensor& slices, i64& length);

  // Both see the first `length` slices.
  at::Tensor find(const at::Tensor& queries, i64 length);
  at::Tensor values(i64 length);

 private:
  struct Memory {
    at::Tensor slices;  // A row for each slice that there is room for.
    at::Tensor slots;
    c10::Stream stream;  // The one that it was allocated on.
  };

  struct State {
    std::shared_ptr<const Memory> memory;  // Null while the index is empty.
    i64 length = 0;
  };

  class Growth;

  // Checks the input, and returns the dims before its slices' own.
  at::IntArrayRef check(const at::Tensor& input, const char* name, bool one_leading_dim) const;
  at::Tensor as_rows(const at::Tensor& input, at::IntArrayRef leading) const;

  // The state, cut to a length, and made safe to read on the current stream.
  State acquire(i64 length);
  SliceSet set_of(const State& state) const;
  c10::Stream current_stream() const;

  at::Tensor like_;
  at::IntArrayRef slice_shape_;
  Codec codec_;
  // Slices without elements are all equal, and are kept as one zero each.
  i64 row_elements_;
  bool equal_nan_;

  std::mutex adding_;  // Held for the whole of an add.
  std::mutex mutex_;   // Guards the rest, and is held only briefly.
  State state_;
  c10::Event written_;  // Follows the last add, on that one's stream.
  c10::Stream writer_;
};

}  // namespace flaggems_cpp::aten
