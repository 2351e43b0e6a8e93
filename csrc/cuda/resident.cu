// The grouping in one kernel.
#define FGC_RESIDENT
#include "cuda/runtime/resident.cuh"

#include "cuda/runners.cuh"
#include "cuda/strategies/grouping.cuh"

namespace flaggems_cpp::cuda {
namespace {

// clang-format off
using Run = Resident<
    AllPairs, ScatterFew, MakePlan, Survey, StoreKeys, Fill, Peek, EnterPhase, Idle,
    // Sorting.
    RankSample, RankSlabs<CrewSlabPolicy>, Partition<CompactPolicy>, DirectPartition, RankQuantiles<CompactPolicy>,
    SumKeys<kThreads>, RankGroups<CompactPolicy>, SumGroups<kThreads>, Scatter<kThreads>, ListGroups,
    GatherLinks<kThreads>, FollowLinks,
    // The bitmap.
    MarkKeys<kThreads>, AddUp<Marks>, Number<Marks>, Tally<BitmapRanks, kThreads>, OneGroup,
    // The cascade.
    ResetPairs<PivotPairs>, CompareShort<PivotPairs>, CompareLong<PivotPairs>, AddUp<Starts>,
    Number<Starts>, OpenTies, Rekey, RankPositions<CompactPolicy>, DrawPivots, Reopen, MarkLabels,
    // Hashing first.
    HashSample, ReadCensus, InsertShort<u8>, InsertShort<u16>, InsertShort<u32>,
    InsertShort<u64>, InsertShort<Chunk>, InsertLong<u8>, InsertLong<u16>, InsertLong<u32>,
    InsertLong<u64>, InsertLong<Chunk>, AddUp<Entries>, Number<Entries>, NumberEntries, VisitEntries,
    Tally<TableRanks, kThreads>,
    // The adjacent diff.
    ResetPairs<AdjacentPairs>, CompareShort<AdjacentPairs>, CompareLong<AdjacentPairs>, AddUp<Runs>,
    Number<Runs>,
    // The steps on top.
    ResetPairs<NanPairs>, CompareShort<NanPairs>, CompareLong<NanPairs>, SplitKeys, MarkFirsts,
    RenumberGroups, RenumberSlices, FirstsAsMembers, MoveRuns, RankOrder<CompactPolicy>>;
// clang-format on

// Each block has its own copy of these, after the runner's shared memory.
struct BlockJob {
  Job job;
  KeyPlan plan;
};

constexpr u32 kJobOffset = ceil_div<u32>(kResidentBytes, alignof(BlockJob)) * alignof(BlockJob);
constexpr u32 kSharedBytes = kJobOffset + sizeof(BlockJob);
static_assert(kSharedBytes <= 64 << 10 && sizeof(Job) % sizeof(Chunk) == 0);

FGC_DEVICE BlockJob& block_job() {
  return *reinterpret_cast<BlockJob*>(shared_memory() + kJobOffset);
}

FGC_DEVICE void publish(const Job& job, const Groups& groups) {
  Published& published = job.common.published[0];
  const GroupTable table = Work{job, job.view.count, false}.table(groups);
  published.table = table;
  FGC_NO_UNROLL
  for (int column = 0; table.plan != nullptr && column < job.view.length; ++column) {
    published.plan.column[column] = job.plan->column[column];
  }
  if (job.request.padded()) {
    *job.request.num_unique = groups.count;
  }
}

FGC_DEVICE void conduct(const ResidentSetup& setup) {
  Run run(setup);
  BlockJob& own = block_job();
  if (threadIdx.x == kThreads) {
    own.job.plan = &own.plan;
  }
  __syncwarp();
  const Groups groups = group(run, own.job);
  if (blockIdx.x == 0 && threadIdx.x == kThreads) {
    publish(own.job, groups);
  }
  run.stop();
}

__global__ void __launch_bounds__(kResidentThreads, 2)
    resident_kernel(const __grid_constant__ Job job, const __grid_constant__ ResidentSetup setup) {
  await_previous_kernel();
  if (threadIdx.x >= kThreads) {
    conduct(setup);
  } else {
    block_for(sizeof job / sizeof(Chunk), [&](u32 k) {
      reinterpret_cast<Chunk*>(&block_job().job)[k] = reinterpret_cast<const Chunk*>(&job)[k];
    });
    Run::play(setup);
  }
}

}  // namespace

void launch_resident(const Device& device, Job& job, u32 blocks, u64 entropy) {
  if (!job.adjacent && job.view.count > job.limits.few_keys) {
    job.scratch.sort.usual =
        shape_of_sort(job.limits, job.scratch.sort, {true, Podium::kStageBytes, blocks}, job.view.count);
  }
  const Roll roll{job.common.present, job.common.place, &job.signals()->arrivals,
                  (entropy | 1) << kPlaceBits, static_cast<u32>(job.limits.roll_patience)};
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  u64* const timeline = reinterpret_cast<u64*>(job.limits.timeline);
  launch<resident_kernel>(device, {blocks, kResidentThreads, kSharedBytes, false}, job,
                          ResidentSetup{roll, cleared_words(job), device.multiprocessors, timeline});
}

}  // namespace flaggems_cpp::cuda
