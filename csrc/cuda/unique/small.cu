// Sizes and launches the small sort, and groups slices with it.
#include "cuda/unique/elements.h"
#include "cuda/unique/small.cuh"
#include "cuda/unique/strategies.cuh"

namespace flaggems_cpp::cuda {
namespace {

// A bucket has room for at least this many times its mean.
constexpr u32 kHeadroom = 4;
// Smaller buckets and tiles would spread the work further, but gain nothing by it.
constexpr u32 kFewestBucketKeys = 16;
constexpr u32 kFewestTileKeys = 256;
constexpr u32 kBuckets = SmallBuckets::kMostBuckets;

// Calls f with the number as a constant.
template <class F>
void with_words(u32 words, F f) {
  switch (words) {
    case 1:
      return f(std::integral_constant<u32, 1>{});
    case 2:
      return f(std::integral_constant<u32, 2>{});
    case 3:
      return f(std::integral_constant<u32, 3>{});
    default:
      return f(std::integral_constant<u32, SmallKeys::kMostWords>{});
  }
}

// The most keys that a block can sort, with room to spare for what its stage keeps beside them.
u32 most_block_keys(const Device& device, u32 words) {
  constexpr u32 kSpareBytes = 8 << 10;
  u32 keys = 0;
  with_words(words, [&](auto constant) {
    using Sort = BlockSort<SmallKey<constant>>;
    keys = min((device.shared_bytes - kSpareBytes - Sort::kFixedBytes) / Sort::kBytesPerKey / 2 * 2,
               u32{Sort::kMostKeys});
  });
  return static_cast<u32>(min<i64>(keys, tuning.bucket_capacity));
}

// The whole sort, and the groups, by one block.
template <u32 kWords>
struct SortInOneBlock {
  static constexpr Traits kTraits{kMostThreads, 1, Scope::kOneBlock};
  using Answer = Recount;
  using Key = SmallKey<kWords>;
  using Sort = BlockSort<Key>;

  // The memory of the sort follows, and then that of the writer.
  struct alignas(16) Shared {
    uint2 spans[Sort::kMostKeys / SortedSlices::kSpan];
    u32 firsts[Sort::kMostKeys / 32];
  };

  SmallKeys source;
  WriteSortedGroups writer;

  FGC_INLINE u32 capacity() const { return (writer.sorted.count + 1) / 2 * 2; }
  u32 shared_bytes() const {
    return sizeof(Shared) + Sort::bytes_for(capacity()) + writer.shared_bytes();
  }

