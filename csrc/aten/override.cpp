// The override of aten::unique_dim and its consecutive forms.
//
// Removing a kernel while another thread dispatches crashes, so ours are registered once, on first
// use, and stay. A flag decides whether they do the work or call the kernel that was there before.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/unique_consecutive_cpu_dispatch.h>
#include <ATen/ops/unique_dim_consecutive_cpu_dispatch.h>
#include <ATen/ops/unique_dim_cpu_dispatch.h>
#include <torch/library.h>

#ifdef FLAGGEMS_CPP_WITH_CUDA
#include <ATen/ops/unique_consecutive_cuda_dispatch.h>
#include <ATen/ops/unique_dim_consecutive_cuda_dispatch.h>
#include <ATen/ops/unique_dim_cuda_dispatch.h>
#endif

#include <array>
#include <mutex>

#include "aten/devices.h"
#include "aten/introspection.h"
#include "aten/slices.h"
#include "aten/unique.h"
#include "flaggems_cpp/flaggems_cpp.h"

namespace flaggems_cpp::aten {
namespace {

// Appears in the dispatcher's record of our kernels.
constexpr const char* kOrigin = "flaggems_cpp override";

enum Operator : u8 { kUniqueDim, kUniqueDimConsecutive, kUniqueConsecutive };
constexpr std::array kOperatorNames{"aten::unique_dim", "aten::unique_dim_consecutive",
                                    "aten::unique_consecutive"};

c10::OperatorHandle find_operator(const char* name) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, "");
}

// Drops the dispatcher's warning that a kernel is being overridden, and passes on any other.
class QuietOverride : public c10::WarningHandler {
 public:
  void process(const c10::Warning& warning) override {
    if (warning.msg().find("Overriding a previously registered kernel") == std::string::npos) {
      outer_->process(warning);
    }
  }

 private:
  c10::WarningHandler* outer_ = c10::WarningUtils::get_warning_handler();
};

// The override on one device type.
class Switch {
 public:
  Switch(const char* name, c10::DispatchKey key,
         Triple (*unique_dim)(const at::Tensor&, i64, bool, bool, bool),
         Triple (*unique_dim_consecutive)(const at::Tensor&, i64, bool, bool),
         Triple (*unique_consecutive)(const at::Tensor&, bool, bool, std::optional<i64>))
      : name_(name), key_(key), stock_(unique_dim, unique_dim_consecutive, unique_consecutive) {}

  const char* name() const { return name_; }
  bool enabled() const { return enabled_; }

  // Requires the lock.
  void set(bool enabled) {
    if (enabled && !library_) {
      install();
    }
    enabled_ = enabled;
  }

  OverrideState state() const {
    const std::string ours = c10::str("\n", key_, ": registered at ", kOrigin);
    const auto on_top = [&](const char* name) {
      return c10::str("\n", find_operator(name).dumpComputedTable()).find(ours) !=
             std::string::npos;
    };
    return {enabled_, enabled_ && std::ranges::all_of(kOperatorNames, on_top), calls_served_};
  }

  // Whatever we would refuse, and so every error, is left to the earlier kernel.
  bool serves(const at::Tensor& input, i64 dim) {
    const bool served = enabled_ && dim >= -input.dim() && dim < input.dim() &&
                        input.numel() != 0 && input.size(dim) < kSliceLimit &&
                        is_operator_dtype(input.scalar_type()) && obstacle(input.device()).empty();
    if (served) {
      ++calls_served_;
    }
    return served;
  }

  template <Operator kOperator, class... Arguments>
  Triple pass_on(c10::DispatchKeySet keys, const Arguments&... arguments) const {
    const c10::SafeKernelFunction& earlier = earlier_[kOperator];
    torch::jit::Stack stack{arguments...};
    try {
      earlier.callBoxed(earlier.opHandle(), keys, &stack);
    } catch (const c10::Error& error) {
      // Its owner has removed it since, which the dispatcher tells in no other way.
      if (!error.msg().starts_with("SafeKernelFunction has been invalidated")) {
        throw;
      }
      return std::get<kOperator>(stock_)(arguments...);
    }
    return {stack[0].toTensor(), stack[1].toTensor(), stack[2].toTensor()};
  }

 private:
  void install();

  const char* name_;
  c10::DispatchKey key_;
  std::tuple<Triple (*)(const at::Tensor&, i64, bool, bool, bool),
             Triple (*)(const at::Tensor&, i64, bool, bool),
             Triple (*)(const at::Tensor&, bool, bool, std::optional<i64>)>
      stock_;
  std::vector<c10::SafeKernelFunction> earlier_;
  std::optional<torch::Library> library_;
  std::atomic<bool> enabled_{false};
  std::atomic<std::uint64_t> calls_served_{0};
};

