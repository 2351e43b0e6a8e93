// Checks the calls of an Index, and runs them on its back end.
#include "aten/index.h"

#include <c10/core/impl/VirtualGuardImpl.h>

#include "aten/context.h"
#include "aten/devices.h"
#include "aten/memory.h"
#include "aten/slices.h"

namespace flaggems_cpp::aten {
namespace {

// For each slice that there is room for. An emptier table ends a search sooner, and a fuller one
// stays in cache longer.
constexpr i64 kSlotsPerSlice = 3;

// A view of a single row would have no stride.
constexpr i64 kFewestRows = 2;

Codec checked_codec(const at::Tensor& like) {
  const std::optional<Codec> codec = codec_of(like.scalar_type());
  check_dtype(like, codec.has_value(), "Index");
  return codec.value_or(Codec{});
}

}  // namespace

// The state that an add is about to commit.
class Index::Growth final : public Room {
 public:
  Growth(const Index& index, const TensorContext& context, State state)
      : index_(index), context_(context), state_(std::move(state)) {}

  SliceSet make(u32 added) override {
    const i64 total = state_.length + added;
    TORCH_CHECK(total < kSliceLimit, "an Index holds fewer than 2^31 (", kSliceLimit,
                ") slices, but this add would bring it from ", state_.length, " to ", total);
    const i64 capacity = state_.memory ? state_.memory->slices.size(0) : 0;
    if (total > capacity) {
      const i64 rows = clamp<i64>(max(total, 2 * capacity), kFewestRows, kSliceLimit - 1);
      state_.memory = std::make_shared<const Memory>(
          context_.empty({rows, index_.row_elements_}, index_.like_.scalar_type()),
          context_.empty({min<i64>(kSlotsPerSlice * rows, kMaxU32)}, at::kUInt32),
          index_.current_stream());
    }
    state_.length = total;
    return index_.set_of(state_);
  }

  const State& state() const { return state_; }

