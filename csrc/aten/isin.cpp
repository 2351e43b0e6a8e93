// Describes the two sides of torch.isin to a back end.
#include "aten/isin.h"

#include "aten/context.h"
#include "aten/devices.h"
#include "aten/slices.h"

namespace flaggems_cpp::aten {

at::Tensor find_elements(const at::Tensor& elements, const at::Tensor& tests, bool invert) {
  return on_device(elements, nullptr, [&](const auto& device) {
    TensorContext context(elements);
    at::Tensor found = context.empty(elements.sizes(), at::kBool);
    const Slices sought = elements_of(elements);
    const Slices known = elements_of(tests);
    mark_members(context, device,
                 {sought.view, known.view, invert, found.mutable_data_ptr<bool>()});
    return found;
  });
}

}  // namespace flaggems_cpp::aten
