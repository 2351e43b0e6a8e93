// The schemas of the operators that work with groups. Exported programs hold them.
#include <torch/library.h>

#include "aten/groups.h"

namespace flaggems_cpp::aten {
namespace {

template <auto kMake, bool kChecked>
// NOLINTNEXTLINE(performance-unnecessary-value-param): the dispatcher passes a SymInt by value.
GroupByTensors grouping_kernel(const at::Tensor& input, c10::SymInt count) {
  return kMake(input, count.expect_int(), kChecked);
}

void register_group_kernels(torch::Library& library) {
  library.impl("_from_ids", TORCH_FN((grouping_kernel<group_by_ids, false>)));
  library.impl("_from_checked_ids", TORCH_FN((grouping_kernel<group_by_ids, true>)));
  library.impl("_from_offsets", TORCH_FN((grouping_kernel<group_by_offsets, false>)));
  library.impl("_from_checked_offsets", TORCH_FN((grouping_kernel<group_by_offsets, true>)));
  library.impl("_ranks", TORCH_FN(ranks_kernel));
  library.impl("_reduce", TORCH_FN(reduce_kernel));
  library.impl("_spread", TORCH_FN(spread_kernel));
  library.impl("_softmax", TORCH_FN(softmax_kernel));
  library.impl("_softmax_backward", TORCH_FN(softmax_backward_kernel));
  library.impl("_cumsum", TORCH_FN(cumsum_kernel));
  library.impl("_sort_by", TORCH_FN(sort_by_kernel));
  library.impl("_topk", TORCH_FN(topk_kernel));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(flaggems_cpp, library) {
  using enum at::Tag;
  for (const char* schema : {
           "_from_checked_ids(Tensor ids, SymInt num_groups) -> (Tensor, Tensor, Tensor, Tensor)",
           "_from_checked_offsets(Tensor offsets, SymInt num_members) "
           "-> (Tensor, Tensor, Tensor, Tensor)",
       }) {
    library.def(schema, {pt2_compliant_tag, cudagraph_unsafe});
  }
  for (const char* schema : {
           "_from_ids(Tensor ids, SymInt num_groups) -> (Tensor, Tensor, Tensor, Tensor)",
           "_from_offsets(Tensor offsets, SymInt num_members) -> (Tensor, Tensor, Tensor, Tensor)",
           "_ranks(Tensor inverse, Tensor order, Tensor offsets) -> Tensor",
           "_reduce(Tensor values, Tensor inverse, Tensor order, Tensor offsets, str reduce, "
           "int dim, bool return_ties, str? dtype=None, float correction=1.0) "
           "-> (Tensor, Tensor)",
           "_spread(Tensor gradient, Tensor inverse, Tensor order, Tensor offsets, str reduce, "
           "int dim, Tensor? values, Tensor? result, Tensor? ties) -> Tensor",
           "_softmax(Tensor values, Tensor inverse, Tensor order, Tensor offsets, int dim, "
           "bool log) -> Tensor",
           "_softmax_backward(Tensor gradient, Tensor result, Tensor inverse, Tensor order, "
           "Tensor offsets, int dim, bool log) -> Tensor",
           "_cumsum(Tensor values, Tensor inverse, Tensor order, Tensor offsets, int dim) "
           "-> Tensor",
           "_sort_by(Tensor scores, Tensor inverse, Tensor order, Tensor offsets, "
           "bool descending) -> Tensor",
           "_topk(Tensor scores, Tensor inverse, Tensor order, Tensor offsets, SymInt k, "
           "bool largest) -> (Tensor, Tensor)",
       }) {
    library.def(schema, {pt2_compliant_tag});
  }
}

TORCH_LIBRARY_IMPL(flaggems_cpp, CPU, library) {
  register_group_kernels(library);
}

TORCH_LIBRARY_IMPL(flaggems_cpp, CUDA, library) {
  register_group_kernels(library);
}

}  // namespace flaggems_cpp::aten
