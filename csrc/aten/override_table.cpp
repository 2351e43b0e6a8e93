// Which calls the override serves, and how it gives stock's outputs.
#include "aten/override_table.h"

#include <cmath>

#include "aten/isin.h"
#include "aten/memory.h"
#include "aten/slices.h"

namespace flaggems_cpp::aten {
namespace {

bool takes_elements(const at::Tensor& input) {
  return input.numel() != 0 && input.numel() < kSliceLimit &&
         is_operator_dtype(input.scalar_type());
}

// Of a few long slices, stock makes little more than a copy on the CPU, in which they lie as they
// did. It sorts those with a NaN wrongly, so the only ones that it is left to sort are single ones.
bool stock_only_copies(const at::Tensor& input, i64 dim, bool consecutive) {
  constexpr i64 kFewSlices = 64;
  constexpr i64 kLongSlice = 4096;
  const i64 slices = input.size(dim);
  const i64 length = input.numel() / slices;
  const bool apart = dim == 0 || dim == -input.dim() || input.stride(dim) >= length;
  return input.is_cpu() && length >= kLongSlice &&
         (slices == 1 || (consecutive && apart && slices < kFewSlices));
}

// Stock finds the runs of elements in one pass, which leaves only its overhead on a GPU to save.
// When it counts there, it takes the last of a run of zeros and not the first.
bool serves_runs_of_elements(const at::Tensor& input, bool counts) {
  constexpr i64 kFewElements = 1 << 18;
  return input.is_cuda() && takes_elements(input) &&
         (input.numel() <= kFewElements || (counts && input.is_floating_point()));
}

bool serves_slices(const at::Tensor& input, i64 dim, bool consecutive) {
  return dim >= -input.dim() && dim < input.dim() && input.numel() != 0 &&
         input.size(dim) < kSliceLimit && is_operator_dtype(input.scalar_type()) &&
         !stock_only_copies(input, dim, consecutive);
}

// On the CPU, stock fills the outputs that were not requested, and its fake kernels expect that.
Triple unique_slices(const at::Tensor& input, i64 dim, bool consecutive, bool inverse,
                     bool counts) {
  return find_unique_dim(input, dim, consecutive, inverse || input.is_cpu(),
                         counts || input.is_cpu());
}

Triple unique_elements(const at::Tensor& input, bool consecutive, bool inverse, bool counts) {
  const UniqueOptions options{
      .consecutive = consecutive, .inverse = inverse, .counts = counts, .may_decline = true};
  return as_triple(find_unique(input, std::nullopt, options), input);
}

// Stock treats a vector with dim=0 as if no dim were given.
bool is_flat(const at::Tensor& input, std::optional<i64> dim) {
  return !dim || (input.dim() == 1 && *dim == 0);
}

// The dtypes that stock's isin takes at every size.
bool is_isin_dtype(at::ScalarType dtype) {
  return is_operator_dtype(dtype) && dtype != at::kBool && !c10::isBarebonesUnsignedType(dtype);
}

}  // namespace

bool UniqueDim::serves(const at::Tensor& input, i64 dim, bool /*sorted*/, bool /*inverse*/,
                       bool /*counts*/) {
  return serves_slices(input, dim, false);
}

Triple UniqueDim::run(const at::Tensor& input, i64 dim, bool /*sorted*/, bool inverse,
                      bool counts) {
  return unique_slices(input, dim, false, inverse, counts);
}

bool Unique::serves(const at::Tensor& input, bool /*sorted*/, bool /*inverse*/, bool /*counts*/) {
  // Stock counts this many bools sooner than our call gets going.
  const i64 few_bools = input.is_contiguous() ? 4096 : 16384;
  return takes_elements(input) &&
         !(input.is_cpu() && input.scalar_type() == at::kBool && input.numel() < few_bools);
}

// For bool on CUDA, stock always counts, and leaves an inverse that was not requested undefined.
Triple Unique::run(const at::Tensor& input, bool /*sorted*/, bool inverse, bool counts) {
  const bool special = input.is_cuda() && input.scalar_type() == at::kBool;
  Triple result = unique_elements(input, false, inverse, counts || special);
  if (special && !inverse) {
    std::get<1>(result).reset();
  }
  return result;
}

Triple Unique::corrected(Triple stocks, const at::Tensor& input, bool /*sorted*/, bool /*inverse*/,
                         bool /*counts*/) {
  return without_spare_storage(with_our_floats(std::move(stocks), input));
}

bool UniqueDimConsecutive::serves(const at::Tensor& input, i64 dim, bool /*inverse*/,
                                  bool /*counts*/) {
  return serves_slices(input, dim, true);
}

Triple UniqueDimConsecutive::run(const at::Tensor& input, i64 dim, bool inverse, bool counts) {
  return unique_slices(input, dim, true, inverse, counts);
}

bool UniqueConsecutive::serves(const at::Tensor& input, bool /*inverse*/, bool counts,
                               std::optional<i64> dim) {
  return dim && !is_flat(input, dim) ? serves_slices(input, *dim, true)
                                     : serves_runs_of_elements(input, counts);
}

Triple UniqueConsecutive::run(const at::Tensor& input, bool inverse, bool counts,
                              std::optional<i64> dim) {
  return dim && !is_flat(input, dim) ? unique_slices(input, *dim, true, inverse, counts)
                                     : unique_elements(input, true, inverse, counts);
}

// Where stock sorts, an untrue assume_unique makes it find the elements that repeat, and its
// promotion of a 0-dim tensor depends on the device. Those calls keep its answer by staying with
// it.
bool Isin::serves(const at::Tensor& elements, const at::Tensor& tests, bool assume_unique,
                  bool /*invert*/) {
  const auto takes = [](const at::Tensor& input) {
    return takes_elements(input) && is_isin_dtype(input.scalar_type());
  };
  if (!takes(elements) || !takes(tests) || elements.device() != tests.device()) {
    return false;
  }
  if (elements.scalar_type() != tests.scalar_type() && (elements.dim() == 0 || tests.dim() == 0)) {
    return false;
  }
  return !assume_unique ||
         tests.numel() <
             static_cast<i64>(10 * std::pow(static_cast<double>(elements.numel()), 0.145));
}

at::Tensor Isin::run(const at::Tensor& elements, const at::Tensor& tests, bool /*assume_unique*/,
                     bool invert) {
  if (elements.scalar_type() == tests.scalar_type()) {
    return find_elements(elements, tests, invert);
  }
  const at::ScalarType common = c10::promoteTypes(elements.scalar_type(), tests.scalar_type());
  return find_elements(converted(elements, common), converted(tests, common), invert);
}

}  // namespace flaggems_cpp::aten
