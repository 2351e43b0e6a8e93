// Sets of slices: building one, searching it, and adding to it.
#include <optional>

#include "cuda/backend.h"
#include "cuda/primitives/fill.cuh"
#include "cuda/runtime/launcher.cuh"
#include "cuda/slices/long_set.cuh"
#include "cuda/slices/lookups.cuh"

namespace flaggems_cpp::cuda {
namespace {

// The view, read in units that also suit the other one.
SliceView with_common_grain(SliceView view, const SliceView& other) {
  view.grain = min(view.grain, other.grain);
  return view;
}

void clear(Launcher& run, const SliceSet& set) {
  run(Fill{{set.slots, set.format.slots()}, set.format.slots(), kNone});
}

// The memory of a set that owns its slices.
template <class Unit>
Span<Unit> rows_of(const SliceSet& set) {
  return {reinterpret_cast<Unit*>(const_cast<char*>(set.slices.data)),
          set.capacity * (set.slices.slice_bytes() / sizeof(Unit))};
}

// Makes a set of the queries, and goes through the table once. Most of its slices are not in the
// set, and an emptier one tells that sooner.
void look_up_few(Launcher& run, Context& context, const SliceView& queries, const SliceView& table,
                 bool equal_nan, SearchOutputs outputs) {
  const u32 slots = SlotFormat::slots_for_all(max(queries.count, min(4 * queries.count, 1U << 14)));
  const u32 words = slots + queries.count;
  const Buffer<u32> memory(context, words);
  const SliceSet set{queries, memory.get(), {queries.count, slots}, equal_nan};
  outputs.renamed = {memory.get() + slots, queries.count};
  run(Fill{{memory.get(), words}, words, kNone});
  enter(run, set);
  with_owner(table, [&]<class Own>(Own* /*kind*/) {
    run(NoteFirsts<Own>{{table}, {set, table.grain}, outputs.renamed});
  });
  find(run, set, queries, outputs);
}

// True if so many of the view's slices would leave the GPU idle with a team each.
bool few_and_long(const Launcher& run, const SliceView& view, u32 count) {
  return view.slice_bytes() >= tuning.long_slice_bytes && count < run.blocks() * Grid::kWarps &&
         view.chunks() < kNone;
}

// The hashes of such slices, in memory of their own. Tests make the parts collide through `mask`.
class HashedSlices : public LongHashes {
 public:
  HashedSlices(Launcher& run, Context& context, const SliceView& view, u64 mask = kMaxKey)
      : memory_(context, 3 * u64{view.count}) {
    const Span<u32> words(memory_.get(), 3 * u64{view.count});
    sums = words.as<u64>();
    holds_nan = words.from(2 * u64{view.count});
    // Fill counts in 32 bits.
    for (u64 done = 0; done < 3 * u64{view.count}; done += 1U << 31) {
      run(Fill{words.from(done), static_cast<u32>(min<u64>(3 * u64{view.count} - done, 1U << 31)),
               0});
    }
    with_grain(view.grain, [&]<class Unit>(Unit /*zero*/) {
      run(HashParts<Unit>{view, sums, holds_nan, mask, process_seed()});
    });
  }

