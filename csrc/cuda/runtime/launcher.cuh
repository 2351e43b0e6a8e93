// Launches a call's stages in order on its stream, and brings their answers to the host.
#pragma once

#include <utility>

#include "cuda/runtime/launch.cuh"
#include "cuda/runtime/mailbox.h"

namespace flaggems_cpp::cuda {

// Words that must be zero before a call's stages use them.
struct Cleared {
  u32* words = nullptr;
  u32 count = 0;
};

template <class Stage>
inline constexpr u32 kResidentBlocks = resident_blocks(Stage::kTraits);

template <class Stage>
__global__ void __launch_bounds__(Stage::kTraits.threads, kResidentBlocks<Stage>)
    stage_kernel(const __grid_constant__ Stage stage, Flag condition, u64* answer,
                 Cleared cleared) {
  await_previous_kernel();
  if constexpr (Stage::kTraits.scope != Scope::kGrid) {
    for (u32 i = threadIdx.x; blockIdx.x == 0 && i < cleared.count; i += blockDim.x) {
      cleared.words[i] = 0;
    }
  }
  if constexpr (Stage::kTraits.scope == Scope::kOneBlock) {
    __syncthreads();
  }
  if (condition.allows()) {
    run_stage(stage, answer);
  }
}

// Clears the words where the call's first stage cannot.
struct Idle {
  static constexpr Traits kTraits{kThreads, 1, Scope::kOneBlock};

  FGC_DEVICE void run(Grid /*grid*/) const {}
};

// Answers with a word that earlier stages have written.
struct ReadWord {
  static constexpr Traits kTraits{32, 1, Scope::kOneBlock};
  using Answer = u32;

  const u32* word;

  FGC_DEVICE void run(GridOf<32> /*grid*/, Reply<Answer> reply) const { reply.send(*word); }
};

// A kernel that overlaps the one before inherits its split between shared memory and L1.
template <class Stage>
concept MayNeedCache = requires(const Stage& stage) { stage.needs_cache(); };

class Launcher {
 public:
  explicit Launcher(const Device& device, Cleared cleared = {})
      : device_(device), mailbox_(device.stream), cleared_(cleared) {}

  // From now on the host never waits. Answers go to these words on the device instead.
  void keep_answers_in(u64* words) { kept_answers_ = words; }
  bool waits() const { return kept_answers_ == nullptr; }

  // Runs a stage after all earlier ones, and drops any answer.
  template <class Stage>
  void operator()(const Stage& stage) {
    start(stage, nullptr);
  }

  // Runs a stage for its answer, which must be read before the next stage is asked.
  template <class Stage>
  void start_asking(const Stage& stage) {
    answer_ = waits() ? mailbox_.open(Reply<typename Stage::Answer>::kWords) : kept_answers_;
    start(stage, answer_);
  }

  // Runs a stage that gives that answer in the cases where the one that was asked does not.
  template <class Stage>
  void also_ask(const Stage& stage) {
    start(stage, answer_);
  }

  // Waits for that answer. Stages that were launched meanwhile keep the GPU busy.
  template <class Answer>
  Answer answer() {
    FGC_ASSERT(waits());
    return Reply<Answer>(mailbox_.wait()).read();
  }

  template <class Stage>
  auto ask(const Stage& stage) {
    start_asking(stage);
    return answer<typename Stage::Answer>();
  }

  // The stages that launch() runs return at once unless the flag is raised when they start.
  template <class Launch>
  void only_if(Flag condition, Launch launch) {
    const Flag outer = std::exchange(condition_, condition);
    launch();
    condition_ = outer;
  }

  // The next stage does not start before the earlier ones have ended.
  void wait_for_all() { overlaps_ = false; }

  // For a Flag: a stamp that no earlier stage has had.
  u32 stamp() const { return launches_ + 1; }

  const Device& device() const { return device_; }
  // Blocks of the usual size that run at once.
  u32 blocks() const { return 4 * device_.multiprocessors; }
  u32 multiprocessors() const { return device_.multiprocessors; }
  // The most that a stage may have.
  u32 shared_bytes() const { return device_.shared_bytes - kReservedSharedBytes; }

 private:
  template <class Stage>
  void start(const Stage& stage, u64* answer) {
    constexpr Traits kTraits = Stage::kTraits;
    if constexpr (kTraits.scope == Scope::kGrid) {
      if (cleared_.count != 0) {
        (*this)(Idle{});
      }
    }
    LaunchShape shape{1, kTraits.threads, kReservedSharedBytes + shared_bytes_of(stage),
                      std::exchange(overlaps_, true)};
    if constexpr (kTraits.scope != Scope::kOneBlock) {
      shape.blocks = stage.blocks(min(kTraits.per_multiprocessor * multiprocessors(), kMaxBlocks));
    }
    if constexpr (MayNeedCache<Stage>) {
      shape.follows = shape.follows && !stage.needs_cache();
    }
    ++launches_;
    launch<stage_kernel<Stage>>(device_, shape, stage, condition_, answer,
                                std::exchange(cleared_, {}));
  }

  Device device_;
  Mailbox mailbox_;
  Cleared cleared_;
  Flag condition_;
  u64* kept_answers_ = nullptr;
  u64* answer_ = nullptr;
  u32 launches_ = 0;
  bool overlaps_ = false;
};

}  // namespace flaggems_cpp::cuda
