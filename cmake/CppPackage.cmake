# The C++ package: libflaggems_cpp.so for the LibTorch on CMAKE_PREFIX_PATH, and its header.
find_path(TORCH_ROOT include/torch/library.h PATH_SUFFIXES . ../.. NO_SYSTEM_ENVIRONMENT_PATH)
if(NOT TORCH_ROOT)
  message(FATAL_ERROR "LibTorch was not found. Add its folder, or that of the installed torch "
                      "package, to CMAKE_PREFIX_PATH.")
endif()
add_aten("${TORCH_ROOT}")

add_library(flaggems_cpp SHARED)
target_link_libraries(flaggems_cpp PRIVATE ${aten} ${backends})
target_include_directories(flaggems_cpp INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/csrc/include> $<INSTALL_INTERFACE:include>)
target_compile_features(flaggems_cpp INTERFACE cxx_std_20)
set_target_properties(flaggems_cpp PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

include(CMakePackageConfigHelpers)
set(config_dir lib/cmake/flaggems_cpp)
configure_file(cmake/flaggems_cppConfig.cmake.in flaggems_cppConfig.cmake @ONLY)
write_basic_package_version_file(flaggems_cppConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS flaggems_cpp EXPORT targets DESTINATION lib)
install(DIRECTORY csrc/include/ DESTINATION include)
install(EXPORT targets NAMESPACE flaggems_cpp:: DESTINATION ${config_dir})
install(FILES ${PROJECT_BINARY_DIR}/flaggems_cppConfig.cmake
              ${PROJECT_BINARY_DIR}/flaggems_cppConfigVersion.cmake DESTINATION ${config_dir})
