// The grouping in one kernel.
#define FGC_RESIDENT
#include "cuda/runners.cuh"
#include "cuda/runtime/resident.cuh"
#include "cuda/strategies/grouping.cuh"

namespace flaggems_cpp::cuda {
namespace {

// clang-format off
using Run = Resident<
    AllPairs, ScatterFew, MakePlan, Survey, MakeModels, FitKeys, StoreKeys, Fill, Peek, EnterPhase, Idle,
    // Sorting.
    RankSample, RankSlabs<CrewSlabPolicy>, Partition<CompactPolicy>, DirectPartition<kThreads>, RankQuantiles<CompactPolicy>,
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
    ResetPairs<NanPairs>, CompareShort<NanPairs>, CompareLong<NanPairs>, AddUp<LastMembers>,
    Number<LastMembers>, SplitKeys, MarkFirsts, RenumberGroups, RenumberSlices, FirstsAsMembers,
    MoveRuns, RankOrder<CompactPolicy>>;
// clang-format on

static_assert(sizeof(Job) <= Podium::kBriefBytes && sizeof(Job) % sizeof(Chunk) == 0);

FGC_DEVICE void conduct(const Job& job, const ResidentSetup& setup) {
  Run run(setup);
  const Groups groups = group(run, job);
  if (blockIdx.x == 0 && threadIdx.x == kThreads) {
    job.common.table[0] = Work{job, job.view.count, false}.table(groups);
    if (job.request.padded()) {
      *job.request.num_unique = groups.count;
    }
  }
  run.stop();
}

__global__ void __launch_bounds__(kResidentThreads, 2)
    resident_kernel(const __grid_constant__ Job job, const __grid_constant__ ResidentSetup setup) {
  await_previous_kernel();
  char* const copy = Podium::get().brief;
  if (threadIdx.x >= kThreads) {
    conduct(*reinterpret_cast<const Job*>(copy), setup);
    return;
  }
  const Chunk* source = reinterpret_cast<const Chunk*>(&job);
#ifdef __CUDA_ARCH__
  // Hides that these are constants, which the lanes of a warp would read one after another.
  asm("" : "+l"(source));
#endif
  block_for(sizeof job / sizeof(Chunk),
            [&](u32 k) { reinterpret_cast<Chunk*>(copy)[k] = source[k]; });
  Run::play(setup);
}

}  // namespace

void launch_resident(const Device& device, Job& job, u32 blocks, u64 entropy) {
  if (!job.adjacent && job.view.count > job.limits.few_keys) {
    job.scratch.sort.usual =
        shape_of_sort(job.limits, job.scratch.sort, {true, kStageBytes, blocks}, job.view.count);
  }
  const Roll roll{job.common.present, job.common.place, &job.signals()->arrivals,
                  (entropy | 1) << kPlaceBits, static_cast<u32>(job.limits.roll_patience)};
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  u64* const timeline = reinterpret_cast<u64*>(job.limits.timeline);
  launch<resident_kernel>(
      device, {blocks, kResidentThreads, kResidentBytes, false}, job,
      ResidentSetup{roll, cleared_words(job), device.multiprocessors, job.common.relay, timeline});
}

}  // namespace flaggems_cpp::cuda