 private:
  Buffer<u32> memory_;
};

// Flags the queries that differ from the slices at their positions.
void check_matches(Launcher& run, const SliceView& queries, const SliceView& table,
                   const Matches& matches) {
  compare_pairs(run, {queries, table, queries.count, false, {}}, matches);
}

void look_up_long(Launcher& run, Context& context, const SliceView& queries, const SliceView& table,
                  bool equal_nan, Span<i64> positions) {
  const HashedSlices known(run, context, table, tuning.hash_mask);
  const HashedSlices sought(run, context, queries, tuning.hash_mask);
  const Buffer<u8> differs(context, queries.count);
  // A view is read through a cache that assumes no writer since the kernel began.
  run.wait_for_all();
  const auto view_of = [](Span<u64> sums, u32 count) {
    return SliceView::of(sums.data(), count, 1, sizeof(u64), sizeof(u64),
                         {sizeof(u64), Kind::kUnsigned, 0});
  };
  look_up(run, context, view_of(sought.sums, queries.count), view_of(known.sums, table.count), true,
          {positions});
  const Matches matches{
      {{differs.get(), queries.count}}, positions, sought.holds_nan.only_if(!equal_nan)};
  check_matches(run, queries, table, matches);
  with_grain(table.grain, [&](auto unit) {
    run(SettleMatches<decltype(unit)>{queries, table, matches, sought.sums, known.sums});
  });
}

// A query that differs from its first candidate is left to a team.
void find_long(Launcher& run, Context& context, const SliceSet& set, const SliceView& queries,
               const LongHashes& hashes, Span<i64> positions) {
  const Buffer<u8> differs(context, queries.count);
  const SetTable table(set, queries.grain);
  const Matches matches{{{differs.get(), queries.count}}, positions, {}};
  run(EachSlice<PairUp>{queries.count, {table, hashes, matches}});
  check_matches(run, queries, table.slices, matches);
  find(run, set, queries, {.positions = positions, .wanted = matches.flags});
}

// Erases some of a set's own slices, or makes its table anew from them.
void keep_up(Launcher& run, Context& context, const SliceSet& set, const SliceView& some,
             bool erases) {
  const Upkeep upkeep{{set, some.grain}, erases};
  std::optional<HashedSlices> hashes;
  if (some.count != 0 && few_and_long(run, some, some.count)) {
    hashes.emplace(run, context, some);
  }
  if (!erases) {
    clear(run, set);
  }
  if (hashes) {
    run(EachSlice<KeepUpLong>{some.count, {some, *hashes, upkeep}});
  } else if (some.count != 0) {
    with_owner(some, [&]<class Own>(Own* /*kind*/) { run(KeepUp<Own>{{some}, upkeep}); });
  }
}

// A batch on its way into a set.
class Addition {
 public:
  Addition(Launcher& run, Context& context, const SliceSet& set, const SliceView& batch,
           i64* positions)
      : run_(run),
        view_(with_common_grain(batch, set.slices)),
        slots_(context, SlotFormat::slots_for_all(batch.count)),
        lacking_{view_,
                 slots_.get(),
                 {batch.count, SlotFormat::slots_for_all(batch.count)},
                 set.equal_nan},
        numbered_{{{lacking_, view_.grain}, {positions, batch.count}}, set.slices.count} {
    if (few_and_long(run, view_, view_.count)) {
      sift_long(context, set);
      return;
    }
    clear(run, lacking_);
    with_owner(view_, [&]<class Own>(Own* /*kind*/) {
      run(Sift<Own>{{view_}, {set, view_.grain}, numbered_});
    });
  }

  Newcomers newcomers() const { return {numbered_, view_.count, numbered_.held}; }

  void append(const SliceSet& to) const {
    if (hashes_) {
      const Span<u32> places(places_.get(), view_.count);
      run_(EachSlice<PlaceLong>{view_.count, {{to, view_.grain}, *hashes_, numbered_, places}});
      with_grain(view_.grain, [&]<class Unit>(Unit /*zero*/) {
        run_(CopyLong<Unit>{view_, places, rows_of<Unit>(to)});
      });
      return;
    }
    with_owner(view_, [&]<class Own>(Own* /*kind*/) {
      run_(Append<Own>{{view_}, {to, view_.grain}, rows_of<typename Own::Grain>(to), numbered_});
    });
  }

 private:
  void sift_long(Context& context, const SliceSet& set) {
    const LongHashes& hashes = hashes_.emplace(run_, context, view_);
    places_ = {context, view_.count};
    const Buffer<i64> memory(context, view_.count);
    const Span<i64> firsts(memory.get(), view_.count);
    look_up_long(run_, context, view_, view_, set.equal_nan, firsts);
    if (numbered_.held > 0) {
      find_long(run_, context, set, view_, hashes, numbered_.positions);
    }
    run_(EachSlice<SiftLong>{view_.count, {numbered_, firsts, numbered_.held > 0}});
  }

