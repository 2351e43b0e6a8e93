// What the Python package asks the library beyond the public API. Devices are named by strings.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace flaggems_cpp::aten {

struct OverrideState {
  bool enabled;
  bool live;  // Enabled, and no other library has registered a kernel over ours.
  std::map<std::string, std::string> unusable;  // Devices whose calls were passed on, and why.
};

// An entry for each back end that this build has and the running torch can use.
std::map<std::string, OverrideState> override_states();

// What the override is switched on for.
struct Selection {
  std::vector<std::string> devices;
  std::vector<std::string> operators;
};

std::vector<std::string> operator_names();
Selection selection();
void select(const Selection& chosen);

// For each operator, the calls that were served and those that were passed on.
using CallCounts = std::vector<std::pair<std::string, std::pair<std::uint64_t, std::uint64_t>>>;
CallCounts call_counts();

// From now on the override also counts its calls in this open file, which several processes may
// share. It gets a record for each operator: a name of 48 bytes, and the calls served and passed
// on.
void count_calls_in(int descriptor);

// The bytes of memory and swap that the process may use. Tests put /proc and /sys under a `root`.
double host_memory(const std::string& root = "");

// Sets a threshold and returns its old value. For tests and benchmarks, while no call runs.
std::int64_t exchange_tuning(const std::string& device, const std::string& name,
                             std::int64_t value);

}  // namespace flaggems_cpp::aten
