# Builds the ATen layer against the torch in a folder. Sets `aten` to the name of its object library,
# which brings in that torch, and torch_version.
#
# find_package(Torch) is no use here: it finds only one torch, and fails for a CUDA build of it unless
# nvcc is installed.
function(add_aten torch)
  get_filename_component(torch "${torch}" ABSOLUTE)
  file(STRINGS "${torch}/share/cmake/Torch/TorchConfigVersion.cmake" version_line
       REGEX "set\\(PACKAGE_VERSION \"" LIMIT_COUNT 1)
  string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
  if(version VERSION_LESS 2.11)
    message(FATAL_ERROR "flaggems_cpp needs torch 2.11 or newer, but found ${version}.")
  endif()

  set(aten aten_${version})
  file(GLOB sources CONFIGURE_DEPENDS csrc/aten/*.cpp)
  add_library(${aten} OBJECT ${sources})
  target_include_directories(${aten} PRIVATE csrc/include)
  target_include_directories(${aten} SYSTEM PUBLIC "${torch}/include" "${torch}/include/torch/csrc/api/include"
                             ${FLAGGEMS_CPP_TORCH_INCLUDES})
  target_compile_definitions(${aten} PRIVATE $<$<BOOL:${with_cuda}>:FLAGGEMS_CPP_WITH_CUDA>)
  target_link_libraries(${aten} PUBLIC core "${torch}/lib/libtorch.so" "${torch}/lib/libtorch_cpu.so"
                        "${torch}/lib/libc10.so")
  # libtorch.so has no code, but leads to the CUDA libraries if there are any; see aten/torch_cuda.h.
  target_link_options(${aten} INTERFACE LINKER:--no-as-needed)
  # Reading torch's headers takes most of the time.
  set_target_properties(${aten} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 14)
  set(aten ${aten} PARENT_SCOPE)
  set(torch_version ${version} PARENT_SCOPE)
endfunction()