// CPU first. Never destroyed, since other threads may dispatch while the process exits.
const std::vector<Switch*>& switches() {
  static const auto* const all = new std::vector{
      new Switch("cpu", c10::DispatchKey::CPU, at::cpu::unique_dim, at::cpu::unique_dim_consecutive,
                 at::cpu::unique_consecutive),
#ifdef FLAGGEMS_CPP_WITH_CUDA
      new Switch("cuda", c10::DispatchKey::CUDA, at::cuda::unique_dim,
                 at::cuda::unique_dim_consecutive, at::cuda::unique_consecutive),
#endif
  };
  return *all;
}

Switch& switch_for(const at::Tensor& input) {
  return *switches()[input.is_cpu() ? 0 : 1];
}

// On the CPU, stock fills the outputs that were not requested, and its fake kernels expect that.
Triple unique_dim_override(c10::DispatchKeySet keys, const at::Tensor& input, i64 dim, bool sorted,
                           bool inverse, bool counts) {
  Switch& own = switch_for(input);
  return own.serves(input, dim)
             ? find_unique_dim(input, dim, false, inverse || input.is_cpu(),
                               counts || input.is_cpu())
             : own.pass_on<kUniqueDim>(keys, input, dim, sorted, inverse, counts);
}

Triple unique_dim_consecutive_override(c10::DispatchKeySet keys, const at::Tensor& input, i64 dim,
                                       bool inverse, bool counts) {
  Switch& own = switch_for(input);
  return own.serves(input, dim)
             ? find_unique_dim(input, dim, true, inverse || input.is_cpu(),
                               counts || input.is_cpu())
             : own.pass_on<kUniqueDimConsecutive>(keys, input, dim, inverse, counts);
}

// Stock treats a vector with dim=0 as if no dim were given, and then fills nothing.
Triple unique_consecutive_override(c10::DispatchKeySet keys, const at::Tensor& input, bool inverse,
                                   bool counts, std::optional<i64> dim) {
  Switch& own = switch_for(input);
  if (!dim || !own.serves(input, *dim)) {
    return own.pass_on<kUniqueConsecutive>(keys, input, inverse, counts, dim);
  }
  const bool fills = input.is_cpu() && (input.dim() != 1 || *dim != 0);
  return find_unique_dim(input, *dim, true, inverse || fills, counts || fills);
}

void Switch::install() {
  for (const char* name : kOperatorNames) {
    earlier_.push_back(find_operator(name).getComputedKernelForDispatchKey(key_));
  }
  QuietOverride quiet;
  const c10::WarningUtils::WarningHandlerGuard guard(&quiet);
  library_.emplace(torch::Library::IMPL, "aten", key_, kOrigin, 0)
      .impl(kOperatorNames[kUniqueDim], TORCH_FN(unique_dim_override))
      .impl(kOperatorNames[kUniqueDimConsecutive], TORCH_FN(unique_dim_consecutive_override))
      .impl(kOperatorNames[kUniqueConsecutive], TORCH_FN(unique_consecutive_override));
}

}  // namespace

std::map<std::string, OverrideState> override_states() {
  std::map<std::string, OverrideState> states;
  for (const Switch* own : switches()) {
    states[own->name()] = own->state();
  }
  return states;
}

std::vector<std::string> enabled_devices() {
  std::vector<std::string> devices;
  for (const Switch* own : switches()) {
    if (own->enabled()) {
      devices.emplace_back(own->name());
    }
  }
  return devices;
}

void set_enabled_devices(const std::vector<std::string>& devices) {
  for (const std::string& device : devices) {
    TORCH_CHECK_VALUE(
        std::ranges::any_of(switches(), [&](const Switch* own) { return device == own->name(); }),
        "this build of flaggems_cpp has no back end for '", device, "'; it has 'cpu'",
        switches().size() > 1 ? " and 'cuda'" : " only");
  }
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  for (Switch* own : switches()) {
    own->set(std::ranges::find(devices, own->name()) != devices.end());
  }
}

}  // namespace flaggems_cpp::aten

namespace flaggems_cpp {

void enable() {
  std::vector<std::string> names;
  for (const aten::Switch* own : aten::switches()) {
    names.emplace_back(own->name());
  }
  aten::set_enabled_devices(names);
}

void enable(const std::vector<c10::DeviceType>& devices) {
  aten::set_enabled_devices(
      c10::fmap(devices, [](c10::DeviceType type) { return c10::DeviceTypeName(type, true); }));
}

void disable() {
  aten::set_enabled_devices({});
}

bool is_enabled() {
  return !aten::enabled_devices().empty();
}

}  // namespace flaggems_cpp
