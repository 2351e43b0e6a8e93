// Sharing work out among threads, and fetching memory ahead of it.
#pragma once

#include <atomic>
#include <vector>

#include "cpu/backend.h"
#include "cpu/vectors.h"

namespace flaggems_cpp::cpu {

// What every stage needs: memory and threads.
struct Machine {
  Context& context;
  Device device;

  Machine single_threaded() const { return {context, {1, device.run}}; }

  template <class T>
  Buffer<T> buffer(u64 count) const {
    return Buffer<T>(context, count);
  }

  // Calls f(task) for each task, handing them to threads as these come free. A thread always starts
  // with the same one, so that one step finds in its cache what the step before has written.
  template <class F>
  void for_tasks(i64 tasks, F f) const {
    if (tasks <= 1 || device.threads == 1) {
      for (i64 task = 0; task < tasks; ++task) {
        f(task);
      }
      return;
    }
    const int workers = static_cast<int>(min<i64>(tasks, device.threads));
    std::atomic<i64> next{workers};
    auto work = [&](int worker) {
      for (i64 task = worker; task < tasks; task = next++) {
        f(task);
      }
    };
    device.run(
        workers,
        [](void* argument, int worker) { (*static_cast<decltype(work)*>(argument))(worker); },
        &work);
  }
};

// Items cut into one range per task.
class Ranges {
 public:
  // `cost` is roughly the nanoseconds per item.
  Ranges(const Machine& machine, i64 items, i64 cost, i64 most_tasks = kSliceLimit)
      : machine_(machine),
        items_(items),
        tasks_(clamp<i64>(items / ceil_div<i64>(tuning.task_work, max<i64>(cost, 1)), 1,
                          clamp<i64>(most_tasks, 1, machine.device.threads))) {}

  i64 tasks() const { return tasks_; }
  i64 begin(i64 task) const { return items_ / tasks_ * task + min(task, items_ % tasks_); }

  // Calls f(task, begin, end).
  template <class F>
  void each(F f) const {
    machine_.for_tasks(tasks_, [&](i64 task) { f(task, begin(task), begin(task + 1)); });
  }

  // Calls f(item).
  template <class F>
  void each_item(F f) const {
    each([&](i64 /*task*/, i64 begin, i64 end) {
      for (i64 item = begin; item < end; ++item) {
        f(item);
      }
    });
  }

  // The exclusive prefix sums of count(begin, end) over the tasks, and then the total.
  template <class Count>
  std::vector<u32> scan(Count count) const {
    std::vector<u32> sums(tasks_ + 1);
    each([&](i64 task, i64 begin, i64 end) { sums[task + 1] = count(begin, end); });
    for (i64 task = 0; task < tasks_; ++task) {
      sums[task + 1] += sums[task];
    }
    return sums;
  }

 private:
  const Machine& machine_;
  i64 items_;
  i64 tasks_;
};

// Roughly the nanoseconds that it takes to read a slice.
inline i64 slice_cost(const SliceView& view) {
  return 2 + (view.dense() ? view.slice_bytes() / 16 : view.length);
}

// How far ahead loops fetch what they will touch at random.
inline constexpr i64 kPrefetchDistance = 32;

inline constexpr i64 kLineBytes = 64;

// Fetches a line for each kLineBytes of a row. The end of an unaligned row may lie in one more.
template <class T>
FGC_INLINE void prefetch_row(const T* row, i64 width) {
  constexpr i64 kLine = kLineBytes / sizeof(T);
#pragma GCC unroll 1
  for (i64 column = 0; column < width; column += kLine) {
    __builtin_prefetch(row + column);
  }
}

}  // namespace flaggems_cpp::cpu
