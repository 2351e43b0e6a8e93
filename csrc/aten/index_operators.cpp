// The operators behind flaggems_cpp.Index.
//
// They name an index by a handle: a CPU tensor of its random key and its extent. Tracers take that
// as any other input, and may copy it. The index lives as long as the first handle's memory.
#include <ATen/ops/from_blob.h>
#include <torch/library.h>

#include <unordered_map>

#include "aten/index.h"

namespace flaggems_cpp::aten {
namespace {

struct Handle {
  i64 key;
  Extent extent;
};

struct Registry {
  std::mutex mutex;
  std::unordered_map<i64, std::shared_ptr<Index>> indices;
};

// Never destroyed: a handle may outlive static objects.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

void forget(void* memory) {
  const std::unique_ptr<Handle> handle(static_cast<Handle*>(memory));
  std::unique_lock lock(registry().mutex);
  const auto entry = registry().indices.extract(handle->key);
  lock.unlock();
}

Handle& contents(const at::Tensor& handle) {
  TORCH_CHECK_VALUE(handle.is_cpu() && handle.scalar_type() == at::kLong && handle.numel() == 3 &&
                        handle.is_contiguous(),
                    "this is not the handle of an Index");
  return *static_cast<Handle*>(handle.data_ptr());
}

i64 end_of(const at::Tensor& handle) {
  return std::atomic_ref(contents(handle).extent.end).load();
}

std::shared_ptr<Index> index_of(const at::Tensor& handle) {
  const std::scoped_lock lock(registry().mutex);
  const auto found = registry().indices.find(contents(handle).key);
  TORCH_CHECK(found != registry().indices.end(),
              "this program was traced with an Index that does not exist in this process. Keep the "
              "Index alive, or save its state_dict() and trace again after loading it.");
  return found->second;
}

at::Tensor new_kernel(const at::Tensor& like, bool equal_nan) {
  TORCH_CHECK_VALUE(like.dim() > 0, "slices lie along dim 0, but got a 0-dim tensor");
  std::shared_ptr<Index> index = std::make_shared<Index>(like, equal_nan);
  std::random_device draw;
  const i64 key = std::uniform_int_distribution<i64>()(draw);
  at::Tensor handle = at::from_blob(new Handle{key, {0, 0}}, {3}, forget, at::kLong);
  const std::scoped_lock lock(registry().mutex);
  registry().indices.emplace(key, std::move(index));
  return handle;
}

at::Tensor add_kernel(const at::Tensor& handle, const at::Tensor& slices) {
  return std::get<0>(index_of(handle)->add(slices, false, contents(handle).extent));
}

std::tuple<at::Tensor, at::Tensor> add_new_kernel(const at::Tensor& handle,
                                                  const at::Tensor& slices) {
  return index_of(handle)->add(slices, true, contents(handle).extent);
}

at::Tensor remove_kernel(const at::Tensor& handle, const at::Tensor& slices) {
  return index_of(handle)->remove(slices, contents(handle).extent);
}

void restore_kernel(const at::Tensor& handle, const at::Tensor& slices, const at::Tensor& ids) {
  index_of(handle)->restore(slices, ids, contents(handle).extent);
}

// The arguments that these ignore give the result its shape under tracing.
at::Tensor find_kernel(const at::Tensor& handle, const at::Tensor& queries, i64 /*slice_dims*/) {
  return index_of(handle)->find(queries, end_of(handle));
}

at::Tensor values_kernel(const at::Tensor& handle, const at::Tensor& /*like*/) {
  return index_of(handle)->values(end_of(handle));
}

at::Tensor ids_kernel(const at::Tensor& handle, const at::Tensor& /*like*/) {
  return index_of(handle)->ids(end_of(handle));
}

at::Tensor take_kernel(const at::Tensor& handle, const at::Tensor& /*like*/,
                       const at::Tensor& ids) {
  return index_of(handle)->take(ids, end_of(handle));
}

void register_index_kernels(torch::Library& library) {
  library.impl("_index_new", TORCH_FN(new_kernel));
  library.impl("_index_add", TORCH_FN(add_kernel));
  library.impl("_index_add_new", TORCH_FN(add_new_kernel));
  library.impl("_index_remove", TORCH_FN(remove_kernel));
  library.impl("_index_restore", TORCH_FN(restore_kernel));
  library.impl("_index_ids", TORCH_FN(ids_kernel));
  library.impl("_index_take", TORCH_FN(take_kernel));
  library.impl("_index_find", TORCH_FN(find_kernel));
  library.impl("_index_values", TORCH_FN(values_kernel));
}

}  // namespace

// A graph that a compiler captured on its own would not see later slices, hence cudagraph_unsafe.
TORCH_LIBRARY_FRAGMENT(flaggems_cpp, library) {
  using enum at::Tag;
  const std::vector tags{pt2_compliant_tag, cudagraph_unsafe};
  library.def("_index_new(Tensor like, bool equal_nan) -> Tensor");
  library.def("_index_add(Tensor(a!) handle, Tensor slices) -> Tensor", tags);
  library.def("_index_find(Tensor handle, Tensor queries, int slice_dims) -> Tensor", tags);
  library.def("_index_add_new(Tensor(a!) handle, Tensor slices) -> (Tensor, Tensor)", tags);
  library.def("_index_remove(Tensor(a!) handle, Tensor slices) -> Tensor", tags);
  library.def("_index_restore(Tensor(a!) handle, Tensor slices, Tensor ids) -> ()");
  library.def("_index_take(Tensor handle, Tensor like, Tensor ids) -> Tensor", tags);
  const std::vector counts{pt2_compliant_tag, cudagraph_unsafe, dynamic_output_shape};
  library.def("_index_values(Tensor handle, Tensor like) -> Tensor", counts);
  library.def("_index_ids(Tensor handle, Tensor like) -> Tensor", counts);
}

TORCH_LIBRARY_IMPL(flaggems_cpp, CPU, library) {
  register_index_kernels(library);
}

TORCH_LIBRARY_IMPL(flaggems_cpp, CUDA, library) {
  register_index_kernels(library);
}

TORCH_LIBRARY_IMPL(flaggems_cpp, Autograd, library) {
  for (const char* name :
       {"_index_new", "_index_add", "_index_add_new", "_index_remove", "_index_restore",
        "_index_find", "_index_values", "_index_ids", "_index_take"}) {
    library.impl(name, torch::CppFunction::makeFallthrough());
  }
}

}  // namespace flaggems_cpp::aten
