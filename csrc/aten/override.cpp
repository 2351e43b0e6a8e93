// The switch that puts the rows of override_table.h in the place of stock's kernels.
//
// Removing a kernel while another thread dispatches crashes, so ours are registered on first use,
// and stay. A flag decides whether they do the work or call the kernel that was there before. If
// another library has covered them by the next enable(), fresh ones go on top.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <bitset>
#include <deque>
#include <mutex>

#include "aten/call_counts.h"
#include "aten/devices.h"
#include "aten/introspection.h"
#include "aten/override_table.h"
#include "flaggems_cpp/flaggems_cpp.h"

namespace flaggems_cpp::aten {
namespace {

// Appears in the dispatcher's record of our kernels.
constexpr const char* kOrigin = "flaggems_cpp override";

using Families = std::bitset<kFamilyNames.size()>;

template <class Op>
c10::OperatorHandle handle_of() {
  return c10::Dispatcher::singleton().findSchemaOrThrow(Op::name, Op::overload_name);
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
template <class Result, class... Arguments>
class Earlier {
 public:
  using Stock = Result (*)(Arguments...);

  Earlier(const c10::OperatorHandle& op, c10::DispatchKey key, Stock stock)
      : kernel_(op.getComputedKernelForDispatchKey(key)),
        stock_(stock),
        is_stock_(is_stock(op, key)) {}

  // NOLINTNEXTLINE(performance-unnecessary-value-param): the operator's signature.
  Result operator()(c10::DispatchKeySet keys, Arguments... arguments) const {
    if (!std::atomic_ref(is_stock_).load()) {
      torch::jit::Stack stack{arguments...};
      try {
        kernel_.callBoxed(kernel_.opHandle(), keys, &stack);
        if constexpr (std::is_reference_v<Result>) {
          return std::get<0>(std::tie(arguments...));
        } else {
          return c10::impl::PopResult<Result>::call(stack);
        }
      } catch (const c10::Error& error) {
        // Its owner has removed it since, which the dispatcher tells in no other way.
        if (!error.msg().starts_with("SafeKernelFunction has been invalidated")) {
          throw;
        }
        std::atomic_ref(is_stock_).store(true);
      }
    }
    return stock_(arguments...);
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

// The override on one device type.
class Switch {
 public:
  // `column` is the device's among a row's keys and kernels.
  Switch(const char* name, std::size_t column) : name_(name), column_(column) {}

  const char* name() const { return name_; }
  bool enabled() const { return enabled_; }
  Families families() const { return families_.load(); }

  // Requires the lock.
  void set(bool enabled, Families families) {
    if (enabled) {
      install(families);
    }
    families_ = enabled ? families.to_ulong() : 0;
    enabled_ = enabled;
  }

  OverrideState state() const {
    OverrideState state{enabled_, enabled_};
    for_each_row([&]<class Own>(Own /*row*/) {
      state.live = state.live && (!families()[index_of<Own>()] || is_ours<Own>());
    });
    const std::scoped_lock lock(mutex_);
    state.unusable = unusable_;
    return state;
  }

  template <class Own>
  bool is_on() const {
    return families()[index_of<Own>()];
  }

  // False, with the reason noted, for a GPU that this build cannot run on. Also false while our
  // kernels find no room on it.
  bool can_use(c10::Device device) {
    try {
      const std::string_view reason = obstacle(device);
      if (!reason.empty()) {
        const std::scoped_lock lock(mutex_);
        unusable_.try_emplace(device.str(), reason);
      }
      return reason.empty();
    } catch (const c10::OutOfMemoryError&) {
      return false;
    }
  }

 private:
  template <class Own>
  static std::size_t index_of() {
    return static_cast<std::size_t>(Own::kFamily);
  }

  template <class Own>
  bool is_ours() const {
    return origin_of(handle_of<typename Own::Op>(), Own::kKeys[column_]).find(kOrigin) !=
           std::string::npos;
  }

  void install(Families families);

  const char* name_;
  std::size_t column_;
  std::deque<torch::Library> libraries_;
  std::atomic<bool> enabled_{false};
  std::atomic<std::uint64_t> families_{0};
  mutable std::mutex mutex_;
  std::map<std::string, std::string> unusable_;
};

template <class Own, class Schema = typename Own::Op::schema>
struct Kernel;

template <class Own, class Result, class... Arguments>
struct Kernel<Own, Result(Arguments...)> {
  Switch& own;
  Earlier<Result, Arguments...> earlier;

  // NOLINTNEXTLINE(performance-unnecessary-value-param): the operator's signature.
  Result operator()(c10::DispatchKeySet keys, Arguments... arguments) {
    if (!own.is_on<Own>()) {
      return earlier(keys, arguments...);
    }
    std::optional<std::remove_reference_t<Result>> result = try_to_serve(arguments...);
    count_call(Own::kFamily, result ? Verdict::kServed : Verdict::kPassedOn);
    if constexpr (std::is_reference_v<Result>) {
      return result ? std::get<0>(std::tie(arguments...)) : earlier(keys, arguments...);
    } else {
      return result ? std::move(*result)
                    : Own::corrected(earlier(keys, arguments...), arguments...);
    }
  }

  template <class... Rest>
  std::optional<std::remove_reference_t<Result>> try_to_serve(const at::Tensor& input,
                                                              const Rest&... rest) {
    if (!Own::serves(input, rest...) || !own.can_use(input.device())) {
      return std::nullopt;
    }
    try {
      return Own::run(input, rest...);
    } catch (const Declined&) {
      return std::nullopt;
    } catch (const c10::OutOfMemoryError&) {
      // Stock may need less. Not so to sort slices, where it would also mistake those with a NaN.
      if (Own::kFamily == Family::kUniqueDim) {
        throw;
      }
      return std::nullopt;
    }
  }
};

void Switch::install(Families families) {
  // The dispatcher warns once in a process, unless it warns always. That one is left for others.
  const c10::WarningUtils::WarnAlways always;
  QuietOverride quiet;
  const c10::WarningUtils::WarningHandlerGuard guard(&quiet);
  for_each_row([&]<class Own>(Own /*row*/) {
    if (families[index_of<Own>()] && !is_ours<Own>()) {
      const c10::OperatorHandle op = handle_of<typename Own::Op>();
      const c10::DispatchKey key = Own::kKeys[column_];
      libraries_.emplace_back(torch::Library::IMPL, "aten", key, kOrigin, 0)
          .impl(c10::toString(op.operator_name()).c_str(),
                Kernel<Own>{*this, {op, key, Own::kStock[column_]}});
    }
  });
}

// CPU first. Never destroyed, since other threads may dispatch while the process exits.
const std::vector<Switch*>& switches() {
  static const auto* const all = [] {
    auto* const made = new std::vector{new Switch("cpu", 0)};
    if (has_cuda()) {
      made->push_back(new Switch("cuda", 1));
    }
    return made;
  }();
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

std::vector<std::string> operator_names() {
  return {kFamilyNames.begin(), kFamilyNames.end()};
}

Selection selection() {
  Selection chosen;
  Families families;
  for (const Switch* own : switches()) {
    if (own->enabled()) {
      chosen.devices.emplace_back(own->name());
      families |= own->families();
    }
  }
  for (std::size_t family = 0; family < families.size(); ++family) {
    if (families[family]) {
      chosen.operators.emplace_back(kFamilyNames[family]);
    }
  }
  return chosen;
}

void select(const Selection& chosen) {
  const std::vector<std::string>& devices = chosen.devices;
  Families families;
  for (const std::string& name : chosen.operators) {
    const auto* const known = std::ranges::find(kFamilyNames, name);
    TORCH_CHECK_VALUE(known != kFamilyNames.end(), "the override has no operator '", name,
                      "'; it has ", c10::Join(", ", kFamilyNames));
    families.set(known - kFamilyNames.begin());
  }
  for (const std::string& device : devices) {
    TORCH_CHECK_VALUE(
        std::ranges::any_of(switches(), [&](const Switch* own) { return device == own->name(); }),
        "this build of flaggems_cpp has no back end for '", device, "'; it has 'cpu'",
        switches().size() > 1 ? " and 'cuda'" : " only");
  }
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  for (Switch* own : switches()) {
    own->set(std::ranges::find(devices, own->name()) != devices.end(), families);
  }
}

}  // namespace flaggems_cpp::aten

namespace flaggems_cpp {

void enable() {
  std::vector<std::string> names;
  for (const aten::Switch* own : aten::switches()) {
    names.emplace_back(own->name());
  }
  aten::select({names, aten::operator_names()});
}

void enable(const std::vector<c10::DeviceType>& devices) {
  const auto name_of = [](c10::DeviceType type) { return c10::DeviceTypeName(type, true); };
  aten::select({c10::fmap(devices, name_of), aten::operator_names()});
}

void disable() {
  aten::select({});
}

bool is_enabled() {
  return !aten::selection().devices.empty();
}

}  // namespace flaggems_cpp
