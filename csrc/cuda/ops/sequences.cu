// Hashes, compares and copies sequences. Each token and each sequence is a step of the work, and a
// warp takes an equal share of the steps.
#include "cuda/backend.h"
#include "cuda/primitives/warp.cuh"
#include "cuda/runtime/launcher.cuh"

namespace flaggems_cpp::cuda {
namespace {

// A warp splits into teams that suit the lengths in its share, and a team owns a piece at a time.
template <class Raw, SequenceJob::Task kTask>
struct VisitTokens : SequenceJob {
  static constexpr Traits kTraits{kThreads, 6};
  static constexpr u32 kInFlight = 4;
  static constexpr u32 kShare = 1024;
  // The tokens that a lane should get of a piece. Fewer put neighbouring writes in one sector.
  static constexpr u32 kPerLane = kTask == Task::kTake ? 2 : kInFlight;

  // What a share holds of one sequence.
  struct Piece {
    u32 sequence;
    u32 size;
    i64 begin;     // In the sequence,
    i64 position;  // and if all are joined.
  };

  u32 blocks(u32 /*full*/) const {
    return blocks_for(total + count, kShare * Grid::kWarps, kMaxU32 / 2);
  }

  FGC_DEVICE u32 sequence_at(i64 step) const {
    return warp_search(count, [&](u32 sequence) { return bounds[sequence] <= step - sequence; });
  }

  FGC_DEVICE Piece piece_of(u32 sequence, i64 first_step) const {
    const i64 start = clamp<i64>(bounds[sequence], 0, total);
    const i64 end = clamp(bounds[sequence + 1], start, total);
    const i64 position = clamp(first_step - sequence, start, end);
    const i64 size = clamp(first_step - sequence + kShare, start, end) - position;
    return {sequence, static_cast<u32>(size), position - start, position};
  }

  // The piece's tokens in some sequence. It cuts the piece down to those that there are.
  static FGC_DEVICE const Raw* tokens_of(Piece& piece, const Sequences& all, u32 sequence) {
    piece.size = static_cast<u32>(clamp<i64>(all.room(sequence) - piece.begin, 0, piece.size));
    return all.from<Raw>(sequence) + piece.begin;
  }

  // Returns the lane's part of the hash.
  FGC_DEVICE u64 visit(Piece piece, u32 member, u32 team) const {
    const Raw* const first = tokens_of(piece, own, piece.sequence);
    const Raw* second = first;
    if constexpr (kTask == Task::kCompare) {
      const u32 with = partner(piece.sequence);
      if (with == kNone) {
        return 0;
      }
      if (lengths_differ(piece.sequence)) {
        *differs = true;
      }
      second = tokens_of(piece, other, with);
    }
    u64 sum = 0;
    FGC_NO_UNROLL
    for (u32 done = member; done < piece.size; done += kInFlight * team) {
      Raw tokens[kInFlight];
      Raw others[kInFlight];
      FGC_UNROLL
      for (u32 k = 0; k < kInFlight; ++k) {
        const u32 i = min(done + k * team, piece.size - 1);
        tokens[k] = first[i];
        others[k] = second[i];
      }
      FGC_UNROLL
      for (u32 k = 0, i = done; k < kInFlight && i < piece.size; ++k, i += team) {
        if constexpr (kTask == Task::kHash) {
          sum += term(piece.sequence, piece.begin + i, tokens[k]);
        } else if constexpr (kTask == Task::kTake) {
          static_cast<Raw*>(taken)[piece.position + i] = tokens[k];
          if (owners != nullptr) {
            owners[piece.position + i] = piece.sequence;
          }
        } else if (unequal(tokens[k], others[k])) {
          *differs = true;
        }
      }
    }
    return sum;
  }

  FGC_DEVICE void run(Grid grid) const {
    const i64 first_step = (i64{grid.block} * Grid::kWarps + warp()) * kShare;
    if (first_step >= total + count) {
      return;
    }
    const u32 first = sequence_at(first_step);
    const u32 pieces =
        min(max(sequence_at(first_step + kShare - 1), first) - first + 1, u32{kShare});
    const int team_bits = clamp(bit_length(kShare / kPerLane / pieces) - 1, 0, 5);
    const u32 team = 1U << team_bits;
    FGC_NO_UNROLL
    for (u32 done = 0; done < pieces; done += 32 >> team_bits) {
      const u32 k = done + (lane() >> team_bits);
      u64 sum = k < pieces ? visit(piece_of(first + k, first_step), lane() % team, team) : 0;
      if constexpr (kTask == Task::kHash) {
        for (u32 step = team / 2; step != 0; step /= 2) {
          sum += __shfl_xor_sync(kAllLanes, sum, static_cast<int>(step));
        }
        if (lane() % team == 0 && sum != 0) {
          atomicAdd(hashes + first + k, sum);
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
