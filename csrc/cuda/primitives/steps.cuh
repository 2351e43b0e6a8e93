// Runs a loop of dependent steps inside one kernel, for work whose length depends on the data.
//
// Every step is cut into at most as many tasks as the grid has blocks, which take them by ticket. A
// block waits only for tasks with earlier tickets, which running blocks hold. So unlike a barrier
// over the grid, this ends however few blocks the GPU has room for, and a block that starts late
// joins in wherever the others are.
#pragma once

#include <cuda/atomic>

#include "cuda/runtime/stage.cuh"

namespace flaggems_cpp::cuda {

// In global memory, starting from zeros. A State says what a step does, and has ended() and
// `tasks`.
template <class State>
struct StepQueue {
  alignas(128) u32 tickets;
  alignas(128) u32 tasks_done;
  // The tickets up to the end of the step that may run, from the second on. kNone after the last.
  alignas(128) u32 released;
  State state;  // That step's.
};

// In shared memory.
template <class State>
struct HeldTask {
  State state;
  u32 ticket;
  u32 released;
};

// Calls work(state, grid) with the whole block for each task that it takes. Once a step is done,
// one thread calls advance(state) for the state of the next, and sees all that the step wrote.
template <class State, class Work, class Advance>
FGC_DEVICE void run_steps(StepQueue<State>& queue, HeldTask<State>& held, const State& first,
                          Work work, Advance advance) {
  using Word = ::cuda::atomic_ref<u32, ::cuda::thread_scope_device>;
  FGC_NO_UNROLL
  for (;;) {
    if (threadIdx.x == 0) {
      const u32 ticket = atomicAdd(&queue.tickets, 1U);
      u32 released = first.tasks;
      if (ticket >= released) {
        while ((released = Word(queue.released).load(::cuda::memory_order_acquire)) <= ticket) {
          __nanosleep(20);
        }
      }
      held = {ticket < first.tasks ? first : queue.state, ticket, released};
    }
    __syncthreads();
    if (held.released == kNone) {
      break;
    }
    work(held.state, Grid{held.ticket + held.state.tasks - held.released, held.state.tasks});
    __syncthreads();
    if (threadIdx.x == 0 &&
        Word(queue.tasks_done).fetch_add(1, ::cuda::memory_order_acq_rel) + 1 == held.released) {
      const State next = advance(held.state);
      queue.state = next;
      Word(queue.released)
          .store(next.ended() ? kNone : held.released + next.tasks, ::cuda::memory_order_release);
    }
  }
}

}  // namespace flaggems_cpp::cuda
