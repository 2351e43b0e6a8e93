# Builds libflaggems_cpp, which needs no Python, and on request the Python package's _C module.
cmake_minimum_required(VERSION 3.26)

file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(flaggems_cpp VERSION ${version} LANGUAGES CXX)

set(FLAGGEMS_CPP_CUDA auto CACHE STRING "Build the CUDA back end: auto, on or off")
option(FLAGGEMS_CPP_PYTHON "Build and install the Python package's files, not the C++ package" OFF)
option(FLAGGEMS_CPP_TEST_LIBRARIES "Also build the emulated and the sanitized library, and the unit tests" OFF)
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
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>")

include(cmake/LibTorch.cmake)
include(cmake/Cuda.cmake)

# The layers. Only aten and _C see torch's headers.
add_library(core INTERFACE)
target_include_directories(core INTERFACE csrc)

file(GLOB cpu_sources CONFIGURE_DEPENDS csrc/cpu/*.cpp)
add_library(cpu OBJECT ${cpu_sources})
target_link_libraries(cpu PRIVATE core)

file(GLOB aten_sources CONFIGURE_DEPENDS csrc/aten/*.cpp)
add_library(aten OBJECT ${aten_sources})
target_include_directories(aten PRIVATE csrc/include)
target_link_libraries(aten PRIVATE core libtorch::cpu)
# Reading torch's headers takes most of the time. The emulator replaces tuning.cpp.
set_target_properties(aten PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 9)
set_source_files_properties(csrc/aten/tuning.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set(aten_libraries libtorch::cpu)

add_library(flaggems_cpp SHARED $<TARGET_OBJECTS:aten> $<TARGET_OBJECTS:cpu>)
target_include_directories(flaggems_cpp INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/csrc/include> $<INSTALL_INTERFACE:include>)
target_compile_features(flaggems_cpp INTERFACE cxx_std_20)

if(with_cuda)
  file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS csrc/cuda/*.cu)
  add_library(cuda_backend OBJECT ${cuda_sources})
  target_link_libraries(cuda_backend PRIVATE core)
  # libtorch has a CUB of its own, whose symbols ours must not be mistaken for.
  target_compile_definitions(cuda_backend PRIVATE THRUST_CUB_WRAPPED_NAMESPACE=flaggems_cpp_cccl
                             $<$<BOOL:${FLAGGEMS_CPP_CHECKED}>:FLAGGEMS_CPP_CHECKED>)
  target_compile_options(cuda_backend PRIVATE --expt-relaxed-constexpr ${cuda_gencode})
  target_sources(flaggems_cpp PRIVATE $<TARGET_OBJECTS:cuda_backend>)
  target_compile_definitions(aten PRIVATE FLAGGEMS_CPP_WITH_CUDA)
  target_link_libraries(aten PRIVATE CUDA::toolkit)
  list(APPEND aten_libraries libtorch::cuda CUDA::cudart)
endif()
target_link_libraries(flaggems_cpp PRIVATE ${aten_libraries})

if(FLAGGEMS_CPP_TEST_LIBRARIES)
  if(with_cuda)
    message(FATAL_ERROR "The test libraries need FLAGGEMS_CPP_CUDA=off.")
  endif()
  add_subdirectory(tests/emulator)
  add_subdirectory(tests/sanitized)
  enable_testing()
  add_subdirectory(tests/unit)
endif()

if(FLAGGEMS_CPP_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  Python_add_library(_C MODULE WITH_SOABI csrc/bindings/module.cpp)
  target_link_libraries(_C PRIVATE core flaggems_cpp libtorch::cpu)
  # The package imports torch first, which loads all the other libraries.
  set_target_properties(_C PROPERTIES INSTALL_RPATH "$ORIGIN")
  file(CONFIGURE OUTPUT _build.json CONTENT [[{
  "version": "@PROJECT_VERSION@",
  "torch": "@torch_version@",
  "cuda": "@cuda_version@",
  "architectures": "@cuda_architectures@"
}
]])
  install(TARGETS _C flaggems_cpp DESTINATION .)
  install(FILES ${PROJECT_BINARY_DIR}/_build.json DESTINATION .)
else()
  include(CMakePackageConfigHelpers)
  set(config_dir lib/cmake/flaggems_cpp)
  set_target_properties(flaggems_cpp PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  configure_file(cmake/flaggems_cppConfig.cmake.in flaggems_cppConfig.cmake @ONLY)
  write_basic_package_version_file(flaggems_cppConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
  install(TARGETS flaggems_cpp EXPORT targets DESTINATION lib)
  install(DIRECTORY csrc/include/ DESTINATION include)
  install(EXPORT targets NAMESPACE flaggems_cpp:: DESTINATION ${config_dir})
  install(FILES ${PROJECT_BINARY_DIR}/flaggems_cppConfig.cmake
                ${PROJECT_BINARY_DIR}/flaggems_cppConfigVersion.cmake DESTINATION ${config_dir})
endif()
