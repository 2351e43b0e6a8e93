// Lays out a job's scratch, and has it grouped and emitted.
#include "cuda/outputs/emit.cuh"
#include "cuda/policy.h"
#include "cuda/unique/lean.h"
#include "cuda/unique/slices.cuh"
#include "cuda/unique/steered.cuh"
#include "cuda/unique/strategies.cuh"

namespace flaggems_cpp::cuda {
namespace {

SortSizes sort_sizes(const Device& device, const Job& job, u32 slices, bool may_be_whole) {
  return slices > job.limits.small_slices ? SortSizes::of(device, job.limits, slices, may_be_whole)
                                          : SortSizes{};
}

// A slice that decodes, and is longer than its key by at most as much again, moves whole. The
// compact policy has no room to rank those.
u32 tail_words(const Device& device, const SliceView& view) {
  const bool whole =
      view.chunks() == 1 && view.length <= kFewColumns &&
      policy_threads(device.shared_bytes - kReservedSharedBytes, false) != CompactPolicy::kThreads;
  return whole ? ceil_div<u32>(max<i64>(view.slice_bytes() - sizeof(u64), 0), sizeof(u32)) : 0;
}

void lay_out_hashing(JobArena& arena, const Device& device, Job& job) {
  constexpr Phases kHashing = phase::kHash | phase::kNested;
  HashScratch& hash = job.hash;
  const u32 slots = most_hash_slots(job.limits, job.view.count, job.request.sorted);
  arena.place(hash.table, "hash table", slots, kHashing);
  if (job.request.sorted) {
    arena.place(hash.representatives, "representatives", slots, kHashing);
    arena.place(hash.slot_of, "slot_of", slots, kHashing);
    hash.nested.sort = {.tables = job.scratch.sort.tables, .signals = job.scratch.sort.signals};
    hash.nested.lay_out(arena,
                        {slots, job.limits.small_slices, -1, phase::kCount, phase::kHash,
                         sort_sizes(device, job, slots, false)},
                        [] {});
  }
}

void lay_out_sorting(JobArena& arena, const Device& device, Job& job) {
  const Tuning& limits = job.limits;
  const u32 slices = job.view.count;
  SortScratch& sort = job.scratch.sort;
  sort.signals = job.common.signals ? &job.signals()->sort : nullptr;
  const u32 tails = tail_words(device, job.view);
  const ScratchShape shape{.slices = slices,
                           .small_slices = limits.small_slices,
                           .bitmap_bits = widest_bitmap(limits, slices),
                           .phase_shift = 0,
                           .other_phases = phase::kNested,
                           .sort = sort_sizes(device, job, slices, tails != 0),
                           .tail_words = tails,
                           .members = job.request.order != nullptr};
  arena.place(sort.tables, "tables", 2 * u64{BucketTable::kWords} * shape.sort.table_stride,
              kAlways);
  job.scratch.lay_out(arena, shape, [&] {
    if (job.route == Route::kPlanned && !job.request.padded() &&
        may_hash(limits, job.view, job.request.sorted)) {
      lay_out_hashing(arena, device, job);
    }
  });
}

Buffer<char> allocate_job_scratch(const Device& device, Job& job) {
  return allocate_scratch<2 * phase::kCount>(job.context, job.ledger, [&](JobArena& arena) {
    const i64 models =
        job.route == Route::kPlanned ? min<i64>(job.view.length, ModelShape::kMostModels) : 0;
    job.common.lay_out(arena, job.view.count, static_cast<u32>(models));
    if (job.adjacent()) {
      job.scratch.lay_out_adjacent(arena, job.view.count, job.request);
    } else {
      lay_out_sorting(arena, device, job);
    }
  });
}

Launcher launcher_for(const Device& device, const Job& job) {
  // Runs use no signal that they do not write first.
  const u32 words = job.route == Route::kAdjacent ? 0 : sizeof(Signals) / sizeof(u32);
  return Launcher(device, {reinterpret_cast<u32*>(job.signals()), words});
}

Groups completed(Launcher& run, const Work& work, Groups groups) {
  if (groups.order != work.wanted_order()) {
    groups = order_by_appearance(run, work, groups);
  }
  if (work.wants_members() && !groups.members && !work.sorts_members()) {
    list_members(run, work, groups);
  }
  return groups;
}

// Emits before the count is known, into outputs for `capacity` groups, and then waits for the
// count. Nothing is written for fewer than `fewest`, or unless the condition is met.
Groups emit_ahead(Launcher& run, const Work& work, const SliceView& view, const Groups& groups,
                  u32 capacity, u32 fewest, Flag condition) {
  const Job& job = work.job;
  emit(run.device(),
       {view, job.request, work.table(groups), job.context.allocate_outputs(capacity), fewest,
        condition},
       capacity);
  return awaited(run, groups);
}

// Waits for the count, and emits meanwhile where the outputs' size can be foreseen: the worst case
// of a small call, or the groups that the cascade was given, which it mostly leaves as they are.
// Returns whether those outputs are the call's.
bool emit_while_waiting(Launcher& run, const Work& work, const SliceView& view, Groups& groups) {
  const bool open = !groups.count.known() && !work.needs_more(groups);
  if (open && work.job.emits_eagerly()) {
    const u32 fewest = fewest_groups_to_keep(view);
    // If the cascade changes the groups, later steps may have work to do.
    const Flag condition = work.needs_more(groups.regrouped()) ? groups.stand : Flag{};
    groups = emit_ahead(run, work, view, groups, view.count, fewest, condition);
    return groups.count.most >= fewest && !work.needs_more(groups);
  }
  if (open && groups.before_cascade != 0) {
    groups = emit_ahead(run, work, view, groups, groups.before_cascade, 0, groups.stand);
    return groups.before_cascade != 0;  // Regrouping forgets that.
  }
  groups = awaited(run, groups);
  return false;
}

}  // namespace

i64 unique_slices(Context& context, const Device& device, const SlicesCall& call) {
  const SliceView& view = call.view;
  const Request& request = call.request;
  Job job{view, request, call.route, call.limits, call.seed, context, call.glance};
  // The order and the flags are free again before the outputs are allocated.
  Buffer<u32> order;
  if (job.route == Route::kLean) {
    order = merge_sort_slices(context, device, view);
    job.view = view.select(order.get(), view.count);
  }
  Buffer<u8> flags(context, job.adjacent() ? view.count : 0);
  job.scratch.flag = {flags.get(), view.count};
  const Buffer<char> scratch = allocate_job_scratch(device, job);

  const Work work{job, view.count};
  Launcher run = launcher_for(device, job);
  if (request.padded()) {
    run.keep_answers_in(job.common.answers.data());
  }
  enter(run, work, 0);
  if (request.padded() && job.route == Route::kPlanned && !work.small()) {
    unique_steered(run, work);
    return request.size;
  }
  Groups groups = find_groups(run, work);
  if (run.waits() && emit_while_waiting(run, work, view, groups)) {
    return groups.count.most;
  }
  groups = completed(run, work, groups);
  order = {};
  flags = {};
  const i64 capacity = request.padded() ? request.size : groups.count.most;
  EmitTask task{view, request, work.table(groups), context.allocate_outputs(capacity)};
  // The sort of the members overwrites what the values are made from, and finds the offsets itself.
  const bool sorts = work.sorts_members() && !groups.members;
  const Span<i64> offsets(sorts ? std::exchange(task.out.offsets, nullptr) : nullptr, capacity + 1);
  emit(device, task, capacity);
  if (sorts) {
    sort_members(run, work, groups.count.most, offsets);
  }
  return capacity;
}

}  // namespace flaggems_cpp::cuda
