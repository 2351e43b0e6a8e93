// unique_padded with batch dims.
#pragma once

#include "aten/unique.h"

namespace flaggems_cpp::aten {

// The options must pad, and ask for the indices, the inverse and the counts.
UniqueTensors find_unique_batched(const at::Tensor& input, i64 batch_dims, std::optional<i64> dim,
                                  const UniqueOptions& options);

}  // namespace flaggems_cpp::aten
