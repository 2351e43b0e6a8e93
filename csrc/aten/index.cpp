// Checks the calls of an Index, and runs them on its back end.
#include "aten/index.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/index_select.h>
#include <ATen/ops/searchsorted.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "aten/context.h"
#include "aten/devices.h"
#include "aten/memory.h"
#include "aten/slices.h"
#include "aten/unique.h"

namespace flaggems_cpp::aten {
namespace {

// For each slice that there is room for. An emptier table ends a search sooner, and a fuller one
// stays in cache longer. A GPU looks at four slots at a time.
i64 slots_per_slice(const at::Tensor& like) {
  return like.is_cuda() ? 2 : 3;
}

// The table is made anew when it has a tombstone for each so many slices that there is room for.
constexpr i64 kSlicesPerTombstone = 4;

// A view of a single row would have no stride.
constexpr i64 kFewestRows = 2;

Codec checked_codec(const at::Tensor& like) {
  const std::optional<Codec> codec = codec_of(like.scalar_type());
  check_dtype(like, codec.has_value(), "Index");
  return codec.value_or(Codec{});
}

// `positions` must hold int32, or be undefined.
Holes holes_at(const at::Tensor& positions) {
  return positions.defined() ? Holes{static_cast<const u32*>(positions.const_data_ptr()),
                                     static_cast<u32>(positions.numel())}
                             : Holes{};
}

// The distinct numbers in both, in ascending order.
at::Tensor sorted_union(const at::Tensor& some, const at::Tensor& others) {
  return find_unique(at::cat({some, others}), std::nullopt, {}).values;
}

}  // namespace

// The state that an add is about to commit.
class Index::Growth final : public Room {
 public:
  Growth(const Index& index, const TensorContext& context, State state)
      : index_(index), context_(context), state_(std::move(state)) {}

  SliceSet make(u32 added) override {
    const i64 holes = state_.hole_count();
    const i64 end = state_.end + max<i64>(added - holes, 0);
    TORCH_CHECK(end < kSliceLimit, "an Index holds fewer than 2^31 (", kSliceLimit,
                ") slices, but this add would bring it from ", state_.end - holes, " to ", end);
    const i64 capacity = state_.memory ? state_.memory->slices.size(0) : 0;
    if (end > capacity) {
      move(clamp<i64>(max(end, 2 * capacity), kFewestRows, kSliceLimit - 1));
    }
    state_.end = end;
    const SliceSet grown = index_.set_of(state_);
    if (holes != 0) {
      state_.holes = added < holes ? state_.holes.slice(0, added) : at::Tensor();
    }
    return grown;
  }

  const State& state() const { return state_; }