  FGC_DEVICE void run(WideGrid grid, Shared& shared, Reply<Answer> reply) const {
    const u32 count = writer.sorted.count;
    const Sort sort(&shared + 1, capacity());
    const SortedSlices sorted{count, sort.spare_words(), shared.spans,
                              writer.to.by_appearance ? shared.firsts : nullptr};
    block_for<kMostThreads>(count, [&](u32 i) { sort.key(i) = source.of<kWords>(i); });
    sorted.clear(grid);
    sort.sort(count);
    sorted.put_sorted(sort, 0, count, Key{});
    __syncthreads();
    char* const rest = reinterpret_cast<char*>(&shared + 1) + Sort::bytes_for(capacity());
    writer.write(sorted, grid, *reinterpret_cast<WriteSortedGroups::Shared*>(rest), reply);
  }
};

// Of a longer slice, this many bytes are its key: a few elements, and no word more than those need.
u32 prefix_columns_of(const SliceView& view) {
  const i64 bytes = view.slice_bytes() <= SmallKeys::kMostBytes ? view.slice_bytes()
                    : view.codec.width <= 2                     ? 12
                                                                : 20;
  return static_cast<u32>(bytes / view.codec.width);
}

// Lists and labels the groups. Their count stays on the device, unless knowing it may spare a large
// input the cascade.
Groups group_small(Launcher& run, const Work& work, const SmallKeys& keys, Groups groups) {
  const Job& job = work.job;
  const Scratch& scratch = work.scratch();
  groups.count = {work.count, &job.signals()->groups};
  groups.order = work.wanted_order();
  groups.members = work.wants_members() && !work.wants_appearance();
  const bool looks = run.waits() && !work.nested && !job.emits_eagerly();
  enter(run, work, phase::kGroups);
  SmallSort sort(run, job.context, keys, work.wants_appearance(), job.seed);
  sort.sort();
  sort.write({.sink = work.sink(groups),
              .order = Span<i64>(job.request.order, work.count).only_if(groups.members),
              .count = &job.signals()->groups,
              .first = scratch.first,
              .size = scratch.size,
              .offsets = scratch.offsets.only_if(groups.members)},
             looks || !work.needs_cascade(groups));
  if (looks) {
    compare_early(run, work, groups);
  }
  return looks ? awaited(run, groups) : groups;
}

}  // namespace

u32 most_small_slices(const Device& device, const SliceView& view) {
  // Keys by a plan, and those of members, have two words.
  const u32 words = max(SmallKeys{view, prefix_columns_of(view)}.words(), 2U);
  // Longer slices wait for a plan anyway, after which the sample sort catches up sooner.
  const u32 worthwhile = view.slice_bytes() > SmallKeys::kMostBytes ? 1 << 17 : kMaxU32;
  const u32 room = kBuckets * most_block_keys(device, words) / kHeadroom;
  return static_cast<u32>(min<i64>(tuning.small_slices, min(worthwhile, room)));
}

SmallSort::SmallSort(Launcher& run, Context& context, const SmallKeys& keys, bool by_appearance,
                     u32 seed)
    : run_(run), keys_(keys), by_appearance_(by_appearance), seed_(seed), sorted_{keys.view.count} {
  const u32 count = sorted_.count;
  const u32 most = most_block_keys(run.device(), keys.words());
  if (count <= min<i64>(tuning.one_block_slices, most)) {
    return;
  }
  const u32 wanted = std::bit_floor(clamp(count / kFewestBucketKeys, 1U, kBuckets));
  const u32 mean = ceil_div(count, wanted);
  capacity_ = min(max(kHeadroom * mean, 4096U), most);
  // The less headroom a bucket has, the more samples it takes to keep an overflow very rare. The
  // largest bucket also sets the time.
  const u32 each = capacity_ >= 40 * mean ? 1 : capacity_ >= 12 * mean ? 4 : 8;
  samples_ = min(each * wanted, count);
  const u32 tile_keys = max(ceil_div(count, SmallBuckets::kMostTiles), kFewestTileKeys);
  buckets_ = {tuning.blind_sample != 0 ? min(wanted, 2U) : wanted, tile_keys,
              ceil_div(count, tile_keys)};
  FGC_ASSERT(tile_keys <= SmallBuckets::kMostTileItems * kMostThreads);

  Span<u32> entries;
  Span<uint2> spans;
  Span<u32> firsts;
  Ledger ledger;
  scratch_ = allocate_scratch<1>(context, ledger, [&](Arena<1>& arena) {
    arena.place(buckets_.key_words, "keys", count * keys.words(), kAlways);
    arena.place(buckets_.splitter_words, "splitters", kBuckets * keys.words(), kAlways);
    arena.place(buckets_.starts, "starts", (kBuckets + 1) * SmallBuckets::kMostTiles, kAlways);
    arena.place(entries, "entries", count, kAlways);
    arena.place(spans, "spans", sorted_.span_count(), kAlways);
    arena.place(firsts, "firsts", by_appearance_ ? sorted_.first_words() : 0, kAlways);
  });
  sorted_ = {count, entries.data(), spans.data(), firsts.data()};
}

void SmallSort::start(Flag condition) {
  started_ = true;
  if (in_one_block()) {
    return;
  }
  const Sampler sampler = Sampler::of(samples_, sorted_.count, seed_);
  with_words(keys_.words(), [&](auto words) {
    const PartitionSmall<words> partition{keys_, sampler, samples_, buckets_, sorted_};
    run_.only_if(condition, [&] { run_(partition); });
  });
}

void SmallSort::sort() {
  if (!started_) {
    start({});
  }
  if (!in_one_block()) {
    with_words(keys_.words(),
               [&](auto words) { run_(SortBuckets<words>{buckets_, capacity_, sorted_}); });
  }
}

void SmallSort::write(const SortedGroups& to, bool asking) {
  WriteSortedGroups writer{sorted_, to};
  writer.to.by_appearance = by_appearance_;
  const auto launch = [&](const auto& stage) { asking ? run_.start_asking(stage) : run_(stage); };
  if (in_one_block()) {
    with_words(keys_.words(), [&](auto words) { launch(SortInOneBlock<words>{keys_, writer}); });
  } else {
    launch(writer);
  }
}

Groups group_small_by_prefix(Launcher& run, const Work& work) {
  const SliceView view = work.view();
  const u32 columns = prefix_columns_of(view);
  const bool whole = columns == view.length;
  return group_small(run, work, {view, columns, whole && work.may_split()},
                     {.nan = !whole, .tied = !whole});
}

Groups group_small_by_plan(Launcher& run, const Work& work) {
  const Span<u64> keys = work.scratch().small_keys;
  enter(run, work, phase::kSort);
  run(StoreKeys{planned_keys(work, 64), keys});
  return group_small(
      run, work, {.view = work.view(), .columns = 0, .plain = {keys}},
      {.nan = true, .tied = true, .settled = {&work.job.common.plan.data()->plan.sorts_exactly}});
}

i64 unique_small(Context& context, const Device& device, const SliceView& view,
                 const Request& request, u32 seed, bool tries_window) {
  const bool nan_differs = view.codec.kind == Kind::kFloat && !request.equal_nan;
  Launcher run(device);
  const bool paired = view.slice_bytes() > SmallKeys::kMostBytes;
  const Buffer<u64> places(context, paired ? view.count : 0);
  const SmallKeys keys{view,
                       static_cast<u32>(view.length),
                       nan_differs,
                       {Span<u64>(places.get(), view.count).only_if(paired)}};
  if (paired) {
    with_width(view.codec.width, [&]<class Raw>(Raw /*zero*/) {
      run(CountSmaller<Raw>{view, nan_differs, keys.plain.stored});
    });
  }
  SmallSort sort(run, context, keys, !request.sorted, seed);
  const auto start = [&](Flag condition) { sort.start(condition); };
  if (const auto groups = tries_window
                              ? unique_in_window(context, device, view, request, seed, start)
                              : std::nullopt) {
    return *groups;
  }
  context.announce(paired ? Strategy::kAllPairs : Strategy::kSmallSort);
  sort.sort();
  SortedGroups to{.sink = {{}, {request.inverse, view.count}, request.group_limit()},
                  .order = {request.order, view.count},
                  .out = context.allocate_outputs(request.padded() ? request.size : view.count),
                  .fewest_groups =
                      request.padded() || !sort.can_write_again() ? 0 : fewest_groups_to_keep(view),
                  .view = view,
                  .request = request};
  sort.write(to, !request.padded());
  if (request.padded()) {
    return request.size;
  }
  const u32 groups = run.answer<Recount>().groups;
  if (groups < to.fewest_groups) {
    sort.write({.out = context.allocate_outputs(groups), .view = view, .request = request}, false);
  }
  return groups;
}

}  // namespace flaggems_cpp::cuda
