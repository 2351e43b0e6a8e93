// The runner for large inputs: the driver runs on the host, and each stage is a kernel of its own.
#pragma once

#include <utility>

#include "cuda/runtime/launch.cuh"
#include "cuda/runtime/mailbox.h"

namespace flaggems_cpp::cuda {

// Words that a runner zeroes before the first stage.
struct Cleared {
  u32* words = nullptr;
  u32 count = 0;

  FGC_DEVICE void clear(u32 threads) const {
    for (u32 i = threadIdx.x; i < count; i += threads) {
      words[i] = 0;
    }
  }
};

template <class Stage>
inline constexpr u32 kResidentBlocks = resident_blocks(Stage::kTraits);

template <class Stage>
__global__ void __launch_bounds__(Stage::kTraits.threads, kResidentBlocks<Stage>)
    stage_kernel(const __grid_constant__ Stage stage, u64* answer, Cleared cleared) {
  await_previous_kernel();
  if constexpr (Stage::kTraits.scope != Scope::kGrid) {
    cleared.clear(blockDim.x);
    sync_block();
  }
  run_stage(stage, blockIdx.x, gridDim.x, kReservedSharedBytes, blockIdx.x == 0 ? answer : nullptr);
}

// A stage that does nothing. In the resident kernel it is a barrier, and as the first launch it
// clears the words on its way, as any stage of one block would.
struct Idle {
  static constexpr Traits kTraits{"idle", kThreads, 1, Scope::kEachBlock};

  FGC_DEVICE void run(Grid /*grid*/) const {}
};

// A kernel that overlaps the one before inherits its split between shared memory and L1.
template <class Stage>
bool needs_cache([[maybe_unused]] const Stage& stage) {
  if constexpr (requires { stage.needs_cache(); }) {
    return stage.needs_cache();
  } else {
    return false;
  }
}

class Launcher {
 public:
  static constexpr bool kResident = false;
  // For a stage that is quickest with the most threads that a block can have.
  static constexpr u32 kWidestBlock = 1024;

  explicit Launcher(const Device& device, Cleared cleared = {})
      : device_(device), mailbox_(device.stream), cleared_(cleared) {}

  // Runs a stage after all earlier ones.
  template <class Stage>
  void operator()(const Stage& stage) {
    constexpr Traits kTraits = Stage::kTraits;
    u32 blocks = 1;
    if constexpr (kTraits.scope == Scope::kGrid) {
      if (cleared_.count != 0) {
        (*this)(Idle{});
      }
      blocks = stage.blocks(min(kTraits.per_multiprocessor * device_.multiprocessors, kMaxBlocks));
    }
    u64* answer = nullptr;
    if constexpr (HasAnswer<Stage>) {
      answer = mailbox_.open(Reply<typename Stage::Answer>::kWords);
    }
    const u32 shared = kReservedSharedBytes + shared_bytes_of(stage);
    const bool follows = std::exchange(overlaps_, true) && !needs_cache(stage);
    ++steps_;
    launch<stage_kernel<Stage>>(device_, {blocks, kTraits.threads, shared, follows}, stage, answer,
                                std::exchange(cleared_, {}));
  }

  // Runs a stage that is independent of the one before.
  template <class Stage>
  void beside(const Stage& stage) {
    (*this)(stage);
  }

  // The next stage does not start before the earlier ones have ended.
  void wait_for_all() { overlaps_ = false; }

  // Waits for the answer of the last stage that has one. Later stages keep the GPU busy meanwhile.
  template <class Answer>
  Answer answer() {
    return Reply<Answer>(mailbox_.wait()).read();
  }

  template <class Stage>
  auto ask(const Stage& stage) {
    (*this)(stage);
    return answer<typename Stage::Answer>();
  }

  // For a Flag: a stamp that no earlier stage has had.
  u32 stamp() const { return steps_ + 1; }

  // Blocks of the usual size that run at once.
  u32 blocks() const { return 4 * device_.multiprocessors; }
  u32 multiprocessors() const { return device_.multiprocessors; }
  // The most that a stage may have.
  u32 shared_bytes() const { return device_.shared_bytes - kReservedSharedBytes; }

 private:
  Device device_;
  Mailbox mailbox_;
  Cleared cleared_;
  u32 steps_ = 0;
  bool overlaps_ = false;
};

}  // namespace flaggems_cpp::cuda
