// The unique family: fits a job to the GPU, lays out its scratch, and has it grouped and emitted.
#include <atomic>
#include <cmath>
#include <random>

#include "cuda/backend.h"
#include "cuda/outputs/emit.cuh"
#include "cuda/runners.cuh"
#include "cuda/strategies/elements.h"
#include "cuda/strategies/lean.h"

namespace flaggems_cpp::cuda {
namespace {

u64 random_word() {
  static std::atomic<u64> state = [] {
    std::random_device source;
    return u64{source()} << 32 | source();
  }();
  return finish_hash(state.fetch_add(0x9e3779b97f4a7c15ULL, std::memory_order_relaxed));
}

bool suits_resident(const SliceView& view) {
  return view.count <= tuning.resident_slices &&
         view.slice_bytes() <= tuning.resident_bytes / view.count;
}

u32 resident_blocks_for(const Device& device, const SliceView& view) {
  if (tuning.blocks > 0) {
    return min(static_cast<u32>(tuning.blocks), kMaxBlocks);
  }
  if (view.count <= tuning.one_block_slices &&
      view.slice_bytes() <= tuning.one_block_bytes / view.count) {
    return 1;
  }
  // More blocks than fit would only keep the roll call waiting.
  const u32 fitting =
      clamp(device.shared_bytes >> 16, 1U, static_cast<u32>(tuning.blocks_per_multiprocessor));
  const bool thin =
      view.count <= tuning.few_keys || view.slice_bytes() <= tuning.thin_crew_bytes / view.count;
  return min(device.multiprocessors * (thin ? 1 : fitting), kMaxBlocks);
}

Tuning limits_for(const Device& device, u32 slices, u32 blocks) {
  Tuning limits = tuning;
  const double pairs_afforded = kFewKeysPerBlock * std::sqrt(min(blocks, device.multiprocessors));
  limits.few_keys = min(limits.few_keys, min<i64>(static_cast<i64>(pairs_afforded), kMostFewKeys));
  limits.bitmap_bits = min<i64>(limits.bitmap_bits, bit_length(4 * u64{device.l2_bytes}) - 1);
  limits.hash_table_slots = min<i64>(limits.hash_table_slots, device.l2_bytes / sizeof(u32));
  if (limits.forced() == Strategy::kAuto && slices <= limits.few_keys) {
    limits.bitmap_bits = -1;
    limits.hash_slice_bytes = 0;
  }
  return limits;
}

void lay_out_sorting(JobArena& arena, Job& job) {
  using phase::kHash;
  using phase::kNested;
  const Tuning& limits = job.limits;
  const u32 slices = job.view.count;
  const u32 percent = static_cast<u32>(limits.bucket_percent);
  const u32 capacity = static_cast<u32>(min<i64>(CompactPolicy::kCapacity, limits.bucket_capacity));
  SortScratch& sort = job.scratch.sort;
  sort.signals = job.common.signals ? &job.signals()->sort : nullptr;
  sort.table_stride =
      (BucketShape::most_buckets(slices, capacity, percent, kMaxBlocks) + 1) / 2 * 2;
  sort.sample_count = BucketShape::most_samples(slices, capacity);
  arena.place(sort.tables, "tables", 2 * u64{BucketTable::kWords} * sort.table_stride, kAlways);
  arena.place(sort.sample, "sample", sort.sample_count, kAlways);

  job.scratch.lay_out(arena, slices, percent, widest_bitmap(limits, slices), 0, kNested, [&] {
    if (!may_hash(limits, job.view, job.request.sorted)) {
      return;
    }
    HashScratch& hash = job.hash;
    const u32 slots = most_hash_slots(limits, slices, job.request.sorted);
    arena.place(hash.table, "hash table", slots, kHash | kNested);
    if (job.request.sorted) {
      arena.place(hash.representatives, "representatives", slots, kHash | kNested);
      arena.place(hash.slot_of, "slot_of", slots, kHash | kNested);
      hash.nested.sort = sort;
      hash.nested.lay_out(arena, slots, percent, 0, phase::kCount, kHash, [] {});
    }
  });
}

// The fewest groups that leave no output with more than 1 MiB, or a quarter, to spare.
u32 fewest_groups_to_keep(const SliceView& view) {
  const i64 spare = max<i64>((1 << 20) / max<i64>(view.slice_bytes(), 8), view.count / 5);
  return static_cast<u32>(max<i64>(view.count - spare, 0));
}

i64 group_and_emit(Context& context, const Device& device, const SliceView& view,
                   const Request& request, bool memory_short, const SharedRanges* surveyed) {
  const bool resident = request.padded() || suits_resident(view);
  const u32 blocks = resident ? resident_blocks_for(device, view) : device.multiprocessors;
  const u64 entropy = random_word();
  Job job{.view = view,
          .request = request,
          .limits = limits_for(device, view.count, blocks),
          .seed = static_cast<u32>(entropy >> 32),
          .surveyed = surveyed,
          .context = &context};

  // The order and the flags are free again before the outputs are allocated.
  Buffer<u32> order;
  if (!request.consecutive && needs_lean(job.limits, view, memory_short)) {
    order = merge_sort_slices(context, device, view);
    job.view = view.select(order.get(), view.count);
  }
  job.adjacent = request.consecutive || order.get() != nullptr;
  Buffer<u8> flags(context, job.adjacent ? view.count : 0);
  job.scratch.flag = {flags.get(), view.count};
  Buffer<char> scratch =
      allocate_scratch<2 * phase::kCount>(context, job.ledger, [&](JobArena& arena) {
        job.common.lay_out(arena, view.count);
        if (job.adjacent) {
          job.scratch.lay_out_adjacent(arena, view.count, request);
        } else {
          lay_out_sorting(arena, job);
        }
      });

  GroupTable table{};
  Mailbox mailbox(device.stream);
  if (resident) {
    job.mailbox = request.padded() ? nullptr : mailbox.open(1);
    if (tuning.clear_roll != 0) {
      Launcher run(device);
      run(Fill{job.common.present.as<u32>(), 2 * kMaxBlocks, 0});
      run(Fill{job.common.place.as<u32>(), 2 * kMaxBlocks, 0});
    }
    launch_resident(device, job, blocks, entropy);
  } else {
    table = group_by_launches(device, job);
  }
  order = {};
  flags = {};
  const auto write_outputs = [&](i64 capacity, u32 fewest_groups) {
    emit(device,
         {view, request, table, resident ? job.common.table.data() : nullptr,
          context.allocate_outputs(capacity), fewest_groups},
         capacity);
    return capacity;
  };
  if (!resident) {
    return write_outputs(table.count, 0);
  }
  if (request.padded()) {
    context.announce(Strategy::kAuto);
    return write_outputs(request.size, 0);
  }

  // For small inputs the second launch hides behind the first, with outputs for the worst case.
  u32 fewest_groups = kNone;
  if (!memory_short && tuning.eager_outputs != 0) {
    fewest_groups = fewest_groups_to_keep(view);
    write_outputs(view.count, fewest_groups);
    if (fewest_groups == 0) {
      scratch = {};  // Now, while the host has nothing else to do.
    }
  }
  const u64 word = *mailbox.wait();
  const u32 groups = static_cast<u32>(word);
  context.announce(static_cast<Strategy>(word >> 32));
  if (groups < fewest_groups) {
    write_outputs(groups, 0);
  }
  return groups;
}

i64 unique_floats(Context& context, const Device& device, SliceView view, const Request& request) {
  const Inspection found = inspect_floats(context, device, view);
  view.codec = found.codec;
  Nans nans = found.nans;
  Roomier roomier(context, added_groups(nans.count, request.equal_nan));
  const i64 groups = group_and_emit(roomier, device, view, request, false, found.survey.get());
  nans.count = min(nans.count, most_nans(view, groups));
  if (nans.count != 0) {
    write_nans(context, device, view, request, nans, roomier.outputs(),
               static_cast<u32>(groups - 1));
  }
  return groups + added_groups(nans.count, request.equal_nan);
}

// A radix sort of bare 32-bit keys keeps its pace where the partition's runs get short.
bool radix_sort_is_faster(const Device& device, const SliceView& view, const Request& request) {
  return view.codec.width == 4 && request.inverse == nullptr &&
         view.count > most_quick_keys(tuning, device.shared_bytes - kReservedSharedBytes);
}

}  // namespace

i64 unique(Context& context, const Device& device, const SliceView& view, const Request& request,
           bool memory_short) {
  if (view.length == 1 && request.by_value() && !memory_short &&
      tuning.forced() == Strategy::kAuto) {
    if (view.codec.kind == Kind::kBool) {
      context.announce(Strategy::kBitmap);
      return unique_bools(context, device, view, request);
    }
    if (const std::optional<u32> groups =
            unique_in_window(context, device, view, request, static_cast<u32>(random_word()))) {
      context.announce(Strategy::kBitmap);
      return *groups;
    }
    if (request.may_decline && radix_sort_is_faster(device, view, request)) {
      throw Declined();
    }
    if (view.codec.kind == Kind::kFloat && !suits_resident(view)) {
      return unique_floats(context, device, view, request);
    }
  }
  return group_and_emit(context, device, view, request, memory_short, nullptr);
}

}  // namespace flaggems_cpp::cuda
