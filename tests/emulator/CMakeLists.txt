# A second libflaggems_cpp.so, in which the CUDA kernels serve CPU tensors on an emulator. With this
# folder first on LD_LIBRARY_PATH, the tests exercise the kernels' logic on a machine without a GPU.
file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/csrc/cuda/*.cu)
list(FILTER kernels EXCLUDE REGEX cub_ops)
set(sources "")
foreach(kernel IN LISTS kernels)
  get_filename_component(name ${kernel} NAME_WE)
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "#include \"${kernel}\"\n")
  list(APPEND sources ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
endforeach()

add_library(emulated_backend OBJECT ${sources} backend.cpp scheduler.cpp ${PROJECT_SOURCE_DIR}/csrc/aten/tuning.cpp)
target_include_directories(emulated_backend BEFORE PRIVATE include)
target_compile_options(emulated_backend PRIVATE -O1 -fno-strict-aliasing -Wno-maybe-uninitialized)
target_link_libraries(emulated_backend PRIVATE core)

add_library(emulated SHARED $<TARGET_OBJECTS:emulated_backend>
            $<FILTER:$<TARGET_OBJECTS:aten>,EXCLUDE,tuning>)
target_link_libraries(emulated PRIVATE ${aten_libraries})
set_target_properties(emulated PROPERTIES OUTPUT_NAME flaggems_cpp)
