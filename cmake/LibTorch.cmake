# Finds LibTorch on CMAKE_PREFIX_PATH. Defines libtorch::cpu, torch_version, and for a CUDA build of
# torch also libtorch::cuda and torch_cuda_major.
#
# find_package(Torch) is no use here: with a CUDA build of torch it fails unless nvcc is installed.
find_path(TORCH_ROOT include/torch/library.h PATH_SUFFIXES . ../.. NO_SYSTEM_ENVIRONMENT_PATH)
if(NOT TORCH_ROOT)
  message(FATAL_ERROR "LibTorch was not found. Add its folder, or that of the installed torch "
                      "package, to CMAKE_PREFIX_PATH.")
endif()
get_filename_component(torch_root "${TORCH_ROOT}" ABSOLUTE)

file(STRINGS "${torch_root}/share/cmake/Torch/TorchConfigVersion.cmake" version_line
     REGEX "set\\(PACKAGE_VERSION \"" LIMIT_COUNT 1)
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" torch_version "${version_line}")
if(torch_version VERSION_LESS 2.11)
  message(FATAL_ERROR "flaggems_cpp needs torch 2.11 or newer, but found ${torch_version}.")
endif()

add_library(libtorch::cpu INTERFACE IMPORTED)
target_include_directories(libtorch::cpu INTERFACE
  "${torch_root}/include" "${torch_root}/include/torch/csrc/api/include")
target_link_libraries(libtorch::cpu INTERFACE
  "${torch_root}/lib/libtorch_cpu.so" "${torch_root}/lib/libc10.so")

if(EXISTS "${torch_root}/lib/libc10_cuda.so")
  add_library(libtorch::cuda INTERFACE IMPORTED)
  target_link_libraries(libtorch::cuda INTERFACE
    "${torch_root}/lib/libtorch_cuda.so" "${torch_root}/lib/libc10_cuda.so")
  file(STRINGS "${torch_root}/lib/libc10_cuda.so" runtime REGEX "^libcudart\\.so\\.[0-9]+$" LIMIT_COUNT 1)
  string(REGEX MATCH "[0-9]+$" torch_cuda_major "${runtime}")
endif()
