// How much memory the machine and the process's control groups allow.
#include <sys/sysinfo.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>

#include "aten/introspection.h"

namespace flaggems_cpp::aten {
namespace {

// The smallest number in the files of this name, in a group's folder and those above it. A file
// that is absent or says "max" sets no limit.
double tightest_limit(const std::filesystem::path& hierarchy, std::filesystem::path group,
                      const char* name) {
  double tightest = std::numeric_limits<double>::infinity();
  for (;; group = group.parent_path()) {
    if (double limit = 0; std::ifstream(hierarchy / group.relative_path() / name) >> limit) {
      tightest = std::min(tightest, limit);
    }
    if (!group.has_relative_path()) {
      return tightest;
    }
  }
}

}  // namespace

double host_memory(const std::string& root) {
  struct sysinfo host{};
  sysinfo(&host);
  double memory = static_cast<double>(host.totalram) * host.mem_unit;
  double swap = static_cast<double>(host.totalswap) * host.mem_unit;
  double both = memory + swap;
  const std::string mount = root + "/sys/fs/cgroup";
  std::ifstream groups(root + "/proc/self/cgroup");
  // A line is "number:controllers:group", with no controllers in version 2. See cgroups(7).
  std::string number;
  std::string controllers;
  std::string group;
  while (std::getline(groups, number, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, group)) {
    if (controllers.empty()) {
      memory = std::min(memory, tightest_limit(mount, group, "memory.max"));
      swap = std::min(swap, tightest_limit(mount, group, "memory.swap.max"));
    } else if (controllers == "memory") {
      memory = std::min(memory, tightest_limit(mount + "/memory", group, "memory.limit_in_bytes"));
      both =
          std::min(both, tightest_limit(mount + "/memory", group, "memory.memsw.limit_in_bytes"));
    }
  }
  return std::min(memory + swap, both);
}

}  // namespace flaggems_cpp::aten
