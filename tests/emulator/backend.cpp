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

}  // namespace

i64 cpu::unique(Context& context, const Device& /*device*/, const SliceView& view,
                const Request& request, bool lean) {
  JunkContext junk(context);
  return cuda::unique(junk, cuda::describe(0, nullptr), view, request, lean);
}

void cpu::unique_batches(Context& context, const Device& /*device*/, const Batches& job) {
  JunkContext junk(context);
  cuda::unique_batches(junk, cuda::describe(0, nullptr), job);
}

void cpu::index_of(Context& context, const Device& /*device*/, const SliceView& queries,
                   const SliceView& table, bool equal_nan, i64* positions) {
  JunkContext junk(context);
  cuda::index_of(junk, cuda::describe(0, nullptr), queries, table, equal_nan, positions);
}

void cpu::mark_members(Context& context, const Device& /*device*/, const Membership& job) {
  JunkContext junk(context);
  cuda::mark_members(junk, cuda::describe(0, nullptr), job);
}

void cpu::find_in(Context& context, const Device& /*device*/, const SliceSet& set,
                  const SliceView& queries, i64* positions) {
  cuda::find_in(context, cuda::describe(0, nullptr), set, queries, positions);
}

void cpu::add_to(Context& context, const Device& /*device*/, const SliceSet& set,
                 const SliceView& batch, Room& room, i64* positions) {
  JunkContext junk(context);
  cuda::add_to(junk, cuda::describe(0, nullptr), set, batch, room, positions);
}

bool cpu::merge_groups(Context& context, const Device& /*device*/, const Pairs& pairs, u32 items,
                       i64* labels) {
  JunkContext junk(context);
  return cuda::merge_groups(junk, cuda::describe(0, nullptr), pairs, items, labels);
}

void cpu::reduce_groups(Context& context, const Device& /*device*/, const Reducing& job) {
  JunkContext junk(context);
  cuda::reduce_groups(junk, cuda::describe(0, nullptr), job);
}

void cpu::spread_gradient(Context& context, const Device& /*device*/, const Spreading& job) {
  cuda::spread_gradient(context, cuda::describe(0, nullptr), job);
}

i64* cpu::threshold(std::string_view name) {
  return cuda::threshold(name);
}

}  // namespace flaggems_cpp
