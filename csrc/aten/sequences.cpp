// The kernels that go through sequences token by token. A join is one: its sequences are the
// matches of each slice.
#include <ATen/ops/cumsum.h>

#include "aten/context.h"
#include "aten/devices.h"
#include "aten/grouping.h"
#include "aten/keys.h"
#include "aten/operators.h"

namespace flaggems_cpp::aten {
namespace {

void check_vector(const at::Tensor& vector, const at::Tensor& tokens, at::ScalarType dtype) {
  TORCH_CHECK_VALUE(vector.dim() == 1 && vector.is_contiguous() && vector.scalar_type() == dtype &&
                        vector.device() == tokens.device(),
                    "sequences are given as contiguous vectors on one device");
}

Sequences sequences_of(const at::Tensor& tokens, const at::Tensor& starts, i64 count) {
  check_vector(starts, tokens, at::kLong);
  TORCH_CHECK_VALUE(starts.numel() == count, "each sequence needs a start");
  return {tokens.const_data_ptr(), tokens.numel(), starts.const_data_ptr<i64>()};
}

SequenceJob job_on(SequenceJob::Task task, const at::Tensor& tokens, const at::Tensor& starts,
                   const at::Tensor& bounds, i64 total) {
  const std::optional<Codec> codec = codec_of(tokens.scalar_type());
  check_dtype(tokens, codec.has_value() && !tokens.is_complex(), "unique");
  check_vector(tokens, tokens, tokens.scalar_type());
  check_vector(bounds, tokens, at::kLong);
  check_slice_count(starts.numel());
  TORCH_CHECK_VALUE(total == 0 || (total > 0 && tokens.numel() != 0 && starts.numel() != 0),
                    "the sequences have no ", total, " tokens");
  return {task,
          codec.value_or(Codec{}),
          sequences_of(tokens, starts, bounds.numel() - 1),
          bounds.const_data_ptr<i64>(),
          static_cast<u32>(starts.numel()),
          total};
}

void visit(const at::Tensor& tokens, const SequenceJob& job) {
  on_device(tokens, nullptr, [&](const auto& device) {
    TensorContext context(tokens);
    if (job.count != 0) {
      visit_sequences(context, device, job);
    }
  });
}

}  // namespace

at::Tensor hash_sequences_kernel(const at::Tensor& tokens, const at::Tensor& starts,
                                 const at::Tensor& bounds, i64 total, bool equal_nan, i64 seed,
                                 i64 side) {
  SequenceJob job = job_on(SequenceJob::Task::kHash, tokens, starts, bounds, total);
  at::Tensor hashes = TensorContext(tokens).empty({job.count});
  job.equal_nan = equal_nan;
  job.seed = seed;
  job.side = side;
  job.hashes = static_cast<u64*>(hashes.mutable_data_ptr());
  visit(tokens, job);
  return hashes;
}

at::Tensor sequences_differ_kernel(const at::Tensor& tokens, const at::Tensor& starts,
                                   const at::Tensor& bounds, i64 total, bool equal_nan,
                                   const at::Tensor& other_tokens, const at::Tensor& other_starts,
                                   const at::Tensor& other_bounds, const at::Tensor& partners) {
  SequenceJob job = job_on(SequenceJob::Task::kCompare, tokens, starts, bounds, total);
  check_vector(other_tokens, tokens, tokens.scalar_type());
  check_vector(other_bounds, tokens, at::kLong);
  check_vector(partners, tokens, at::kLong);
  TORCH_CHECK_VALUE(partners.numel() == job.count, "each sequence needs a partner");
  at::Tensor differs = TensorContext(tokens).empty({});
  if (job.count == 0) {
    return differs.zero_();
  }
  job.equal_nan = equal_nan;
  job.other = sequences_of(other_tokens, other_starts, other_bounds.numel() - 1);
  job.other_bounds = other_bounds.const_data_ptr<i64>();
  job.other_count = static_cast<u32>(other_starts.numel());
  job.partners = partners.const_data_ptr<i64>();
  job.differs = differs.mutable_data_ptr<i64>();
  job.total = job.other.size == 0 ? 0 : total;  // Then the lengths tell.
  visit(tokens, job);
  return differs;
}

at::Tensor take_sequences_kernel(const at::Tensor& tokens, const at::Tensor& starts,
                                 const at::Tensor& bounds, i64 total) {
  SequenceJob job = job_on(SequenceJob::Task::kTake, tokens, starts, bounds, total);
  at::Tensor taken = TensorContext(tokens).empty({total}, tokens.scalar_type());
  job.taken = taken.mutable_data_ptr();
  visit(tokens, job);
  return taken;
}

// A slice's first position in the shorter input is its id, by which those of `b` are grouped.
TensorPair join_kernel(const at::Tensor& a, const at::Tensor& b,
                       const std::optional<at::Tensor>& usable, i64 dim, bool equal_nan) {
  return on_device(a, "join", [&](const auto& /*device*/) {
    const at::Tensor& table = a.size(dim) <= b.size(dim) ? a : b;
    const at::Tensor ids = index_of_kernel(a, table, dim, equal_nan);
    if (usable) {
      ids.masked_fill_(usable->logical_not(), -1);
    }
    const auto [numbers, inverse, order, offsets] =
        group_by_ids(index_of_kernel(b, table, dim, equal_nan), table.size(dim), false);
    const auto of_a = [&, &all = offsets](const at::Tensor& per_group) {
      return spread_kernel(per_group, ids, ids, all, "sum", 0, {}, {}, {});
    };
    const TensorContext context(a);
    const at::Tensor starts = of_a(offsets.slice(0, 0, -1));
    const at::Tensor bounds = context.empty({ids.numel() + 1});
    bounds[0].zero_();
    at::Tensor ends = bounds.slice(0, 1);
    at::cumsum_out(ends, of_a(offsets.diff()), 0);
    const i64 total = bounds[-1].item<i64>();
    try {
      check_host_can_hold(a.is_cpu() ? bytes_of({2, total}, at::kLong) : 0);
      // No device has this much, and its bytes would not fit in 64 bits.
      TORCH_CHECK_WITH(OutOfMemoryError, total < i64{1} << 56, "no device can hold them");
      TensorPair pairs{context.empty({total}), context.empty({total})};
      SequenceJob job = job_on(SequenceJob::Task::kTake, order, starts, bounds, total);
      job.owners = std::get<0>(pairs).mutable_data_ptr<i64>();
      job.taken = std::get<1>(pairs).mutable_data_ptr();
      visit(a, job);
      return pairs;
    } catch (const c10::OutOfMemoryError& error) {
      C10_THROW_ERROR(
          OutOfMemoryError,
          c10::str("the join has ", total, " pairs of 16 bytes: ", error.what_without_backtrace()));
    }
  });
}

}  // namespace flaggems_cpp::aten
