// Puts the emulated CUDA back end in the place of the CPU back end.
#include "cpu/backend.h"

#include <cstring>

#include "cuda/backend.h"

namespace flaggems_cpp {
namespace {

// Fills scratch with junk, so that reading what nothing wrote shows.
class JunkContext final : public Context {
 public:
  explicit JunkContext(Context& inner) : inner_(inner) {}

  void* allocate(std::size_t bytes) override {
    return std::memset(inner_.allocate(bytes), 0x5a, bytes);
  }
  GroupOutputs allocate_outputs(i64 capacity) override { return inner_.allocate_outputs(capacity); }
  void release(void* memory) noexcept override { inner_.release(memory); }
  void announce(Strategy strategy) override { inner_.announce(strategy); }

 private:
  Context& inner_;
};

template <class Entry, class... Arguments>
auto emulated(Entry entry, Context& context, Arguments&&... arguments) {
  JunkContext junk(context);
  return entry(junk, cuda::describe(0, nullptr), std::forward<Arguments>(arguments)...);
}

}  // namespace

i64 cpu::unique(Context& context, const Device& /*device*/, const SliceView& view,
                const Request& request, bool lean) {
  return emulated(cuda::unique, context, view, request, lean);
}

void cpu::unique_batches(Context& context, const Device& /*device*/, const Batches& job) {
  emulated(cuda::unique_batches, context, job);
}

void cpu::index_of(Context& context, const Device& /*device*/, const SliceView& queries,
                   const SliceView& table, bool equal_nan, i64* positions) {
  emulated(cuda::index_of, context, queries, table, equal_nan, positions);
}

void cpu::mark_members(Context& context, const Device& /*device*/, const Membership& job) {
  emulated(cuda::mark_members, context, job);
}

void cpu::find_in(Context& context, const Device& /*device*/, const SliceSet& set,
                  const SliceView& queries, i64* positions) {
  emulated(cuda::find_in, context, set, queries, positions);
}

void cpu::add_to(Context& context, const Device& /*device*/, const SliceSet& set,
                 const SliceView& batch, Room& room, const Added& added) {
  emulated(cuda::add_to, context, set, batch, room, added);
}

bool cpu::merge_groups(Context& context, const Device& /*device*/, const Pairs& pairs, u32 items,
                       i64* labels) {
  return emulated(cuda::merge_groups, context, pairs, items, labels);
}

void cpu::reduce_groups(Context& context, const Device& /*device*/, const Reducing& job) {
  emulated(cuda::reduce_groups, context, job);
}

void cpu::spread_gradient(Context& context, const Device& /*device*/, const Spreading& job) {
  emulated(cuda::spread_gradient, context, job);
}

bool cpu::group_ids(Context& context, const Device& /*device*/, const GroupingIds& job) {
  return emulated(cuda::group_ids, context, job);
}

void cpu::normalise_groups(Context& context, const Device& /*device*/, const Normalising& job) {
  emulated(cuda::normalise_groups, context, job);
}

void cpu::accumulate_groups(Context& context, const Device& /*device*/, const Accumulating& job) {
  emulated(cuda::accumulate_groups, context, job);
}

void cpu::order_groups(Context& context, const Device& /*device*/, const Ordering& job) {
  emulated(cuda::order_groups, context, job);
}

void cpu::place_members(Context& context, const Device& /*device*/, const Placing& job) {
  emulated(cuda::place_members, context, job);
}

void cpu::scatter_rows(Context& context, const Device& /*device*/, const Scattering& job) {
  emulated(cuda::scatter_rows, context, job);
}

u32 cpu::group_by_row(Context& context, const Device& /*device*/, const Subscripts& job,
                      i64* order) {
  return emulated(cuda::group_by_row, context, job, order);
}

void cpu::erase_from(Context& context, const Device& /*device*/, const SliceSet& set,
                     const Holes& gone) {
  emulated(cuda::erase_from, context, set, gone);
}

void cpu::rebuild_set(Context& context, const Device& /*device*/, const SliceSet& set) {
  emulated(cuda::rebuild_set, context, set);
}

void cpu::pack_tuple(Context& context, const Device& /*device*/, const TupleKeys& job) {
  emulated(cuda::pack_tuple, context, job);
}

void cpu::visit_sequences(Context& context, const Device& /*device*/, const SequenceJob& job) {
  emulated(cuda::visit_sequences, context, job);
}

i64* cpu::threshold(std::string_view name) {
  return cuda::threshold(name);
}

}  // namespace flaggems_cpp
