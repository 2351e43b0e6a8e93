// Scratch, outputs and profiler ranges through PyTorch.
#include "aten/context.h"

#include <ATen/EmptyTensor.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <sys/mman.h>

#include "aten/memory.h"

namespace flaggems_cpp::aten {
namespace {

// Large host blocks come fresh from the system, where faulting them in 4 KiB at a time can cost
// more than the work done in them. NumPy gives the same advice for its arrays.
void advise_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::size_t kHugePage = 2 << 20;
  if (bytes >= 2 * kHugePage && std::align(kHugePage, kHugePage, memory, bytes) != nullptr) {
    madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
#endif
}

// c10::GetAllocator does not follow a change of the CUDA allocator.
c10::Allocator* allocator_for(const at::Tensor& input) {
  return input.is_cuda() ? at::detail::getCUDAHooks().getCUDADeviceAllocator()
                         : c10::GetAllocator(input.device().type());
}

i64* pointer_or_null(const at::Tensor& tensor) {
  return tensor.defined() ? static_cast<i64*>(tensor.mutable_data_ptr()) : nullptr;
}

}  // namespace

TensorContext::TensorContext(const at::Tensor& input)
    : input_(input), allocator_(allocator_for(input)) {}

at::Tensor TensorContext::empty(at::IntArrayRef sizes, at::ScalarType dtype) const {
  const c10::DispatchKeySet keys(input_.is_cpu() ? c10::DispatchKey::CPU : c10::DispatchKey::CUDA);
  at::Tensor tensor = or_out_of_memory(input_, bytes_of(sizes, dtype), [&] {
    return at::detail::empty_generic(sizes, allocator_, keys, dtype, std::nullopt);
  });
  if (input_.is_cpu()) {
    advise_huge_pages(tensor.mutable_data_ptr(), tensor.nbytes());
  }
  return tensor;
}

void TensorContext::check_room(at::IntArrayRef sizes, at::ScalarType dtype) const {
  // Work on slices that fit in this is over soon, whatever comes of it.
  constexpr double kSmallBytes = 64 << 20;
  if (bytes_of(sizes, dtype) > kSmallBytes) {
    empty(sizes, dtype);
  }
}

void* TensorContext::allocate(std::size_t bytes) {
  scratch_.push_back(or_out_of_memory(input_, static_cast<double>(bytes),
                                      [&] { return allocator_->allocate(bytes); }));
  if (input_.is_cpu()) {
    advise_huge_pages(scratch_.back().get(), bytes);
  }
  return scratch_.back().get();
}

void TensorContext::release(void* memory) noexcept {
  scratch_.erase(std::ranges::find(scratch_, memory, &c10::DataPtr::get));
}

void TensorContext::expect_outputs(i64 dim, const Request& request) {
  dim_ = dim;
  request_ = &request;
}

c10::DimVector TensorContext::values_shape(i64 groups) const {
  c10::DimVector shape(input_.sizes());
  shape[dim_] = groups;
  return shape;
}

GroupOutputs TensorContext::allocate_outputs(i64 capacity) {
  outputs_ = {};
  outputs_.values = empty(values_shape(capacity), input_.scalar_type());
  if (request_->indices) {
    outputs_.indices = empty({capacity});
  }
  if (request_->counts) {
    outputs_.counts = empty({capacity});
  }
  if (request_->order != nullptr) {
    outputs_.offsets = empty({capacity + 1});
  }
  return {static_cast<char*>(outputs_.values.mutable_data_ptr()), pointer_or_null(outputs_.indices),
          pointer_or_null(outputs_.counts), pointer_or_null(outputs_.offsets)};
}

// The storages shrink too. Their unused ends hold what was in that memory before, which torch.save
// would write out.
GroupTensors TensorContext::take_outputs(i64 groups) {
  if (outputs_.values.size(dim_) != groups) {
    const auto shrink = [](const at::Tensor& tensor, at::IntArrayRef sizes) {
      if (tensor.defined()) {
        tensor.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
        tensor.storage().set_nbytes(tensor.nbytes());
      }
    };
    shrink(outputs_.values, values_shape(groups));
    shrink(outputs_.indices, {groups});
    shrink(outputs_.counts, {groups});
    shrink(outputs_.offsets, {groups + 1});
  }
  return std::move(outputs_);
}

void TensorContext::announce(Strategy strategy) {
  range_.reset();
  if (auto callbacks = at::getStepCallbacksUnlessEmpty(at::RecordScope::FUNCTION)) {
    range_.emplace(std::move(*callbacks)).before(kStrategyNames[static_cast<int>(strategy)]);
  }
}

}  // namespace flaggems_cpp::aten
