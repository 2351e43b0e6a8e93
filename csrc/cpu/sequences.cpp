// Hashes, compares and copies sequences. A task takes an equal share of their tokens.
#include <algorithm>

#include "cpu/parallel.h"

namespace flaggems_cpp::cpu {
namespace {

// The tokens from `begin` to `end` of one sequence. `first` is its place if all are joined.
template <class Raw>
FGC_INLINE void visit(const SequenceJob& job, u32 sequence, i64 first, i64 begin, i64 end) {
  const Raw* const own = job.own.from<Raw>(sequence);
  end = min(end, job.own.room(sequence));
  if (job.task == SequenceJob::Task::kHash) {
    u64 sum = 0;
    for (i64 k = begin; k < end; ++k) {
      sum +=
          job.term(k, job.alone(own[k]) ? job.lone_code(sequence) : job.codec.encode<Raw>(own[k]));
    }
    std::atomic_ref(job.hashes[sequence]).fetch_add(sum, std::memory_order_relaxed);
  } else if (job.task == SequenceJob::Task::kTake) {
    std::copy(own + min(begin, end), own + end, static_cast<Raw*>(job.taken) + first + begin);
    if (job.owners != nullptr && begin < end) {
      std::fill(job.owners + first + begin, job.owners + first + end, sequence);
    }
  } else if (const u32 partner = job.partner(sequence); partner != kNone) {
    const Raw* const other = job.other.from<Raw>(partner);
    u32 differs = 0;
    for (i64 k = begin, both = min(end, job.other.room(partner)); k < both; ++k) {
      differs |= job.unequal(own[k], other[k]) ? 1 : 0;
    }
    if (differs != 0) {
      std::atomic_ref(*job.differs).store(1);
    }
  }
}

}  // namespace

void visit_sequences(Context& context, const Device& device, const SequenceJob& job) {
  const Machine machine{context, device};
  std::fill_n(job.hashes, job.hashes != nullptr ? job.count : 0, 0);
  std::fill_n(job.differs, job.differs != nullptr ? 1 : 0, 0);
  Ranges(machine, job.task == SequenceJob::Task::kCompare ? job.count : 0, 4)
      .each_item([&](i64 sequence) {
        if (job.misfits(static_cast<u32>(sequence))) {
          std::atomic_ref(*job.differs).store(1);
        }
      });
  with_width(job.codec.width, [&]<class Raw>(Raw /*zero*/) {
    Ranges(machine, job.total, 2).each([&](i64 /*task*/, i64 begin, i64 end) {
      vectorized([=] {
        for (u32 sequence = job.members().group_at(begin); sequence < job.count; ++sequence) {
          const i64 first = clamp<i64>(job.bounds[sequence], 0, end);
          if (first == end) {
            return;
          }
          const i64 last = clamp(job.bounds[sequence + 1], first, end);
          visit<Raw>(job, sequence, first, min(max(begin, first), last) - first, last - first);
        }
      });
    });
  });
}

}  // namespace flaggems_cpp::cpu
