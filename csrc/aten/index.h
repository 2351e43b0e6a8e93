// The owner of an Index's memory, which keeps it safe across threads, streams and CUDA graphs.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Event.h>

#include <atomic>
#include <mutex>
#include <shared_mutex>

#include "core/slice_set.h"

namespace flaggems_cpp::aten {

// An index's ids lie below `end`, and `size` of them are in use.
struct Extent {
  i64 end;
  i64 size;
};

class Index {
 public:
  // `like` has no slices, and fixes their dtype, device and shape.
  Index(const at::Tensor& like, bool equal_nan);
  Index(const Index&) = delete;
  Index& operator=(const Index&) = delete;
  ~Index();

  // Each stores the new extent before another change can begin, and changes nothing if it fails.
  // The first returns the slices' ids, and if asked whether each is new.
  std::tuple<at::Tensor, at::Tensor> add(const at::Tensor& slices, bool tell_new, Extent& extent);
  at::Tensor remove(const at::Tensor& slices, Extent& extent);
  // Gives an empty index these slices at these ascending ids. It does not notice equal ones.
  void restore(const at::Tensor& slices, const at::Tensor& ids, Extent& extent);

  // These see the ids below `end`.
  at::Tensor find(const at::Tensor& queries, i64 end);
  at::Tensor values(i64 end);
  at::Tensor ids(i64 end);
  at::Tensor take(const at::Tensor& ids, i64 end);

 private:
  struct Memory {
    at::Tensor slices;  // A row for each slice that there is room for.
    at::Tensor slots;
    c10::Stream stream;                         // The one that it was allocated on.
    mutable std::atomic<bool> captured{false};  // By a graph, for which it must stay as it is.
  };

  struct State {
    std::shared_ptr<const Memory> memory;  // Null while the index is empty.
    i64 end = 0;
    at::Tensor holes;    // The freed ids as int32, ascending. Undefined if there are none.
    i64 tombstones = 0;  // The table's entries for removed slices.

    i64 hole_count() const { return holes.defined() ? holes.numel() : 0; }
  };

  // A state that nobody overwrites while this lasts.
  struct Reading : State {
    std::shared_lock<std::shared_mutex> lock;
  };

  // Keeps readers away from memory that is being overwritten.
  struct Exclusion {
    std::unique_lock<std::mutex> from_starting;
    std::unique_lock<std::shared_mutex> from_going_on;
  };

  class Growth;

  // Checks the input, and returns the dims before its slices' own.
  at::IntArrayRef check(const at::Tensor& input, const char* name) const;
  at::Tensor as_rows(const at::Tensor& input, at::IntArrayRef leading) const;

  // The state, made safe to read on the current stream. It needs the mutex.
  State for_this_stream();
  Reading read(i64 end);
  // The state, once no stream reads it any more, or a copy if a graph does.
  State to_overwrite(Exclusion& exclusion);
  void commit(State state, Exclusion& exclusion, Extent& extent);

  at::Tensor ids_in(const State& state) const;
  at::Tensor slices_at(const State& state, const at::Tensor& ids) const;
  at::Tensor as_integers(const at::Tensor& slices) const;
  SliceSet set_of(const State& state) const;
  c10::Stream current_stream() const;

  at::Tensor like_;
  at::IntArrayRef slice_shape_;
  Codec codec_;
  // Slices without elements are all equal, and are kept as one zero each.
  i64 row_elements_;
  bool equal_nan_;

  std::mutex writing_;        // Held for the whole of a change.
  std::shared_mutex in_use_;  // Shared by readers, who take it under the mutex.
  std::mutex mutex_;          // Guards the rest.
  State state_;
  c10::Event written_;  // Follows the last change, on that one's stream.
  c10::Stream writer_;
  std::vector<c10::Stream> readers_;  // Since memory was last overwritten.
};

}  // namespace flaggems_cpp::aten
