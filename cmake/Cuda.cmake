# Decides whether to build the CUDA back end, and for which GPUs. Defines with_cuda, and if that is
# true cuda_version, cuda_architectures and cuda_gencode.
string(TOLOWER "${FLAGGEMS_CPP_CUDA}" cuda_mode)
if(NOT cuda_mode MATCHES "^(auto|on|off)$")
  message(FATAL_ERROR "FLAGGEMS_CPP_CUDA must be auto, on or off, but is '${FLAGGEMS_CPP_CUDA}'.")
endif()

# Sets cuda_version, and clears `usable` before CUDA 12, which brought C++20.
function(check_nvcc usable nvcc)
  execute_process(COMMAND "${nvcc}" --version OUTPUT_VARIABLE banner ERROR_QUIET)
  if(NOT banner MATCHES "release ([0-9]+\\.[0-9]+)" OR CMAKE_MATCH_1 VERSION_LESS 12)
    set(${usable} FALSE PARENT_SCOPE)
  endif()
  set(cuda_version "${CMAKE_MATCH_1}" PARENT_SCOPE)
endfunction()

set(obstacle "")
if(cuda_mode STREQUAL off)
  set(obstacle "FLAGGEMS_CPP_CUDA is off")
else()
  find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME PATHS /usr/local/cuda ${FLAGGEMS_CPP_PIP_CUDA}
               PATH_SUFFIXES bin VALIDATOR check_nvcc)
  set(usable TRUE)
  check_nvcc(usable "${CMAKE_CUDA_COMPILER}")
  if(NOT usable)
    set(obstacle "no nvcc for CUDA 12 or newer is in CUDA_HOME, on the PATH or installed by pip")
  endif()
endif()

if(obstacle)
  if(cuda_mode STREQUAL on)
    message(FATAL_ERROR "FLAGGEMS_CPP_CUDA is on, but ${obstacle}.")
  endif()
  message(NOTICE "flaggems_cpp: building the CPU back end only, because ${obstacle}.")
  set(with_cuda OFF)
  set(cuda_version "")
  return()
endif()
set(with_cuda ON)

# Without a list, build for this machine's GPUs, or if it has none for all the common ones.
set(wanted "$ENV{TORCH_CUDA_ARCH_LIST}")
if(NOT wanted OR wanted STREQUAL native)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE wanted RESULT_VARIABLE failed ERROR_QUIET)
  if(failed OR NOT wanted MATCHES "^[0-9]")
    set(wanted "8.0;9.0+PTX")
  else()
    string(REPLACE "\n" "+PTX;" wanted "${wanted}")
  endif()
endif()
execute_process(COMMAND "${CMAKE_CUDA_COMPILER}" --list-gpu-arch OUTPUT_VARIABLE known)
string(REGEX MATCHALL "[0-9]+" known "${known}")
include(${CMAKE_CURRENT_LIST_DIR}/Architectures.cmake)
expand_architectures("${wanted}" "${known}" cuda_architectures)
list(TRANSFORM cuda_architectures REPLACE "^(.*)_(.*)$" "-gencode=arch=compute_\\2,code=\\1_\\2"
     OUTPUT_VARIABLE cuda_gencode)
message(NOTICE "flaggems_cpp: building for CPU and CUDA ${cuda_version} (${cuda_architectures}).")

set(CMAKE_CUDA_ARCHITECTURES OFF)
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