 private:
  void move(i64 rows) {
    const auto memory = std::make_shared<const Memory>(
        context_.empty({rows, index_.row_elements_}, index_.like_.scalar_type()),
        context_.empty({SlotFormat::rounded(slots_per_slice(index_.like_) * rows)}, at::kUInt32),
        index_.current_stream());
    if (state_.end != 0) {
      memory->slices.narrow(0, 0, state_.end).copy_(state_.memory->slices.narrow(0, 0, state_.end));
    }
    state_.memory = memory;
    state_.tombstones = 0;
  }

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

at::IntArrayRef Index::check(const at::Tensor& input, const char* name) const {
  TORCH_CHECK_VALUE(input.scalar_type() == like_.scalar_type(), name,
                    " must have the index's dtype, torch.",
                    c10::getDtypeNames(like_.scalar_type()).first, ", but got torch.",
                    c10::getDtypeNames(input.scalar_type()).first);
  TORCH_CHECK_VALUE(input.device() == like_.device(), name, " must be on the index's device, ",
                    like_.device(), ", but got ", input.device());
  const i64 leading = input.dim() - static_cast<i64>(slice_shape_.size());
  TORCH_CHECK_VALUE(leading >= 0 && input.sizes().slice(leading) == slice_shape_, name,
                    " must end in the index's slice shape, ", slice_shape_, ", but got shape ",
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

Index::State Index::for_this_stream() {
  const std::shared_ptr<const Memory>& memory = state_.memory;
  if (!memory || !like_.is_cuda()) {
    return state_;
  }
  if (is_capturing(like_.device())) {
    keep_for_graph(like_.device(), memory);
    memory->captured = true;
    return state_;
  }
  free_for_destroyed_graphs();
  const c10::Stream stream = current_stream();
  if (stream != writer_) {
    written_.block(stream);
  }
  if (stream != memory->stream) {
    memory->slices.record_stream(stream);
    memory->slots.record_stream(stream);
  }
  if (std::ranges::find(readers_, stream) == readers_.end()) {
    readers_.push_back(stream);
  }
  if (state_.holes.defined()) {
    state_.holes.record_stream(stream);
  }
  return state_;
}

Index::Reading Index::read(i64 end) {
  const std::scoped_lock lock(mutex_);
  Reading reading{for_this_stream(), std::shared_lock(in_use_)};
  reading.end = clamp<i64>(end, 0, reading.end);
  return reading;
}

Index::State Index::to_overwrite(Exclusion& exclusion) {
  exclusion = {std::unique_lock(mutex_), std::unique_lock(in_use_)};
  State state = for_this_stream();
  const c10::Stream own = current_stream();
  if (state.memory->captured) {
    state.memory = std::make_shared<const Memory>(state.memory->slices.clone(),
                                                  state.memory->slots.clone(), own);
    return state;
  }
  std::erase_if(readers_, [&](c10::Stream reader) {
    if (reader != own) {
      c10::Event done(reader.device_type());
      done.record(reader);
      done.block(own);
    }
    return reader != own;
  });
  return state;
}

void Index::commit(State state, Exclusion& exclusion, Extent& extent) {
  if (!exclusion.from_starting) {
    exclusion.from_starting = std::unique_lock(mutex_);
  }
  if (like_.is_cuda()) {
    writer_ = current_stream();
    written_.record(writer_);
  }
  state_ = std::move(state);
  std::atomic_ref(extent.end).store(state_.end);
  std::atomic_ref(extent.size).store(state_.end - state_.hole_count());
}

SliceSet Index::set_of(const State& state) const {
  const Memory* memory = state.memory.get();
  const i64 capacity = memory != nullptr ? memory->slices.size(0) : 0;
  const i64 bytes = row_elements_ * like_.element_size();
  SliceView slices = SliceView::of(memory != nullptr ? memory->slices.const_data_ptr() : nullptr,
                                   capacity, bytes / codec_.width, bytes, codec_.width, codec_);
  slices.count = static_cast<u32>(state.end);
  if (memory == nullptr) {
    return {slices, nullptr, {0, 0}, equal_nan_};
  }
  return {slices,
          static_cast<u32*>(memory->slots.mutable_data_ptr()),
          {static_cast<u32>(capacity), static_cast<u32>(memory->slots.numel())},
          equal_nan_,
          static_cast<u32>(capacity),
          holes_at(state.holes)};
}

std::tuple<at::Tensor, at::Tensor> Index::add(const at::Tensor& slices, bool tell_new,
                                              Extent& extent) {
  const at::IntArrayRef leading = check(slices, "slices");
  return on_device(like_, "Index.add", [&](const auto& device) {
    TensorContext context(like_);
    const at::Tensor ids = context.empty(leading);
    const at::Tensor fresh = tell_new ? context.empty(leading, at::kBool) : at::Tensor();
    if (ids.numel() == 0) {
      return std::tuple(ids, fresh);
    }
    if (std::atomic_ref(extent.end).load() == 0) {
      context.check_room({kFewestRows, row_elements_}, like_.scalar_type());
    }
    const Slices batch = slices_of(as_rows(slices, leading), 0, Access::kWhole);
    const std::scoped_lock only_one(writing_);
    Exclusion exclusion;
    // Readers do not look at what is appended, but they may be looking at a hole.
    const State before =
        state_.holes.defined() ? to_overwrite(exclusion) : State(read(kSliceLimit));
    Growth growth(*this, context, before);
    add_to(context, device, set_of(before), batch.view, growth,
           {ids.mutable_data_ptr<i64>(), tell_new ? fresh.mutable_data_ptr<bool>() : nullptr});
    commit(growth.state(), exclusion, extent);
    return std::tuple(ids, fresh);
  });
}

at::Tensor Index::remove(const at::Tensor& slices, Extent& extent) {
  check(slices, "slices");
  return on_device(like_, "Index.remove", [&](const auto& device) {
    const std::scoped_lock only_one(writing_);
    at::Tensor ids = find(slices, kSliceLimit);
    const at::Tensor flat = converted(ids.view(-1), at::kInt);
    const at::Tensor gone = sorted_union(flat.new_full({1}, -1), flat).slice(0, 1);
    if (gone.numel() == 0) {
      return ids;
    }
    const at::Tensor holes = state_.holes.defined() ? sorted_union(state_.holes, gone) : gone;
    TensorContext context(like_);
    Exclusion exclusion;
    State state = to_overwrite(exclusion);
    state.holes = holes;
    state.tombstones += gone.numel();
    if (state.tombstones * kSlicesPerTombstone > state.memory->slices.size(0)) {
      rebuild_set(context, device, set_of(state));
      state.tombstones = 0;
    } else {
      erase_from(context, device, set_of(state), holes_at(gone));
    }
    commit(std::move(state), exclusion, extent);
    return ids;
  });
}

void Index::restore(const at::Tensor& slices, const at::Tensor& ids, Extent& extent) {
  const at::IntArrayRef leading = check(slices, "slices");
  on_device(like_, "Loading an Index", [&](const auto& device) {
    const std::scoped_lock only_one(writing_);
    TORCH_CHECK_VALUE(state_.end == 0 && leading.size() == 1 && ids.sizes() == leading &&
                          ids.scalar_type() == at::kLong && ids.numel() != 0 &&
                          ids[0].item<i64>() >= 0 && ids[-1].item<i64>() < kSliceLimit - 1 &&
                          ids.slice(0, 1).gt(ids.slice(0, 0, -1)).all().item<bool>(),
                      "its ids are not one for each slice, ascending from 0 or more to below 2^31");
    TensorContext context(like_);
    Growth growth(*this, context, {});
    growth.make(static_cast<u32>(ids[-1].item<i64>() + 1));
    State state = growth.state();
    const at::Tensor rows = as_integers(state.memory->slices).zero_();
    if (slices.numel() != 0) {
      rows.index_copy_(0, ids, as_integers(contiguous_copy(slices).view({ids.numel(), -1})));
    }
    const at::Tensor unused = context.empty({state.end}, at::kBool).fill_(true);
    if (state.end != ids.numel()) {
      state.holes = converted(unused.index_fill_(0, ids, false).nonzero().view(-1), at::kInt);
    }
    rebuild_set(context, device, set_of(state));
    Exclusion exclusion;
    commit(std::move(state), exclusion, extent);
  });
}

at::Tensor Index::find(const at::Tensor& queries, i64 end) {
  const at::IntArrayRef leading = check(queries, "queries");
  return on_device(like_, nullptr, [&](const auto& device) {
    TensorContext context(like_);
    at::Tensor ids = context.empty(leading);
    const Reading state = read(end);
    if (state.end == 0 || ids.numel() == 0) {
      return ids.fill_(-1);
    }
    const Slices sought = slices_of(as_rows(queries, leading), 0, Access::kWhole);
    find_in(context, device, set_of(state), sought.view, ids.mutable_data_ptr<i64>());
    return ids;
  });
}

// Stock indexes every dtype in this form.
at::Tensor Index::as_integers(const at::Tensor& slices) const {
  constexpr at::ScalarType kByWidth[] = {at::kChar, at::kShort, at::kInt, at::kLong};
  return slices.view(kByWidth[trailing_zeros(codec_.width)]);
}

// The k-th id in use is k, and one more for each hole with at most k ids in use before it.
at::Tensor Index::ids_in(const State& state) const {
  const auto first = [&](i64 count) { return at::arange(count, like_.options().dtype(at::kLong)); };
  at::Tensor ids = first(max<i64>(state.end - state.hole_count(), 0));
  if (!state.holes.defined()) {
    return ids;
  }
  return at::searchsorted(state.holes.sub(first(state.hole_count())), ids, false, true).add_(ids);
}

at::Tensor Index::slices_at(const State& state, const at::Tensor& ids) const {
  c10::DimVector shape(ids.sizes());
  shape.append(slice_shape_.begin(), slice_shape_.end());
  at::Tensor slices = TensorContext(like_).empty(shape, like_.scalar_type());
  if (slices.numel() != 0) {
    at::Tensor rows = as_integers(slices.view({ids.numel(), -1}));
    at::index_select_out(rows, as_integers(state.memory->slices), 0, flattened(ids));
  }
  return slices;
}

at::Tensor Index::values(i64 end) {
  const c10::DeviceGuard guard(like_.device());
  const Reading state = read(end);
  if (state.holes.defined()) {
    return slices_at(state, ids_in(state));
  }
  c10::DimVector shape(like_.sizes());
  shape[0] = state.end;
  at::Tensor copy = TensorContext(like_).empty(shape, like_.scalar_type());
  if (copy.numel() > 0) {
    copy.copy_(state.memory->slices.narrow(0, 0, state.end).view(shape));
  }
  return copy;
}

at::Tensor Index::ids(i64 end) {
  const c10::DeviceGuard guard(like_.device());
  return ids_in(read(end));
}

at::Tensor Index::take(const at::Tensor& ids, i64 end) {
  TORCH_CHECK_TYPE(c10::isIntegralType(ids.scalar_type(), false),
                   "ids must hold integers, but got ", ids.scalar_type());
  return on_device(like_, "Indexing an Index", [&](const auto& /*device*/) {
    const at::Tensor longs = ids.to(like_.device(), at::kLong);
    const Reading state = read(end);
    const at::Tensor unused = longs.lt(0).logical_or_(longs.ge(state.end));
    if (state.holes.defined()) {
      const at::Tensor place =
          at::searchsorted(state.holes, contiguous_copy(longs).clamp(0, state.end).to(at::kInt));
      unused.logical_or_(state.holes.take(place.clamp_max_(state.hole_count() - 1)).eq(longs));
    }
    TORCH_CHECK_INDEX(!unused.any().item<bool>(), "the id ",
                      longs.masked_select(unused)[0].item<i64>(), " is not in use");
    return slices_at(state, longs);
  });
}

}  // namespace flaggems_cpp::aten
