// Lays out the keys of a tuple. python/flaggems_cpp/_fake.py has the same arithmetic.
#include "aten/context.h"
#include "aten/devices.h"
#include "aten/grouping.h"
#include "aten/keys.h"

namespace flaggems_cpp::aten {
namespace {

class KeyLayout {
 public:
  // The matrices must outlive it, and have no 8-bit floats.
  KeyLayout(std::vector<at::Tensor>& parts, bool keeps_floats) {
    for (const at::Tensor& part : parts) {
      const at::ScalarType real = c10::toRealValueType(part.scalar_type());
      if (keeps_floats && c10::isFloatingType(real) && dtype_ != at::kDouble) {
        dtype_ = real == at::kDouble ? at::kDouble : at::kFloat;
      }
    }
    const int bytes = static_cast<int>(c10::elementSize(dtype_));
    const int bits = dtype_ == at::kLong ? 64 : 8 * bytes - 2;
    i64 end = 0;
    for (at::Tensor& part : parts) {
      if (part.size(1) == 0) {
        continue;
      }
      if (jobs_.empty() || jobs_.back().part_count == TupleKeys::kMostParts) {
        jobs_.push_back(
            {.rows = static_cast<u32>(part.size(0)), .word_bytes = bytes, .word_bits = bits});
        end = 0;
      }
      TupleKeys& job = jobs_.back();
      TuplePart& own = job.parts[job.part_count++] = {view_of_matrix(part)};
      own.floats = keeps_floats && own.view.codec.kind == Kind::kFloat;
      own.first_bit = own.floats ? job.words * bits : end;
      end = own.first_bit + own.view.length * (own.floats ? bits : 1 << own.bits_shift());
      words_ -= job.words;
      words_ += job.words = ceil_div<i64>(end, bits);
    }
  }

  at::ScalarType dtype() const { return dtype_; }
  i64 words() const { return words_; }

  void run(const at::Tensor& keys, bool unpacks) {
    on_device(keys, nullptr, [&](const auto& device) {
      TensorContext context(keys);
      char* first = static_cast<char*>(const_cast<void*>(keys.const_data_ptr()));
      for (TupleKeys job : keys.numel() != 0 ? jobs_ : std::vector<TupleKeys>()) {
        job.row_words = words_;
        job.keys = std::exchange(first, first + job.words * job.word_bytes);
        job.unpacks = unpacks;
        pack_tuple(context, device, job);
      }
    });
  }

 private:
  static SliceView view_of_matrix(at::Tensor& part) {
    const Codec codec = codec_of(part.scalar_type()).value();  // NOLINT(*-optional-access)
    if (part.is_complex()) {
      part = contiguous_copy(part);
    }
    const i64 length = part.size(1) * (part.is_complex() ? 2 : 1);
    return SliceView::of(part.const_data_ptr(), part.size(0), length,
                         part.stride(0) * part.element_size(),
                         (part.is_complex() ? 1 : part.stride(1)) * codec.width, codec);
  }

  at::ScalarType dtype_ = at::kLong;
  i64 words_ = 0;
  std::vector<TupleKeys> jobs_;
};

void check_matrices(at::TensorList parts, const at::Tensor& first) {
  for (const at::Tensor& part : parts) {
    check_supported(part, "unique");
    TORCH_CHECK_VALUE(part.dim() == 2 && part.device() == first.device(),
                      "the parts of a tuple must be matrices on one device");
  }
  check_slice_count(first.size(0));
}

// Codes make shorter keys, but suit only a caller that takes its values from the parts. Where each
// NaN is to stand alone it takes a wait to know that there is none, which few rows are not worth.
bool codes_suit(const std::vector<at::Tensor>& parts, bool equal_nan) {
  constexpr i64 kManyRows = 1 << 16;
  return equal_nan ||
         (parts[0].size(0) >= kManyRows && std::ranges::none_of(parts, [](const at::Tensor& part) {
            return !c10::isIntegralType(part.scalar_type(), true) &&
                   part.isnan().any().item<bool>();
          }));
}

// With `equal_nan`, the keys need only group and sort under it.
at::Tensor keys_of(at::TensorList parts, std::optional<bool> equal_nan) {
  check_matrices(parts, parts[0]);
  std::vector<at::Tensor> read;
  for (const at::Tensor& part : parts) {
    TORCH_CHECK_VALUE(part.size(0) == parts[0].size(0), "the parts must have equally many rows");
    read.push_back(widened(part));
  }
  KeyLayout layout(read, !equal_nan || !codes_suit(read, *equal_nan));
  at::Tensor keys =
      TensorContext(parts[0]).empty({parts[0].size(0), layout.words()}, layout.dtype());
  layout.run(keys, false);
  return keys;
}

UniqueTensors find_unique_rows(at::TensorList parts, const UniqueOptions& options) {
  TORCH_CHECK_VALUE(!parts.empty(), "a tuple needs a part");
  return on_device(parts[0], "unique", [&](const auto& /*device*/) {
    return find_unique(keys_of(parts, options.equal_nan), 0, options);
  });
}

}  // namespace

at::Tensor pack_kernel(at::TensorList parts) {
  TORCH_CHECK_VALUE(!parts.empty(), "a tuple needs a part");
  return keys_of(parts, std::nullopt);
}

Triple unique_parts_kernel(at::TensorList parts, bool sorted, bool equal_nan, bool return_inverse,
                           bool return_counts) {
  const UniqueTensors found = find_unique_rows(parts, {.sorted = sorted,
                                                       .equal_nan = equal_nan,
                                                       .indices = true,
                                                       .inverse = return_inverse,
                                                       .counts = return_counts});
  return {found.indices, or_empty(found.inverse, parts[0]), or_empty(found.counts, parts[0])};
}

Quadruple group_parts_kernel(at::TensorList parts, bool sorted, bool equal_nan) {
  const UniqueTensors found = find_unique_rows(
      parts, {.sorted = sorted, .equal_nan = equal_nan, .inverse = true, .members = true});
  return {found.order.index_select(0, found.offsets.slice(0, 0, -1)), found.inverse, found.order,
          found.offsets};
}

std::vector<at::Tensor> unpack_kernel(const at::Tensor& keys, at::TensorList likes) {
  check_matrices(likes, keys);
  std::vector<at::Tensor> parts;
  for (const at::Tensor& like : likes) {
    const at::ScalarType dtype = like.scalar_type();
    parts.push_back(TensorContext(keys).empty({keys.size(0), like.size(1)},
                                              c10::isFloat8Type(dtype) ? at::kFloat : dtype));
  }
  KeyLayout layout(parts, true);
  TORCH_CHECK_VALUE(
      keys.dim() == 2 && keys.size(1) == layout.words() && keys.scalar_type() == layout.dtype(),
      "these are not the keys of such a tuple");
  layout.run(contiguous_copy(keys), true);
  for (std::size_t k = 0; k < parts.size(); ++k) {
    parts[k] = converted(parts[k], likes[k].scalar_type());
  }
  return parts;
}

}  // namespace flaggems_cpp::aten
