// Hashes, compares and copies sequences. They are cut into steps of a few tokens, at least one step
// each, and a warp takes an equal share of the steps.
#include "cuda/backend.h"
#include "cuda/primitives/fill.cuh"
#include "cuda/runtime/launcher.cuh"

namespace flaggems_cpp::cuda {
namespace {

// A warp marks the first steps of the sequences in its share, their *heads*. Each lane then finds
// the sequence of a step by counting marks.
template <class Raw, SequenceJob::Task kTask>
struct VisitTokens : SequenceJob {
  static constexpr Traits kTraits{kThreads, 4};
  // Finding a step takes more instructions than a token does. But lanes must write neighbours.
  static constexpr u32 kStepTokens = kTask == Task::kTake ? 1 : 4;
  static constexpr u32 kInFlight = kTask == Task::kTake ? 4 : 2;
  static constexpr u32 kWords = kTask == Task::kTake ? 32 : 16;
  static constexpr u32 kShare = 32 * kWords;

  struct Shared {
    u32 heads[Grid::kWarps][kWords];
  };

  FGC_INLINE u64 steps() const { return total / kStepTokens + count; }
  u32 blocks(u32 /*full*/) const { return blocks_for(steps(), kShare * Grid::kWarps, kMaxU32 / 2); }

  FGC_DEVICE void run(Grid grid, Shared& shared) const {
    if constexpr (kTask == Task::kCompare) {
      for (u64 k = u64{grid.block} * kThreads + threadIdx.x; k < count;
           k += u64{grid.blocks} * kThreads) {
        note_difference(misfits(static_cast<u32>(k)));
      }
    }
    const u64 first_step = (u64{grid.block} * Grid::kWarps + warp()) * kShare;
    if (first_step >= head_of(count) || first_step + kShare <= head_of(0)) {
      return;
    }
    u32* const heads = shared.heads[warp()];
    u32 open = mark_heads(heads, first_step);
    Sum carried{0, 0};
    FGC_NO_UNROLL
    for (u32 word = 0; word < kWords; word += kInFlight) {
      Step found[kInFlight];
      FGC_UNROLL
      for (u32 w = 0; w < kInFlight; ++w) {
        found[w] = step_of(open + __popc(heads[word + w] << (31 - lane())),
                           first_step + (32 * (word + w) + lane()));
        open += __popc(heads[word + w]);
      }
      FGC_UNROLL
      for (u32 w = 0; w < kInFlight; ++w) {
        if constexpr (kTask == Task::kHash) {
          add(carried, terms_of(found[w]), heads[word + w], found[w].sequence);
        } else if constexpr (kTask == Task::kCompare) {
          compare(found[w]);
        } else {
          take(found[w]);
        }
      }
    }
    if constexpr (kTask == Task::kHash) {
      const Sum rest{warp_sum(carried.low), warp_sum(carried.high)};
      deliver(open, lane() == 0 ? rest : Sum{0, 0});
    }
  }

 private:
  struct Step {
    u32 sequence;
    u32 size;      // Its tokens; the rest are zero.
    u64 k;         // The place of the first in the sequence,
    u64 position;  // and if all are joined.
    Raw tokens[kStepTokens];
    Raw others[kStepTokens];  // The partner's.
  };

  // A hash as two halves that wrap around each on its own, so that warps can add them up.
  struct Sum {
    u32 low;
    u32 high;
  };

  FGC_DEVICE u64 start_of(u32 sequence) const { return min<u64>(bounds[sequence], total); }
  FGC_DEVICE u64 head_of(u32 sequence) const { return start_of(sequence) / kStepTokens + sequence; }

  // Returns the sequence of the first step, whose own head gets no mark.
  FGC_DEVICE u32 mark_heads(u32* heads, u64 first_step) const {
    const u32 first = warp_search(count, [&](u32 k) { return head_of(k) <= first_step; });
    if (lane() < kWords) {
      heads[lane()] = 0;
    }
    __syncwarp();
    bool inside = true;
    FGC_NO_UNROLL
    for (u32 done = 0; done < kShare && !warp_any(!inside); done += 32) {
      const u32 sequence = first + 1 + done + lane();
      const u64 step = sequence < count ? head_of(sequence) - first_step : kShare;
      inside = step < kShare;
      if (inside) {
        atomicOr(&heads[step / 32], 1U << step % 32);
      }
    }
    __syncwarp();
    return first;
  }

