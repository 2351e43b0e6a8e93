// Runs a kernel's threads as fibers. Each warp, and then each block, runs as far ahead as its
// barriers allow, in an order that changes, so that a missing barrier shows as a wrong result.
// Only a few blocks run at once, so one that waits for a block that has not started hangs.
#include <ucontext.h>

#include <deque>
#include <memory>
#include <stdexcept>
#include <vector>

#include "core/portable.h"
#include "cuda_runtime.h"

namespace flaggems_cpp::cuda {
uint4 (*block_shared)[];  // NOLINT(misc-use-internal-linkage): see dynamic_shared.
}  // namespace flaggems_cpp::cuda

namespace emulator {
namespace {

using flaggems_cpp::scramble;
using flaggems_cpp::u32;

constexpr std::size_t kStackBytes = (64 << 10) + 192;

constexpr unsigned kResidentBlocks = 3;
// Threads that have slept this often while nothing else moved are taken to hang.
constexpr unsigned kLongestSleep = 100'000;

// Where a fiber goes on. The compiler's own jumps are quick, and no sanitizer intercepts them.
using Place = void* [5];

struct Barrier {
  unsigned arrived = 0;
  unsigned round = 0;
};

struct Warp {
  Barrier barrier;
  Lanes values[2];
};

struct Block {
  unsigned number = 0;
  unsigned running = 0;  // Threads.
  Barrier barrier;
  bool any[2] = {};
  std::vector<Warp> warps;
  std::vector<uint4> shared;
};

struct Fiber {
  std::unique_ptr<char[]> stack;
  Place place;
  const Barrier* waits_at = nullptr;
  unsigned round = 0;
  bool done = false;

  bool ready() const { return !done && (waits_at == nullptr || waits_at->round != round); }
};

struct State {
  std::deque<Fiber> fibers;
  Place scheduler;
  u32 turns = 0;
  const std::function<void()>* kernel = nullptr;
  Barrier clock;
  unsigned slept = 0;
  Fiber* fiber = nullptr;
  Block* block = nullptr;
} state;  // NOLINT(bugprone-throwing-static-initialization)

__attribute__((noinline)) void jump_to(Place to) {
  __builtin_longjmp(to, 1);
}

__attribute__((noinline)) void switch_to(Place from, Place to) {
  if (__builtin_setjmp(from) == 0) {
    jump_to(to);
  }
}

void fiber_main() {
  while (true) {
    switch_to(state.fiber->place, state.scheduler);
    (*state.kernel)();
    state.fiber->done = true;
    --state.block->running;
  }
}

__attribute__((noinline)) void add_fiber() {
  state.fiber = &state.fibers.emplace_back();
  state.fiber->stack = std::make_unique_for_overwrite<char[]>(kStackBytes);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = state.fiber->stack.get(), .ss_size = kStackBytes};
  makecontext(&context, fiber_main, 0);
  if (__builtin_setjmp(state.scheduler) == 0) {
    setcontext(&context);
  }
}

void wait_for(const Barrier& barrier) {
  state.fiber->waits_at = &barrier;
  state.fiber->round = barrier.round;
  switch_to(state.fiber->place, state.scheduler);
}

void wait(Barrier& barrier, unsigned threads) {
  if (++barrier.arrived == threads) {
    barrier = {0, barrier.round + 1};
    state.slept = 0;
  } else {
    wait_for(barrier);
  }
}

// Calls step(i) for all i < count, from a random one on, until none gets any further.
template <class Step>
bool run_while_able(unsigned count, Step step) {
  bool ran = false;
  for (unsigned i = scramble(++state.turns) % count, idle = 0; idle < count; i = (i + 1) % count) {
    const bool stepped = step(i);
    idle = stepped ? 0 : idle + 1;
    ran = ran || stepped;
  }
  return ran;
}

Fiber& fiber_at(unsigned seat, unsigned thread) {
  return state.fibers[seat * blockDim.x + thread];
}

Block start_block(unsigned seat, unsigned number, std::size_t shared_bytes) {
  while (state.fibers.size() < std::size_t{seat + 1} * blockDim.x) {
    add_fiber();
  }
  for (unsigned thread = 0; thread < blockDim.x; ++thread) {
    fiber_at(seat, thread).done = false;
    fiber_at(seat, thread).waits_at = nullptr;
  }
  constexpr unsigned kJunk = 0xa5c3a5c3;
  return {.number = number,
          .running = blockDim.x,
          .warps = std::vector<Warp>(blockDim.x / 32),
          .shared = std::vector((shared_bytes + 15) / 16, uint4{kJunk, kJunk, kJunk, kJunk})};
}

bool run_block(unsigned seat, Block& block) {
  state.block = &block;
  blockIdx.x = block.number;
  flaggems_cpp::cuda::block_shared = reinterpret_cast<uint4(*)[]>(block.shared.data());
  return block.running != 0 && run_while_able(blockDim.x / 32, [&](unsigned warp) {
           return run_while_able(32, [&](unsigned lane) {
             threadIdx.x = 32 * warp + lane;
             state.fiber = &fiber_at(seat, threadIdx.x);
             if (!state.fiber->ready()) {
               return false;
             }
             state.fiber->waits_at = nullptr;
             switch_to(state.scheduler, state.fiber->place);
             return true;
           });
         });
}

}  // namespace

const Lanes& exchange(std::uint64_t value) {
  Warp& warp = state.block->warps[threadIdx.x / 32];
  Lanes& values = warp.values[warp.barrier.round % 2];
  values[threadIdx.x % 32] = value;
  wait(warp.barrier, 32);
  return values;
}

bool sync_block(bool condition) {
  Barrier& barrier = state.block->barrier;
  bool& any = state.block->any[barrier.round % 2];
  any = (barrier.arrived != 0 && any) || condition;
  wait(barrier, blockDim.x);
  return any;
}

void sleep() {
  wait_for(state.clock);
}

void run(unsigned blocks, unsigned threads, std::size_t shared_bytes,
         const std::function<void()>& kernel) {
  gridDim.x = blocks;
  blockDim.x = threads;
  state.kernel = &kernel;
  std::vector<Block> seats(std::min(blocks, kResidentBlocks));
  unsigned started = 0;
  while (started < blocks || std::ranges::any_of(seats, &Block::running)) {
    for (unsigned seat = 0; seat < seats.size() && started < blocks; ++seat) {
      if (seats[seat].running == 0) {
        seats[seat] = start_block(seat, started++, shared_bytes);
        state.slept = 0;
      }
    }
    ++state.clock.round;
    if (!run_while_able(seats.size(),
                        [&](unsigned seat) { return run_block(seat, seats[seat]); }) ||
        ++state.slept > kLongestSleep) {
      state.fibers.clear();
      throw std::logic_error("the emulated kernel hangs");
    }
  }
}

}  // namespace emulator
