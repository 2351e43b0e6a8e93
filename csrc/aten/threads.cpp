// Runs the CPU back end on PyTorch's threads.
#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <pthread.h>

#include <fstream>
#include <sstream>

#include "aten/devices.h"

namespace flaggems_cpp::aten {
namespace {

// True if this process is a fork that has not executed a program since. See proc_pid_stat(5).
bool started_as_fork() {
  constexpr unsigned kForkedWithoutExec = 0x40;
  constexpr int kFieldsBeforeFlags = 6;
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line);
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  for (int k = 0; k < kFieldsBeforeFlags; ++k) {
    fields >> line;
  }
  unsigned flags = 0;
  fields >> flags;
  return (flags & kForkedWithoutExec) != 0;
}

// OpenMP's threads do not survive a fork, and a child that asks for them waits for ever.
// NOLINTBEGIN(bugprone-throwing-static-initialization)
bool is_fork = started_as_fork();
[[maybe_unused]] const int kWatchingForks =
    pthread_atfork(nullptr, nullptr, [] { is_fork = true; });
// NOLINTEND(bugprone-throwing-static-initialization)

// at::parallel_for is compiled into its caller, and would use our compiler's OpenMP runtime. An
// iterator's loop runs in libtorch, on the threads that torch.set_num_threads controls.
void run_workers(int workers, void (*work)(void*, int), void* argument) {
  const at::TensorBase one_each = at::detail::empty_cpu({workers}, at::kByte);
  const auto run = [&](char** data, const i64* /*strides*/, i64 size, i64 /*outer*/) {
    const i64 first = data[0] - static_cast<const char*>(one_each.const_data_ptr());
    for (i64 worker = first; worker < first + size; ++worker) {
      work(argument, static_cast<int>(worker));
    }
  };
  at::TensorIteratorConfig().add_const_input(one_each).build().for_each(run, 1);
}

}  // namespace

cpu::Device cpu_device() {
  return {is_fork || at::in_parallel_region() ? 1 : at::get_num_threads(), run_workers};
}

}  // namespace flaggems_cpp::aten
