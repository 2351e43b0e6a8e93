// The runner for small inputs, and for calls that must not wait: one kernel, in which the stages
// lie between barriers of the crew.
//
// Each block has an extra warp, the conductor, which does what the host does for the Launcher. It
// runs the driver and posts each stage in shared memory while the others, the players, are still
// busy with the one before. If all threads ran the driver, their stacks would cost more than a
// small input does.
#pragma once

#include "cuda/runtime/crew.cuh"
#include "cuda/runtime/launcher.cuh"

namespace flaggems_cpp::cuda {

// The players, and the conductor. All its lanes run the driver alike, so that its stack lies in
// whole lines of L1, and the first does the writing.
inline constexpr u32 kResidentThreads = kThreads + 32;

// Pairs of a stage's name and the nanosecond at which it started.
inline constexpr u32 kTimelineEntries = 1024;

struct ResidentSetup {
  Roll roll;
  Cleared cleared;
  u32 multiprocessors;
  Span<u64> relay;  // Room for two answers, on their way from the first block to the others.
  u64* timeline;    // Null unless a benchmark wants it.
};

// What the players and the conductor share. It comes before the stages' shared memory.
struct Podium {
  static constexpr u32 kPause = 254;  // In place of a stage's number.
  static constexpr u32 kStop = 255;
  static constexpr u32 kBriefBytes = kChecked ? 5632 : 1344;

  struct Post {
    alignas(16) char arguments[kChecked ? 1792 : 512];
    u64 name;
    u32 stage;
    bool after_barrier;
  };

  alignas(16) char brief[kBriefBytes];  // For the driver's own arguments.
  Post post[2];                         // They take turns.
  u64 answer[kAnswerWords];
  Place place;
  u32 passed;   // For crew_barrier().
  u32 relayed;  // Answers.

  static FGC_DEVICE Podium& get() {
    return *reinterpret_cast<Podium*>(shared_memory() + kReservedSharedBytes);
  }

  // The players and the conductor wait for each other. An aligned barrier is not defined for waits
  // at different instructions, and an unaligned one slows every stage, so each side waits at a
  // barrier of its own, at which the other only arrives.
  template <bool kConductor>
  static FGC_DEVICE void meet() {
    __syncwarp();
#ifdef __CUDA_ARCH__
    if constexpr (kConductor) {
      asm volatile("bar.arrive 0, %0; bar.sync 3, %0;" : : "n"(kResidentThreads) : "memory");
    } else {
      asm volatile("bar.sync 0, %0; bar.arrive 3, %0;" : : "n"(kResidentThreads) : "memory");
    }
#elif !defined(__CUDACC__)
    emulator::meet(kResidentThreads);
#endif
  }
};

inline constexpr u32 kStageOffset = kReservedSharedBytes + sizeof(Podium);
// Every GPU offers this much.
inline constexpr u32 kResidentBytes = 64 << 10;
inline constexpr u32 kStageBytes = kResidentBytes - kStageOffset;

// The conductor's side, with the Launcher's interface, for a kernel that has these stages.
template <class... Stages>
class Resident {
 public:
  static constexpr bool kResident = true;
  static constexpr u32 kWidestBlock = kThreads;
  static_assert(sizeof...(Stages) < Podium::kPause);

  // Waits until the players have started. It does not wait for their roll call, so it plans for a
  // whole crew.
  FGC_DEVICE explicit Resident(const ResidentSetup& setup)
      : multiprocessors_(min(setup.multiprocessors, gridDim.x)) {
    Podium::meet<true>();
  }

  template <class Stage>
  FGC_DEVICE void operator()(const Stage& stage) {
    post(stage, true);
  }

  template <class Stage>
  FGC_DEVICE void beside(const Stage& stage) {
    post(stage, false);
  }

  template <class Answer>
  FGC_DEVICE Answer answer() {
    if (answer_pending_) {
      hand_over(Podium::kPause);
    }
    return Reply<Answer>(Podium::get().answer).read();
  }

  template <class Stage>
  FGC_DEVICE auto ask(const Stage& stage) {
    (*this)(stage);
    return answer<typename Stage::Answer>();
  }

  FGC_DEVICE u32 stamp() const { return turn_ + 1; }
  static FGC_DEVICE u32 blocks() { return gridDim.x; }
  FGC_DEVICE u32 multiprocessors() const { return multiprocessors_; }
  static FGC_DEVICE u32 shared_bytes() { return kStageBytes; }

  FGC_DEVICE void stop() { hand_over(Podium::kStop); }

  // The players' side: takes the roll call, and runs what is posted.
  static FGC_DEVICE void play(const ResidentSetup& setup) {
    Podium& podium = Podium::get();
    Podium::meet<false>();
    take_place(setup, podium);
    u64* timeline = blockIdx.x == 0 && threadIdx.x == 0 ? setup.timeline : nullptr;
    FGC_NO_UNROLL
    for (u32 turn = 0;; ++turn) {
      Podium::meet<false>();
      if (podium.place.blocks == 0) {
        break;
      }
      const Podium::Post& post = podium.post[turn % 2];
      const u32 stage = post.stage;
      if (stage == Podium::kPause) {
        continue;
      }
      if (stage != Podium::kStop && post.after_barrier) {
        if (threadIdx.x == 0) {
          crew_barrier(setup.roll.arrivals, podium.place.blocks, podium.passed);
        }
        sync_block();
      }
      if (timeline != nullptr && turn < kTimelineEntries) {
        *timeline++ = stage == Podium::kStop ? 0 : post.name;
        *timeline++ = nanoseconds();
      }
      u32 number = 0;
      if (!((stage == number++ && (perform<Stages>(setup, turn % 2), true)) || ...)) {
        break;
      }
    }
  }

