// The _C module: the override's switch and the thresholds. Importing it registers the operators.
#include <c10/util/Exception.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "aten/introspection.h"

PYBIND11_MODULE(_C, module, pybind11::mod_gil_not_used()) {
  namespace aten = flaggems_cpp::aten;
  using Names = std::vector<std::string>;
  module.def("operator_names", aten::operator_names);
  module.def("selection", [] {
    const aten::Selection chosen = aten::selection();
    return std::pair(chosen.devices, chosen.operators);
  });
  module.def("select", [](const Names& devices, const Names& operators) {
    try {
      aten::select({devices, operators});
    } catch (const c10::ValueError& error) {
      throw pybind11::value_error(error.msg());
    }
  });
  module.def("override_states", [] {
    pybind11::dict states;
    for (const auto& [device, state] : aten::override_states()) {
      states[device.c_str()] = std::tuple(state.enabled, state.live, state.unusable);
    }
    return states;
  });
  module.def("call_counts", aten::call_counts);
  module.def("count_calls_in", aten::count_calls_in);
  module.def("host_memory", aten::host_memory, pybind11::arg("root") = "");
  module.def("exchange_tuning", aten::exchange_tuning);
}
