// The _C module: the override's switch and the thresholds. Importing it registers the operators.
#include <c10/util/Exception.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "aten/introspection.h"

PYBIND11_MODULE(_C, module) {
  namespace aten = flaggems_cpp::aten;
  module.def("enabled_devices", aten::enabled_devices);
  module.def("set_enabled_devices", [](const std::vector<std::string>& devices) {
    try {
      aten::set_enabled_devices(devices);
    } catch (const c10::ValueError& error) {
      throw pybind11::value_error(error.msg());
    }
  });
  module.def("override_states", [] {
    std::map<std::string, std::tuple<bool, bool, std::uint64_t, std::map<std::string, std::string>>>
        states;
    for (const auto& [device, state] : aten::override_states()) {
      states[device] = {state.enabled, state.live, state.calls_served, state.unusable};
    }
    return states;
  });
  module.def("exchange_tuning", aten::exchange_tuning);
}
