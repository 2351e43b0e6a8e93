# The files of the Python package that are not Python. python/flaggems_cpp/_adapter.py uses them.
add_library(flaggems_cpp_backends SHARED)
target_link_libraries(flaggems_cpp_backends PRIVATE ${backends})
install(TARGETS flaggems_cpp_backends DESTINATION .)

file(CONFIGURE OUTPUT _build.json CONTENT [[{
  "version": "@PROJECT_VERSION@",
  "cuda": "@cuda_version@",
  "architectures": "@cuda_architectures@"
}
]])
install(FILES ${PROJECT_BINARY_DIR}/_build.json DESTINATION .)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
foreach(torch IN LISTS FLAGGEMS_CPP_TORCHES)
  add_aten("${torch}")
  # Unlike torch_version, this tells a nightly or a vendor's build from a release.
  file(STRINGS "${torch}/version.py" version_line REGEX "^__version__")
  string(REGEX MATCH "[0-9][^'\"]*" full_version "${version_line}")
  set(adapter adapter_${torch_version})
  Python_add_library(${adapter} MODULE WITH_SOABI csrc/bindings/module.cpp)
  target_link_libraries(${adapter} PRIVATE ${aten} flaggems_cpp_backends)
  # The package imports torch first, which loads torch's libraries.
  set_target_properties(${adapter} PROPERTIES OUTPUT_NAME _C LIBRARY_OUTPUT_DIRECTORY ${adapter}
                        INSTALL_RPATH "$ORIGIN/../..")
  install(TARGETS ${adapter} DESTINATION _adapters/${full_version})
endforeach()

# What an adapter for any other torch is built from.
install(DIRECTORY csrc/aten csrc/bindings csrc/core csrc/include DESTINATION _sources)
install(FILES csrc/cpu/backend.h DESTINATION _sources/cpu)
install(FILES csrc/cuda/backend.h csrc/cuda/device.h DESTINATION _sources/cuda)
