// Hashes, compares and copies sequences. A block takes an equal share of their tokens.
#include "cuda/backend.h"
#include "cuda/groups/near_groups.cuh"
#include "cuda/runtime/launcher.cuh"

namespace flaggems_cpp::cuda {
namespace {

template <class Raw, SequenceJob::Task kTask>
struct VisitTokens : SequenceJob {
  static constexpr Traits kTraits{kThreads, 6};
  static constexpr u32 kInFlight = 4;
  static constexpr i64 kStretch = 4 * kInFlight * kThreads;
  using Shared = NearGroups;

  struct Token {
    u32 sequence;  // Or kNone, past the end.
    i64 k;
    Raw own;
    Raw other;
  };

  // A lane's part of a sequence's hash.
  struct Partial {
    u32 sequence = kNone;
    u64 sum = 0;
  };

  u32 blocks(u32 /*full*/) const {
    return blocks_for(max<i64>(total, count), kStretch, kMaxU32 / 2);
  }

  FGC_DEVICE Token fetch(i64 position, Entries among) const {
    Token token{kNone};
    if (position < total) {
      token.sequence = members().group_at(position, among);
      token.k = position - bounds[token.sequence];
      if constexpr (kTask == Task::kCompare) {
        const u32 with = partner(token.sequence);
        if (with == kNone) {
          return {kNone};
        }
        token.other = other.token<Raw>(with, token.k);
      }
      token.own = own.token<Raw>(token.sequence, token.k);
    }
    return token;
  }

  // For a whole warp, whose lanes with the same sequence are neighbours.
  FGC_DEVICE void flush(Partial& partial) const {
    const LaneRun run = run_of(partial.sequence);
    FGC_UNROLL
    for (u32 step = 1; step < 32; step *= 2) {
      const u64 below = __shfl_up_sync(kAllLanes, partial.sum, static_cast<int>(step));
      partial.sum += lane() >= run.first + step ? below : 0;
    }
    if (lane() + 1 == run.first + run.length && partial.sequence != kNone) {
      atomicAdd(hashes + partial.sequence, partial.sum);
    }
    partial.sum = 0;
  }

  FGC_DEVICE void use(i64 position, const Token& token, Partial& partial) const {
    if constexpr (kTask == Task::kHash) {
      if (warp_any(token.sequence != partial.sequence)) {
        flush(partial);
      }
      partial = {token.sequence, partial.sum + term(token.sequence, token.k, token.own)};
    } else if (token.sequence == kNone) {
      return;
    } else if constexpr (kTask == Task::kTake) {
      static_cast<Raw*>(taken)[position] = token.own;
      if (owners != nullptr) {
        owners[position] = token.sequence;
      }
    } else if (unequal(token.own, token.other)) {
      *differs = true;
    }
  }

  FGC_DEVICE void run(Grid grid, Shared& near) const {
    const i64 begin = grid.block * kStretch;
    const Entries among = near.find(members(), begin, min(begin + kStretch, total) - 1);
    Partial partial;
    i64 position = begin + warp() * (kStretch / Grid::kWarps) + lane();
    FGC_NO_UNROLL
    for (u32 done = 0; done < kStretch / kThreads; done += kInFlight, position += 32 * kInFlight) {
      Token tokens[kInFlight];
      FGC_UNROLL
      for (u32 k = 0; k < kInFlight; ++k) {
        tokens[k] = fetch(position + 32 * k, among);
      }
      FGC_UNROLL
      for (u32 k = 0; k < kInFlight; ++k) {
        use(position + 32 * k, tokens[k], partial);
      }
    }
    if constexpr (kTask == Task::kHash) {
      flush(partial);
    } else if constexpr (kTask == Task::kCompare) {
      for (u64 sequence = grid.thread(); sequence < count; sequence += grid.threads()) {
        if (lengths_differ(static_cast<u32>(sequence))) {
          *differs = true;
        }
      }
    }
  }
};

}  // namespace

void visit_sequences(Context& /*context*/, const Device& device, const SequenceJob& job) {
  using enum SequenceJob::Task;
  Launcher run(device);
  with_width(job.codec.width, [&]<class Raw>(Raw /*zero*/) {
    if (job.task == kHash) {
      run(VisitTokens<Raw, kHash>{job});
    } else if (job.task == kCompare) {
      run(VisitTokens<Raw, kCompare>{job});
    } else {
      run(VisitTokens<Raw, kTake>{job});
    }
  });
}

}  // namespace flaggems_cpp::cuda
