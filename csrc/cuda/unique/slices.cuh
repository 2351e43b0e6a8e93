// Unique slices by any route: lays out a job's scratch, and has it grouped and emitted.
#pragma once

#include "cuda/unique/elements.h"
#include "cuda/unique/route.cuh"

namespace flaggems_cpp::cuda {

struct SlicesCall {
  const SliceView& view;
  const Request& request;
  const Tuning& limits;  // Fitted to the GPU.
  Route route;
  u32 seed;
  std::optional<Glance> glance{};  // At single elements, if one has been taken.
};

// Returns as unique() does.
i64 unique_slices(Context& context, const Device& device, const SlicesCall& call);

}  // namespace flaggems_cpp::cuda