  // Whatever the bounds and the starts, it reads only tokens that there are.
  FGC_DEVICE Step step_of(u32 sequence, u64 number) const {
    const u64 start = start_of(sequence);
    const u64 k = (number - sequence - start / kStepTokens) * kStepTokens;
    i64 length = min(static_cast<i64>(start_of(sequence + 1) - start), own.room(sequence));
    const u32 with = kTask == Task::kCompare ? partner(sequence) : 0;
    if constexpr (kTask == Task::kCompare) {
      length = with == kNone ? 0 : min(length, other.room(with));
    }
    const bool inside = length > 0 && k < static_cast<u64>(length);
    Step step{sequence, inside ? static_cast<u32>(min<u64>(length - k, kStepTokens)) : 0, k,
              start + k};
    read(own.from<Raw>(sequence) + (inside ? k : 0), step.size, step.tokens);
    if (kTask == Task::kCompare && inside) {
      read(other.from<Raw>(with) + k, step.size, step.others);
    }
    return step;
  }

  static FGC_DEVICE void read(const Raw* from, u32 size, Raw (&tokens)[kStepTokens]) {
    FGC_UNROLL
    for (u32 i = 0; i < kStepTokens; ++i) {
      tokens[i] = i < size ? from[i] : 0;
    }
  }

  FGC_DEVICE bool has_codes() const {
    return codec.kind == Kind::kFloat || codec.kind == Kind::kBool;
  }

  // Two short tokens share a term. The size moves its place, so that no zero equals a lacking
  // token.
  FGC_DEVICE Sum terms_of(const Step& step) const {
    constexpr u32 kShared = sizeof(Raw) < 8 ? 2 : 1;
    Word<Raw> codes[kStepTokens];
    bool lone = false;
    FGC_UNROLL
    for (u32 i = 0; i < kStepTokens; ++i) {
      codes[i] = step.tokens[i];
    }
    if (has_codes()) {
      FGC_UNROLL
      for (u32 i = 0; i < kStepTokens; ++i) {
        lone |= alone(step.tokens[i]);
        codes[i] = codec.encode<Raw>(step.tokens[i]);
      }
    }
    u64 sum = lone ? lone_code(step.sequence) : 0;
    FGC_UNROLL
    for (u32 i = 0; i < kStepTokens; i += kShared) {
      sum += term(kStepTokens * (step.k + i) + step.size,
                  kShared == 1 ? codes[i] : u64{codes[i]} << 32 | codes[i + kShared - 1]);
    }
    return step.size != 0 ? Sum{static_cast<u32>(sum), static_cast<u32>(sum >> 32)} : Sum{0, 0};
  }

  // Lanes carry their terms until a head ends the sequence. The head's lane then delivers the sum.
  FGC_DEVICE void add(Sum& carried, Sum terms, u32 heads, u32 sequence) const {
    if (heads == 0) {
      carried = {carried.low + terms.low, carried.high + terms.high};
      return;
    }
    const u32 earlier = heads & ((1U << lane()) - 1);
    const auto since_head = [&](u32 so_far, u32 own_term) {
      const u32 before = warp_sum(so_far) + warp_exclusive_sum(own_term);
      const u32 at_head = __shfl_sync(kAllLanes, before, max(bit_length(earlier) - 1, 0));
      return before - (earlier != 0 ? at_head : 0);
    };
    const Sum ended{since_head(carried.low, terms.low), since_head(carried.high, terms.high)};
    deliver(sequence - 1, (heads >> lane() & 1) != 0 ? ended : Sum{0, 0});
    carried = heads >> lane() <= 1 ? terms : Sum{0, 0};
  }

  FGC_DEVICE void deliver(u32 sequence, Sum sum) const {
    if ((sum.low | sum.high) != 0) {
      u32* const halves = reinterpret_cast<u32*>(hashes + sequence);
      atomicAdd(halves, sum.low);
      atomicAdd(halves + 1, sum.high);
    }
  }

  FGC_DEVICE void take(const Step& step) const {
    if (step.size != 0) {
      static_cast<Raw*>(taken)[step.position] = step.tokens[0];
      if (owners != nullptr) {
        owners[step.position] = step.sequence;
      }
    }
  }

  FGC_DEVICE void compare(const Step& step) const {
    bool found = false;
    FGC_UNROLL
    for (u32 i = 0; i < kStepTokens; ++i) {
      found |=
          has_codes() ? unequal(step.tokens[i], step.others[i]) : step.tokens[i] != step.others[i];
    }
    note_difference(found);
  }

  FGC_DEVICE void note_difference(bool found) const {
    if (found) {
      *differs = 1;
    }
  }
};

}  // namespace

void visit_sequences(Context& /*context*/, const Device& device, const SequenceJob& job) {
  using enum SequenceJob::Task;
  Launcher run(device, {reinterpret_cast<u32*>(job.differs), job.task == kCompare ? 2U : 0U});
  if (job.task == kHash) {
    run(Fill{Span<u64>(job.hashes, job.count).as<u32>(), 2 * job.count, 0});
  }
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