 private:
  const Index& index_;
  const TensorContext& context_;
  State state_;
};

Index::Index(const at::Tensor& like, bool equal_nan)
    : like_(like.new_empty(like.sizes())),
      slice_shape_(like_.sizes().slice(1)),
      codec_(checked_codec(like)),
      row_elements_(max<i64>(c10::multiply_integers(slice_shape_), 1)),
      equal_nan_(equal_nan),
      written_(like.device().type()),
      writer_(current_stream()) {}

c10::Stream Index::current_stream() const {
  return c10::impl::VirtualGuardImpl(like_.device().type()).getStream(like_.device());
}

at::IntArrayRef Index::check(const at::Tensor& input, const char* name,
                             bool one_leading_dim) const {
  TORCH_CHECK_VALUE(input.scalar_type() == like_.scalar_type(), name,
                    " must have the index's dtype, torch.",
                    c10::getDtypeNames(like_.scalar_type()).first, ", but got torch.",
                    c10::getDtypeNames(input.scalar_type()).first);
  TORCH_CHECK_VALUE(input.device() == like_.device(), name, " must be on the index's device, ",
                    like_.device(), ", but got ", input.device());
  const i64 leading = input.dim() - static_cast<i64>(slice_shape_.size());
  TORCH_CHECK_VALUE((one_leading_dim ? leading == 1 : leading >= 0) &&
                        input.sizes().slice(leading) == slice_shape_,
                    name, " must have ", one_leading_dim ? "one dim" : "any dims",
                    " followed by the index's slice shape, ", slice_shape_, ", but got shape ",
                    input.sizes());
  check_slice_count(c10::multiply_integers(input.sizes().slice(0, leading)));
  return input.sizes().slice(0, leading);
}

at::Tensor Index::as_rows(const at::Tensor& input, at::IntArrayRef leading) const {
  const i64 count = c10::multiply_integers(leading);
  if (input.numel() == 0) {
    return input.new_zeros({1}).expand({count});
  }
  return leading.size() == 1 ? input : reshaped(input, {count, row_elements_});
}

Index::~Index() {
  free_for_destroyed_graphs();
}

Index::State Index::acquire(i64 length) {
  const std::scoped_lock lock(mutex_);
  const std::shared_ptr<const Memory>& memory = state_.memory;
  if (memory && like_.is_cuda()) {
    const c10::Stream stream = current_stream();
    if (is_capturing(like_.device())) {
      keep_for_graph(like_.device(), memory);
    } else {
      free_for_destroyed_graphs();
      if (stream != writer_) {
        written_.block(stream);
      }
      if (stream != memory->stream) {
        memory->slices.record_stream(stream);
        memory->slots.record_stream(stream);
      }
    }
  }
  return {memory, clamp<i64>(length, 0, state_.length)};
}

SliceSet Index::set_of(const State& state) const {
  const Memory* memory = state.memory.get();
  const i64 capacity = memory != nullptr ? memory->slices.size(0) : 0;
  const i64 bytes = row_elements_ * like_.element_size();
  SliceView slices = SliceView::of(memory != nullptr ? memory->slices.const_data_ptr() : nullptr,
                                   capacity, bytes / codec_.width, bytes, codec_.width, codec_);
  slices.count = static_cast<u32>(state.length);
  if (memory == nullptr) {
    return {slices, nullptr, {0, 0}, equal_nan_};
  }
  return {slices,
          static_cast<u32*>(memory->slots.mutable_data_ptr()),
          {static_cast<u32>(capacity), static_cast<u32>(memory->slots.numel())},
          equal_nan_,
          static_cast<u32>(capacity)};
}

at::Tensor Index::add(const at::Tensor& slices, i64& length) {
  const at::IntArrayRef leading = check(slices, "slices", true);
  return on_device(like_, "Index.add", [&](const auto& device) {
    TensorContext context(like_);
    at::Tensor ids = context.empty(leading);
    if (ids.numel() == 0) {
      return ids;
    }
    if (std::atomic_ref(length).load() == 0) {
      context.check_room({kFewestRows, row_elements_}, like_.scalar_type());
    }
    const Slices batch = slices_of(as_rows(slices, leading), 0, Access::kWhole);
    const std::scoped_lock only_one(adding_);
    const State before = acquire(kSliceLimit);
    Growth growth(*this, context, before);
    add_to(context, device, set_of(before), batch.view, growth, ids.mutable_data_ptr<i64>());
    const std::scoped_lock lock(mutex_);
    if (like_.is_cuda() && growth.state().length != before.length) {
      writer_ = current_stream();
      written_.record(writer_);
    }
    state_ = growth.state();
    std::atomic_ref(length).store(state_.length);
    return ids;
  });
}

at::Tensor Index::find(const at::Tensor& queries, i64 length) {
  const at::IntArrayRef leading = check(queries, "queries", false);
  return on_device(like_, nullptr, [&](const auto& device) {
    TensorContext context(like_);
    at::Tensor ids = context.empty(leading);
    const State state = acquire(length);
    if (state.length == 0 || ids.numel() == 0) {
      return ids.fill_(-1);
    }
    const Slices sought = slices_of(as_rows(queries, leading), 0, Access::kWhole);
    find_in(context, device, set_of(state), sought.view, ids.mutable_data_ptr<i64>());
    return ids;
  });
}

at::Tensor Index::values(i64 length) {
  const c10::DeviceGuard guard(like_.device());
  const State state = acquire(length);
  c10::DimVector shape(like_.sizes());
  shape[0] = state.length;
  at::Tensor copy = TensorContext(like_).empty(shape, like_.scalar_type());
  if (copy.numel() > 0) {
    copy.copy_(state.memory->slices.narrow(0, 0, state.length).view(shape));
  }
  return copy;
}

}  // namespace flaggems_cpp::aten
