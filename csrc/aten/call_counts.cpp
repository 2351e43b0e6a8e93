// The process's own counts, and those that the launcher shares among a program's processes.
#include "aten/call_counts.h"

#include <sys/mman.h>

#include <atomic>
#include <cstring>
#include <system_error>

#include "aten/introspection.h"

namespace flaggems_cpp::aten {
namespace {

// python/flaggems_cpp/_startup/sitecustomize.py reads these from the shared file.
struct CallRecord {
  char name[48];
  std::array<std::atomic<std::uint64_t>, 2> calls;  // By Verdict.
};
using CallRecords = std::array<CallRecord, kFamilyNames.size()>;

constinit CallRecords own_calls{};
constinit std::atomic<CallRecords*> shared_calls{nullptr};

}  // namespace

void count_call(Family family, Verdict verdict) {
  for (CallRecords* records : {&own_calls, shared_calls.load()}) {
    if (records != nullptr) {
      ++(*records)[static_cast<int>(family)].calls[static_cast<int>(verdict)];
    }
  }
}

CallCounts call_counts() {
  CallCounts counts;
  for (std::size_t family = 0; family < kFamilyNames.size(); ++family) {
    counts.push_back(
        {kFamilyNames[family], {own_calls[family].calls[0], own_calls[family].calls[1]}});
  }
  return counts;
}

void count_calls_in(int descriptor) {
  void* const memory =
      mmap(nullptr, sizeof(CallRecords), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (memory == MAP_FAILED) {
    throw std::system_error(errno, std::generic_category(), "mapping the counts of calls");
  }
  auto* const records = static_cast<CallRecords*>(memory);
  for (std::size_t family = 0; family < kFamilyNames.size(); ++family) {
    std::memcpy((*records)[family].name, kFamilyNames[family], std::strlen(kFamilyNames[family]));
  }
  shared_calls = records;
}

}  // namespace flaggems_cpp::aten
