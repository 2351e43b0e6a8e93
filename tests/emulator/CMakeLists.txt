# A second libflaggems_cpp_backends.so, in which the CUDA kernels serve CPU tensors on an emulator.
# With this folder first on LD_LIBRARY_PATH and AddressSanitizer's runtime preloaded, the tests
# exercise the checked build of the kernels on a machine without a GPU.
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/csrc/cuda/*.cu)
set(sources "")
foreach(kernel IN LISTS kernels)
  get_filename_component(name ${kernel} NAME_WE)
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "#include \"${kernel}\"\n")
  list(APPEND sources ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
endforeach()

add_library(emulation INTERFACE)
target_include_directories(emulation BEFORE INTERFACE include)
target_compile_definitions(emulation INTERFACE FLAGGEMS_CPP_CHECKED)
# The sanitizer cannot follow a switch of stacks, so it leaves those and the scheduler alone.
target_compile_options(emulation INTERFACE -O1 -g1 -fno-strict-aliasing -Wno-maybe-uninitialized
                       -fsanitize=address --param=asan-stack=0)
target_link_libraries(emulation INTERFACE core -fsanitize=address)

add_library(scheduler OBJECT scheduler.cpp)
target_include_directories(scheduler BEFORE PRIVATE include)
# A jump between fibers changes registers that the function which makes it does not name.
target_compile_options(scheduler PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-ipa-ra -fno-ipa-modref -fno-ipa-pure-const -fno-ipa-reference>)
target_link_libraries(scheduler PRIVATE core)

add_library(emulated SHARED ${sources} backend.cpp)
target_link_libraries(emulated PRIVATE scheduler emulation)
set_target_properties(emulated PROPERTIES OUTPUT_NAME flaggems_cpp_backends)
