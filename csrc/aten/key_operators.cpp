// The schemas of the operators in keys.h. Exported programs hold them.
#include <torch/library.h>

#include "aten/keys.h"

namespace flaggems_cpp::aten {
namespace {

void register_key_kernels(torch::Library& library) {
  library.impl("_pack", TORCH_FN(pack_kernel));
  library.impl("_unique_parts", TORCH_FN(unique_parts_kernel));
  library.impl("_group_parts", TORCH_FN(group_parts_kernel));
  library.impl("_unpack", TORCH_FN(unpack_kernel));
  library.impl("_convert", TORCH_FN(convert_kernel));
  library.impl("_convert_checked", TORCH_FN(convert_checked_kernel));
  library.impl("_join", TORCH_FN(join_kernel));
  library.impl("_hash_sequences", TORCH_FN(hash_sequences_kernel));
  library.impl("_sequences_differ", TORCH_FN(sequences_differ_kernel));
  library.impl("_take_sequences", TORCH_FN(take_sequences_kernel));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(flaggems_cpp, library) {
  using enum at::Tag;
  library.def("_pack(Tensor[] parts) -> Tensor", {pt2_compliant_tag});
  const std::vector counts{pt2_compliant_tag, cudagraph_unsafe, dynamic_output_shape};
  library.def(
      "_unique_parts(Tensor[] parts, bool sorted, bool equal_nan, bool return_inverse, "
      "bool return_counts) -> (Tensor, Tensor, Tensor)",
      counts);
  library.def(
      "_group_parts(Tensor[] parts, bool sorted, bool equal_nan) "
      "-> (Tensor, Tensor, Tensor, Tensor)",
      counts);
  library.def("_unpack(Tensor keys, Tensor[] likes) -> Tensor[]", {pt2_compliant_tag});
  library.def("_convert(Tensor input, str dtype) -> (Tensor, Tensor)", {pt2_compliant_tag});
  library.def("_convert_checked(Tensor input, str dtype, str name) -> Tensor",
              {pt2_compliant_tag, cudagraph_unsafe});
  library.def(
      "_join(Tensor a, Tensor b, Tensor? usable, int dim, bool equal_nan) -> (Tensor, Tensor)",
      counts);
  // These are never traced.
  library.def(
      "_hash_sequences(Tensor tokens, Tensor starts, Tensor bounds, int total, bool equal_nan, "
      "int seed, int side) -> Tensor");
  library.def(
      "_sequences_differ(Tensor tokens, Tensor starts, Tensor bounds, int total, bool equal_nan, "
      "Tensor other_tokens, Tensor other_starts, Tensor other_bounds, Tensor partners) -> Tensor");
  library.def("_take_sequences(Tensor tokens, Tensor starts, Tensor bounds, int total) -> Tensor");
}

TORCH_LIBRARY_IMPL(flaggems_cpp, CPU, library) {
  register_key_kernels(library);
}

TORCH_LIBRARY_IMPL(flaggems_cpp, CUDA, library) {
  register_key_kernels(library);
}

// Keys carry no gradient.
TORCH_LIBRARY_IMPL(flaggems_cpp, Autograd, library) {
  for (const char* name : {"_pack", "_unpack", "_convert", "_convert_checked", "_take_sequences"}) {
    library.impl(name, torch::CppFunction::makeFallthrough());
  }
}

}  // namespace flaggems_cpp::aten
