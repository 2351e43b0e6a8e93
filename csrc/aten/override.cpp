// The override of aten::unique_dim and its consecutive forms.
//
// Removing a kernel while another thread dispatches crashes, so ours are registered on first use,
// and stay. A flag decides whether they do the work or call the kernel that was there before. If
// another library has covered them by the next enable(), fresh ones go on top.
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
#include <deque>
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

constexpr std::array kOperatorNames{"aten::unique_dim", "aten::unique_dim_consecutive",
                                    "aten::unique_consecutive"};

c10::OperatorHandle find_operator(const char* name) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, "");
}

// Where the kernel in force was registered.
std::string origin_of(const c10::OperatorHandle& op, c10::DispatchKey key) {
  const std::string state = op.dumpState();
  const std::size_t line = min(state.find(c10::str("\n", key, ": ")), state.size());
  return state.substr(line, state.find('\n', line + 1) - line);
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

// An operator's kernel from before one of ours.
template <class... Arguments>
class Earlier {
 public:
  using Stock = Triple (*)(const at::Tensor&, Arguments...);

  Earlier(const c10::OperatorHandle& op, c10::DispatchKey key, Stock stock)
      : kernel_(op.getComputedKernelForDispatchKey(key)),
        stock_(stock),
        is_stock_(is_stock(op, key)) {}

  Triple operator()(c10::DispatchKeySet keys, const at::Tensor& input,
                    Arguments... arguments) const {
    if (!std::atomic_ref(is_stock_).load()) {
      torch::jit::Stack stack{input, arguments...};
      try {
        kernel_.callBoxed(kernel_.opHandle(), keys, &stack);
        return {stack[0].toTensor(), stack[1].toTensor(), stack[2].toTensor()};
      } catch (const c10::Error& error) {
        // Its owner has removed it since, which the dispatcher tells in no other way.
        if (!error.msg().starts_with("SafeKernelFunction has been invalidated")) {
          throw;
        }
        std::atomic_ref(is_stock_).store(true);
      }
    }
    return stock_(input, arguments...);
  }

 private:
  // Stock's kernel is called directly, which spares the call its boxing.
  static bool is_stock(const c10::OperatorHandle& op, c10::DispatchKey key) {
    return origin_of(op, key).find(c10::str("aten/src/ATen/Register", key)) != std::string::npos;
  }

  c10::SafeKernelFunction kernel_;
  Stock stock_;
  mutable bool is_stock_;
};

// Of a few long slices, stock makes little more than a copy on the CPU. Only where it also gives
// the same result, NaNs and strides included, is that a reason to leave them to it.
bool stock_is_as_fast(const at::Tensor& input, i64 dim, bool consecutive) {
  constexpr i64 kFewSlices = 64;
  constexpr i64 kLongSlice = 4096;
  const i64 slices = input.size(dim);
  const bool leading = dim == 0 || dim == -input.dim();
  return input.is_cpu() && input.numel() / slices >= kLongSlice &&
         (slices == 1 || (consecutive && leading && slices < kFewSlices));
}

struct StockKernels {
  Earlier<i64, bool, bool, bool>::Stock unique_dim;
  Earlier<i64, bool, bool>::Stock unique_dim_consecutive;
  Earlier<bool, bool, std::optional<i64>>::Stock unique_consecutive;
};

// The override on one device type.
class Switch {
 public:
  Switch(const char* name, c10::DispatchKey key, const StockKernels& stock)
      : name_(name), key_(key), stock_(stock) {}

  const char* name() const { return name_; }
  bool enabled() const { return enabled_; }

  // Requires the lock.
  void set(bool enabled) {
    if (enabled) {
      install();
    }
    enabled_ = enabled;
  }

  OverrideState state() const {
    const bool on_top =
        std::ranges::all_of(kOperatorNames, [&](const char* name) { return is_ours(name); });
    const std::scoped_lock lock(mutex_);
    return {enabled_, enabled_ && on_top, calls_served_, unusable_};
  }

  // Whatever we would refuse, and so every error, is left to the earlier kernel.
  bool serves(const at::Tensor& input, i64 dim, bool consecutive) {
    const bool served = enabled_ && dim >= -input.dim() && dim < input.dim() &&
                        input.numel() != 0 && input.size(dim) < kSliceLimit &&
                        is_operator_dtype(input.scalar_type()) &&
                        !stock_is_as_fast(input, dim, consecutive) && can_use(input.device());
    if (served) {
      ++calls_served_;
    }
    return served;
  }

 private:
  bool is_ours(const char* name) const {
    return origin_of(find_operator(name), key_).find(kOrigin) != std::string::npos;
  }

  bool can_use(c10::Device device) {
    const std::string_view reason = obstacle(device);
    if (!reason.empty()) {
      const std::scoped_lock lock(mutex_);
      unusable_.try_emplace(device.str(), reason);
    }
    return reason.empty();
  }

  void install();

  template <class Kernel, class Stock>
  void cover(const char* name, Stock stock);

  const char* name_;
  c10::DispatchKey key_;
  StockKernels stock_;
  std::deque<torch::Library> libraries_;
  std::atomic<bool> enabled_{false};
  std::atomic<std::uint64_t> calls_served_{0};
  mutable std::mutex mutex_;
  std::map<std::string, std::string> unusable_;
};

template <class... Arguments>
struct Override {
  Switch& own;
  Earlier<Arguments...> earlier;
};

// On the CPU, stock fills the outputs that were not requested, and its fake kernels expect that.
struct UniqueDim : Override<i64, bool, bool, bool> {
  Triple operator()(c10::DispatchKeySet keys, const at::Tensor& input, i64 dim, bool sorted,
                    bool inverse, bool counts) {
    return own.serves(input, dim, false)
               ? find_unique_dim(input, dim, false, inverse || input.is_cpu(),
                                 counts || input.is_cpu())
               : earlier(keys, input, dim, sorted, inverse, counts);
  }
};

struct UniqueDimConsecutive : Override<i64, bool, bool> {
  Triple operator()(c10::DispatchKeySet keys, const at::Tensor& input, i64 dim, bool inverse,
                    bool counts) {
    return own.serves(input, dim, true)
               ? find_unique_dim(input, dim, true, inverse || input.is_cpu(),
                                 counts || input.is_cpu())
               : earlier(keys, input, dim, inverse, counts);
  }
};

// Stock treats a vector with dim=0 as if no dim were given, and then fills nothing. On the CPU that
// is one tight loop, which we do not beat.
struct UniqueConsecutive : Override<bool, bool, std::optional<i64>> {
  Triple operator()(c10::DispatchKeySet keys, const at::Tensor& input, bool inverse, bool counts,
                    std::optional<i64> dim) {
    if (!dim || (input.is_cpu() && input.dim() == 1 && *dim == 0) ||
        !own.serves(input, *dim, true)) {
      return earlier(keys, input, inverse, counts, dim);
    }
    return find_unique_dim(input, *dim, true, inverse || input.is_cpu(), counts || input.is_cpu());
  }
};

template <class Kernel, class Stock>
void Switch::cover(const char* name, Stock stock) {
  if (!is_ours(name)) {
    libraries_.emplace_back(torch::Library::IMPL, "aten", key_, kOrigin, 0)
        .impl(name, Kernel{{*this, {find_operator(name), key_, stock}}});
  }
}

void Switch::install() {
  // The dispatcher warns once in a process, unless it warns always. That one is left for others.
  const c10::WarningUtils::WarnAlways always;
  QuietOverride quiet;
  const c10::WarningUtils::WarningHandlerGuard guard(&quiet);
  cover<UniqueDim>(kOperatorNames[0], stock_.unique_dim);
  cover<UniqueDimConsecutive>(kOperatorNames[1], stock_.unique_dim_consecutive);
  cover<UniqueConsecutive>(kOperatorNames[2], stock_.unique_consecutive);
}

// CPU first. Never destroyed, since other threads may dispatch while the process exits.
const std::vector<Switch*>& switches() {
  static const auto* const all = new std::vector{
      new Switch(
          "cpu", c10::DispatchKey::CPU,
          {at::cpu::unique_dim, at::cpu::unique_dim_consecutive, at::cpu::unique_consecutive}),
#ifdef FLAGGEMS_CPP_WITH_CUDA
      new Switch(
          "cuda", c10::DispatchKey::CUDA,
          {at::cuda::unique_dim, at::cuda::unique_dim_consecutive, at::cuda::unique_consecutive}),
#endif
  };
  return *all;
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