 private:
  template <class Stage>
  static constexpr u32 kNumber = [] {
    u32 number = 0;
    static_cast<void>(((std::is_same_v<Stage, Stages> || (++number, false)) || ...));
    return number;
  }();

  template <class Stage>
  FGC_DEVICE void post(const Stage& stage, bool after) {
    static_assert(kNumber<Stage> < sizeof...(Stages), "add the stage to the kernel's list");
    static_assert(Stage::kTraits.threads == kThreads &&
                  sizeof stage <= sizeof(Podium::Post::arguments));
    FGC_ASSERT(shared_bytes_of(stage) <= kStageBytes);
    constexpr u64 kName = short_name(Stage::kTraits);
    constexpr bool kLocal = Stage::kTraits.scope != Scope::kGrid;
    Podium::Post& own = Podium::get().post[turn_ % 2];
    if (threadIdx.x == kThreads) {
      *reinterpret_cast<Stage*>(own.arguments) = stage;
      own.name = kName;
      own.after_barrier = after && needs_barrier_ && gridDim.x > 1;
    }
    needs_barrier_ = !kLocal || (needs_barrier_ && !after);
    hand_over(kNumber<Stage>);
    answer_pending_ = HasAnswer<Stage>;
  }

  // Returns once the players have finished the stage before. In a block that came too late for the
  // crew, it ends the thread instead.
  FGC_DEVICE void hand_over(u32 stage) {
    if (threadIdx.x == kThreads) {
      Podium::get().post[turn_ % 2].stage = stage;
    }
    ++turn_;
    Podium::meet<true>();
    answer_pending_ = false;
    if (Podium::get().place.blocks == 0) {
#ifdef __CUDA_ARCH__
      asm volatile("exit;");
#elif !defined(__CUDACC__)
      emulator::exit_thread();
#endif
    }
  }

  static FGC_DEVICE void take_place(const ResidentSetup& setup, Podium& podium) {
    Place own{0, 1};
    if (blockIdx.x == 0) {
      setup.cleared.clear(kThreads);
      own = gridDim.x > 1 ? call_roll(setup.roll) : own;
    } else if (threadIdx.x == 0) {
      own = answer_roll(setup.roll);
    }
    if (threadIdx.x == 0) {
      podium.place = own;
      podium.passed = 0;
      podium.relayed = 0;
    }
  }

  template <class Stage>
  static FGC_DEVICE void perform(const ResidentSetup& setup, u32 post) {
    if constexpr (Stage::kTraits.scope == Scope::kOneBlock) {
      if (blockIdx.x == 0) {
        call<Stage>(post);
      }
      if (gridDim.x > 1) {
        sync_block();
        relay_answer(setup);
      }
    } else {
      call<Stage>(post);
    }
  }

  // The two rooms take turns, since a slow block may still be reading the last answer.
  static FGC_DEVICE void relay_answer(const ResidentSetup& setup) {
    if (threadIdx.x != 0) {
      return;
    }
    Podium& podium = Podium::get();
    const Span<u64> room = setup.relay.from(podium.relayed++ % 2 * kAnswerWords);
    for (u32 k = 0; blockIdx.x == 0 && k < kAnswerWords; ++k) {
      room[k] = podium.answer[k];
    }
    crew_barrier(setup.roll.arrivals, podium.place.blocks, podium.passed);
    for (u32 k = 0; blockIdx.x != 0 && k < kAnswerWords; ++k) {
      podium.answer[k] = room[k];
    }
  }

  template <class Stage>
  static FGC_OUTLINED void call(u32 post) {
    Podium& podium = Podium::get();
    const Place place = Stage::kTraits.scope == Scope::kGrid ? podium.place : Place{0, 1};
    run_stage(*reinterpret_cast<const Stage*>(podium.post[post].arguments), place.block,
              place.blocks, kStageOffset, podium.answer);
  }

  static FGC_INLINE constexpr u64 short_name(Traits traits) {
    u64 name = 0;
    for (int i = 7; i >= 0; --i) {
      name = name << 8 | static_cast<u8>(traits.name[i]);
    }
    return name;
  }

  static FGC_DEVICE u64 nanoseconds() {
    u64 now = 0;  // NOLINT(misc-const-correctness): written on the device.
#ifdef __CUDA_ARCH__
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
#endif
    return now;
  }

  u32 multiprocessors_;
  u32 turn_ = 0;
  bool needs_barrier_ = false;   // Some stage has run on the whole crew since the last one.
  bool answer_pending_ = false;  // The players may still be working on it.
};

}  // namespace flaggems_cpp::cuda
