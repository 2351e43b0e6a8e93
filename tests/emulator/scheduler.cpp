// Runs a kernel's threads as fibers. Each warp, and then each block, runs as far ahead as its
// barriers allow, in an order that changes, so that a missing barrier shows as a wrong result.
#undef _FORTIFY_SOURCE  // It refuses jumps between stacks.
#include <ucontext.h>

#include <csetjmp>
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

struct Barrier {
  unsigned arrived = 0;
  unsigned round = 0;
};

struct Warp {
  Barrier barrier;
  Lanes values[2];
};

struct Block {
  Barrier barrier;
  bool any[2] = {};
  std::vector<Warp> warps;
  std::vector<uint4> shared;
};

struct Fiber {
  std::unique_ptr<char[]> stack;
  std::jmp_buf place;
  const Barrier* waits_at = nullptr;
  unsigned round = 0;
  bool done = false;

  bool ready() const { return !done && (waits_at == nullptr || waits_at->round != round); }
};

struct State {
  std::deque<Fiber> fibers;
  std::jmp_buf scheduler;
  u32 turns = 0;
  const std::function<void()>* kernel = nullptr;
  Barrier grid;
  Fiber* fiber = nullptr;
  Block* block = nullptr;
} state;  // NOLINT(bugprone-throwing-static-initialization)

// NOLINTBEGIN(modernize-avoid-setjmp-longjmp): swapcontext makes a system call at every switch.
__attribute__((noinline)) void switch_to(std::jmp_buf from, std::jmp_buf to) {
  if (_setjmp(from) == 0) {
    _longjmp(to, 1);
  }
}

void fiber_main() {
  while (true) {
    switch_to(state.fiber->place, state.scheduler);
    (*state.kernel)();
    state.fiber->done = true;
  }
}

void add_fiber() {
  state.fiber = &state.fibers.emplace_back();
  state.fiber->stack = std::make_unique_for_overwrite<char[]>(kStackBytes);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = state.fiber->stack.get(), .ss_size = kStackBytes};
  makecontext(&context, fiber_main, 0);
  if (_setjmp(state.scheduler) == 0) {
    setcontext(&context);
  }
}
// NOLINTEND(modernize-avoid-setjmp-longjmp)

void wait(Barrier& barrier, unsigned threads) {
  if (++barrier.arrived == threads) {
    barrier = {0, barrier.round + 1};
    return;
  }
  state.fiber->waits_at = &barrier;
  state.fiber->round = barrier.round;
  switch_to(state.fiber->place, state.scheduler);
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

void run_together(unsigned first_block, unsigned count, std::size_t shared_bytes) {
  const unsigned threads = blockDim.x;
  while (state.fibers.size() < std::size_t{count} * threads) {
    add_fiber();
  }
  const auto used = state.fibers.begin() + std::ptrdiff_t{count} * threads;
  std::for_each(state.fibers.begin(), used, [](Fiber& fiber) {
    fiber.done = false;
    fiber.waits_at = nullptr;
  });
  constexpr unsigned kJunk = 0xa5c3a5c3;
  std::vector<Block> blocks(
      count, {{},
              {},
              std::vector<Warp>(threads / 32),
              std::vector((shared_bytes + 15) / 16, uint4{kJunk, kJunk, kJunk, kJunk})});
  run_while_able(count, [&](unsigned block) {
    state.block = &blocks[block];
    blockIdx.x = first_block + block;
    flaggems_cpp::cuda::block_shared = reinterpret_cast<uint4(*)[]>(state.block->shared.data());
    return run_while_able(threads / 32, [&](unsigned warp) {
      return run_while_able(32, [&](unsigned lane) {
        threadIdx.x = 32 * warp + lane;
        state.fiber = &state.fibers[block * threads + threadIdx.x];
        if (!state.fiber->ready()) {
          return false;
        }
        state.fiber->waits_at = nullptr;
        switch_to(state.scheduler, state.fiber->place);
        return true;
      });
    });
  });
  if (!std::all_of(state.fibers.begin(), used, [](const Fiber& fiber) { return fiber.done; })) {
    state.fibers.clear();
    state.grid = {};
    throw std::logic_error("the emulated kernel's threads wait at different barriers");
  }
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

void sync_grid() {
  wait(state.grid, gridDim.x * blockDim.x);
}

void run(unsigned blocks, unsigned threads, std::size_t shared_bytes, bool cooperative,
         const std::function<void()>& kernel) {
  gridDim.x = blocks;
  blockDim.x = threads;
  state.kernel = &kernel;
  const unsigned together = cooperative ? blocks : 1;
  for (unsigned block = 0; block < blocks; block += together) {
    run_together(block, together, shared_bytes);
  }
}

}  // namespace emulator
