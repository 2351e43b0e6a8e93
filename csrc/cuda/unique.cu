// The driver of the unique family: sizes the scratch, launches the grouping and then the outputs.
#include <cmath>
#include <optional>

#include "core/cascade_key.h"
#include "cuda/cub_ops.h"
#include "cuda/emit.h"
#include "cuda/mailbox.h"

namespace flaggems_cpp::cuda {
namespace {

u32 choose_blocks(const Device& device, const SliceView& view) {
  const u32 most = lesser(device.multiprocessors, kMaxBlocks);
  if (tuning.blocks > 0) {
    return lesser(static_cast<u32>(tuning.blocks), most);
  }
  const bool small = view.count <= tuning.one_block_slices &&
                     view.slice_bytes() <= tuning.one_block_bytes / view.count;
  return small ? 1 : most;
}

int choose_bitmap_bits(const Device& device, u32 slices) {
  const int in_l2 =
      lesser(static_cast<int>(tuning.bitmap_bits), bit_length(4 * u64{device.l2_bytes}) - 1);
  if (tuning.forced() == Strategy::kBitmap) {
    return in_l2;
  }
  if (tuning.forced() != Strategy::kAuto || slices <= tuning.few_keys) {
    return -1;
  }
  return lesser(in_l2, bit_length(slices * tuning.bitmap_bits_per_slice));
}

// Allocates what `lay_out` takes from an arena.
template <class LayOut>
Buffer<char> allocate(Context& context, LayOut lay_out) {
  Arena measure(nullptr);
  lay_out(measure);
  Buffer<char> memory(context, measure.position());
  Arena arena(memory.get());
  lay_out(arena);
  return memory;
}

void lay_out_full(Arena& arena, Job& job) {
  const u32 slices = job.view.count;
  job.control = arena.take<Control>(1);
  job.sample = arena.take<u64>(Sampling::most_samples(job.buckets));
  job.lanes = Lanes::carve(arena, slices);
  // The bitmap may run on past the lanes. So may the padding of the lanes nested in them, and a
  // partition's last row of run starts.
  constexpr u64 kNestedPadding = 2048 + kMaxBuckets * sizeof(u16);
  const u64 bitmap = job.bitmap_bits < 0 ? 0 : (u64{1} << job.bitmap_bits) / 4;
  const u64 borrowed = arena.position() - reinterpret_cast<std::uintptr_t>(job.lanes.place);
  arena.take<char>(greater(bitmap, borrowed) - borrowed + kNestedPadding);
}

// Only what group_adjacent() and, if needed, order_by_appearance() use.
void lay_out_adjacent(Arena& arena, Job& job) {
  const u32 slices = job.view.count;
  job.control = arena.take<Control>(1);
  job.lanes.first = arena.take<u32>(slices);
  if (job.request.counts || !job.request.sorted) {
    job.lanes.size = arena.take<u32>(slices + 1);
  }
  if (!job.request.sorted) {
    job.lanes.label = arena.take<u32>(slices);
    job.lanes.result = arena.take<u32>(slices);
    job.lanes.bucket_size = arena.take<u32>(slices);
    job.lanes.place = arena.take<u32>(2 * u64{ceil_div(slices, 32U)});
  }
}

// Launches the grouping, and returns the scratch in which it leaves the groups.
Buffer<char> group(Context& context, const Device& device, Job& job, bool lean) {
  const SliceView view = job.view;
  Buffer<u32> order;
  lean = lean || tuning.forced() == Strategy::kLean || !CascadeKey::fits(view);
  if (lean && !job.request.consecutive && job.request.order == nullptr) {
    order = merge_sort_slices(context, device, view);
    job.view = view.select(order.get(), view.count);
  }
  job.adjacent = job.request.consecutive || order.get() != nullptr;
  // The adjacent diff's flags, like the order, are free again before the outputs are allocated.
  const Buffer<u16> flags(context, job.adjacent ? ceil_div(view.count, 2U) : 0);
  job.lanes.bucket = flags.get();
  job.bitmap_bits = choose_bitmap_bits(device, view.count);
  job.table_slots = device.l2_bytes / sizeof(u32);
  const bool small = view.count <= tuning.small_block_slices &&
                     view.slice_bytes() <= tuning.small_block_bytes / view.count;
  const u32 threads = small ? kSmallBlockThreads : kLargeBlockThreads;
  job.tuning.bucket_capacity = lesser(tuning.bucket_capacity, i64{kItems} * threads);
  for (u32 blocks = choose_blocks(device, view);; blocks /= 2) {
    const u32 few_keys = static_cast<u32>(kFewKeysPerBlock * std::sqrt(blocks));
    job.few_keys = lesser(static_cast<u32>(tuning.few_keys), lesser(few_keys, blocks * threads));
    job.buckets =
        lesser(Sampling::bucket_count(job.tuning, view.count, blocks, tuning.bucket_percent),
               kBucketsPerThread * threads);
    Buffer<char> scratch = allocate(context, [&](Arena& arena) {
      job.adjacent ? lay_out_adjacent(arena, job) : lay_out_full(arena, job);
    });
    if ((small ? launch_small_blocks : launch_large_blocks)(device, blocks, job)) {
      return scratch;
    }
  }
}

// The fewest groups that leave no output with more than 1 MiB, or a quarter, to spare.
u32 fewest_groups_to_keep(const SliceView& view) {
  const i64 spare = greater<i64>((1 << 20) / greater<i64>(view.slice_bytes(), 8), view.count / 5);
  return static_cast<u32>(greater<i64>(view.count - spare, 0));
}

}  // namespace

i64 unique(Context& context, const Device& device, const SliceView& view, const Request& request,
           bool lean) {
  std::optional<Mailbox> mailbox;
  Job job{};
  job.view = view;
  job.request = request;
  job.tuning = tuning;
  job.mailbox = request.padded() ? nullptr : mailbox.emplace(device.stream).address();
  Buffer<char> scratch = group(context, device, job, lean);
  const auto write_outputs = [&](i64 capacity, u32 fewest_groups) {
    emit(device, {view, request, job.control, context.allocate_outputs(capacity), fewest_groups},
         capacity);
  };
  if (!mailbox) {
    context.announce(Strategy::kAuto);
    write_outputs(request.size, 0);
    return request.size;
  }
  mailbox->expect();

  // For small inputs the second launch hides behind the first, with outputs for the worst case.
  u32 fewest_groups = kNone;
  if (!lean && view.count <= tuning.eager_output_slices &&
      view.slice_bytes() <= tuning.eager_output_bytes / view.count) {
    fewest_groups = fewest_groups_to_keep(view);
    write_outputs(view.count, fewest_groups);
    if (fewest_groups == 0) {
      scratch = {};  // Now, while the host has nothing else to do.
    }
  }
  const u64 word = mailbox->wait();
  const u32 groups = static_cast<u32>(word);
  context.announce(static_cast<Strategy>(word >> 32));
  if (groups < fewest_groups) {
    write_outputs(groups, 0);
  }
  return groups;
}

}  // namespace flaggems_cpp::cuda