  Launcher& run_;
  SliceView view_;
  Buffer<u32> slots_;
  SliceSet lacking_;
  Numbered numbered_;
  std::optional<HashedSlices> hashes_;  // Both only for long slices.
  Buffer<u32> places_;
};

}  // namespace

void enter(Launcher& run, const SliceSet& set) {
  with_owner(set.slices, [&]<class Own>(Own* /*kind*/) {
    run(Enter<Own>{{set.slices}, {set, set.slices.grain}});
  });
}

void find(Launcher& run, const SliceSet& set, const SliceView& queries,
          const SearchOutputs& outputs) {
  const SliceView view = with_common_grain(queries, set.slices);
  with_owner(view,
             [&]<class Own>(Own* /*kind*/) { run(Find<Own>{outputs, {view}, {set, view.grain}}); });
}

void look_up(Launcher& run, Context& context, const SliceView& queries, const SliceView& table,
             bool equal_nan, const SearchOutputs& outputs) {
  if (hashes_queries(queries.count, table.count)) {
    look_up_few(run, context, queries, table, equal_nan, outputs);
    return;
  }
  const SlotFormat format = format_for_lookups(run.device(), table.count, queries.count);
  const Buffer<u32> memory(context, format.slots());
  const SliceSet set{table, memory.get(), format, equal_nan};
  clear(run, set);
  enter(run, set);
  find(run, set, queries, outputs);
}

void index_of(Context& context, const Device& device, const SliceView& queries,
              const SliceView& table, bool equal_nan, i64* positions) {
  context.announce(Strategy::kHash);
  Launcher run(device);
  const SliceView sought = with_common_grain(queries, table);
  const SliceView known = with_common_grain(table, queries);
  if (few_and_long(run, table, min(queries.count, table.count))) {
    look_up_long(run, context, sought, known, equal_nan, {positions, queries.count});
  } else {
    look_up(run, context, sought, known, equal_nan, {{positions, queries.count}});
  }
}

void find_in(Context& context, const Device& device, const SliceSet& set, const SliceView& queries,
             i64* positions) {
  Launcher run(device);
  const SliceView view = with_common_grain(queries, set.slices);
  if (few_and_long(run, view, view.count)) {
    find_long(run, context, set, view, HashedSlices(run, context, view), {positions, view.count});
  } else {
    find(run, set, view, {{positions, view.count}});
  }
}

void add_to(Context& context, const Device& device, const SliceSet& set, const SliceView& batch,
            Room& room, const Added& added) {
  const u32 held = set.slices.count;
  const Buffer<u32> sums(context, kScanSums);
  Launcher run(device);
  const Addition addition(run, context, set, batch, added.positions);
  scan_asking(run, addition.newcomers(), {sums.get(), kScanSums});
  // With room for the whole batch, the GPU need not wait for the host to learn how much is new.
  const bool fits = batch.count <= set.capacity - held + set.holes.count;
  if (fits) {
    addition.append(set);
  }
  const u32 fresh = run.answer<u32>();
  const SliceSet grown = room.make(fresh);
  if (grown.slots != set.slots) {
    run.wait_for_all();
    keep_up(run, context, grown, grown.slices.select(nullptr, held), false);
  }
  if (!fits && fresh != 0) {
    addition.append(grown);
  }
  if (set.holes.count != 0 || added.fresh != nullptr) {
    run(Renumber{added, batch.count, held, set.holes});
  }
}

void erase_from(Context& context, const Device& device, const SliceSet& set, const Holes& gone) {
  Launcher run(device);
  keep_up(run, context, set, set.slices.select(gone.positions, gone.count), true);
}

void rebuild_set(Context& context, const Device& device, const SliceSet& set) {
  Launcher run(device);
  keep_up(run, context, set, set.slices, false);
}

}  // namespace flaggems_cpp::cuda
