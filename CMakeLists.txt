# Builds the back ends, which know nothing of torch, and the ATen layer, which is built for each
# version of it. The C++ package has both in one library. The Python package has the back ends in
# one library, and an adapter for each torch: the ATen layer with its Python bindings.
cmake_minimum_required(VERSION 3.26)

file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(flaggems_cpp VERSION ${version} LANGUAGES CXX)

set(FLAGGEMS_CPP_CUDA auto CACHE STRING "Build the CUDA back end: auto, on or off")
option(FLAGGEMS_CPP_PYTHON "Build and install the Python package's files, not the C++ package" OFF)
set(FLAGGEMS_CPP_TORCHES "" CACHE STRING "For the Python package, the torch folders to build adapters for")
set(FLAGGEMS_CPP_TORCH_INCLUDES "" CACHE STRING "Folders with headers that torch keeps outside its own")
option(FLAGGEMS_CPP_TEST_LIBRARIES "Also build the emulated and the sanitized library, and the unit tests" OFF)
option(FLAGGEMS_CPP_UNIT_TESTS_ONLY "Build only the CPU back end and the unit tests, which need no torch" OFF)
option(FLAGGEMS_CPP_CHECKED "Test bounds, lifetimes and invariants in the CUDA back end" OFF)
option(FLAGGEMS_CPP_WERROR "Treat compiler warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${FLAGGEMS_CPP_WERROR})
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
foreach(language CXX CUDA)
  set(CMAKE_${language}_STANDARD 20)
  set(CMAKE_${language}_STANDARD_REQUIRED ON)
  set(CMAKE_${language}_VISIBILITY_PRESET hidden)
endforeach()
# A fused multiply-add rounds differently, and only some instruction sets have one. Floats that might
# trap would keep loops with a choice from being vectorised.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off;-fno-trapping-math>")
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>")

include(cmake/Cuda.cmake)
include(cmake/Aten.cmake)

add_library(core INTERFACE)
target_include_directories(core INTERFACE csrc)

file(GLOB cpu_sources CONFIGURE_DEPENDS csrc/cpu/*.cpp)
add_library(cpu OBJECT ${cpu_sources})
target_link_libraries(cpu PRIVATE core)
set(backends cpu)

if(with_cuda)
  file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS csrc/cuda/*.cu)
  add_library(cuda_backend OBJECT ${cuda_sources})
  target_link_libraries(cuda_backend PRIVATE core)
  # Reading CCCL's headers takes longer than compiling most of these files.
  set_target_properties(cuda_backend PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 8)
  # libtorch has a CUB of its own, whose symbols ours must not be mistaken for.
  target_compile_definitions(cuda_backend PRIVATE THRUST_CUB_WRAPPED_NAMESPACE=flaggems_cpp_cccl
                             $<$<BOOL:${FLAGGEMS_CPP_CHECKED}>:FLAGGEMS_CPP_CHECKED>)
  target_compile_options(cuda_backend PRIVATE --expt-relaxed-constexpr -Xfatbin=-compress-all ${cuda_gencode})
  list(APPEND backends cuda_backend CUDA::cudart_static)
endif()

if(FLAGGEMS_CPP_TEST_LIBRARIES)
  if(with_cuda)
    message(FATAL_ERROR "The test libraries need FLAGGEMS_CPP_CUDA=off.")
  endif()
  add_subdirectory(tests/emulator)
  add_subdirectory(tests/sanitized)
  set(tested_cpu sanitized_cpu)
elseif(FLAGGEMS_CPP_UNIT_TESTS_ONLY)
  set(tested_cpu cpu)
endif()
if(tested_cpu)
  enable_testing()
  add_subdirectory(tests/unit)
endif()

if(FLAGGEMS_CPP_PYTHON)
  include(cmake/PythonPackage.cmake)
elseif(NOT FLAGGEMS_CPP_UNIT_TESTS_ONLY)
  include(cmake/CppPackage.cmake)
endif()
