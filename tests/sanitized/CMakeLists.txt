# A second libflaggems_cpp.so, with the CPU back end under AddressSanitizer and UBSan. To use it, put
# this folder first on LD_LIBRARY_PATH and preload the sanitizer's runtime.
set(sanitize -fsanitize=address,undefined -fno-sanitize-recover=all)
add_library(sanitized SHARED ${cpu_sources} $<TARGET_OBJECTS:aten>)
target_compile_options(sanitized PRIVATE ${sanitize} -O1 -g1)
target_link_libraries(sanitized PRIVATE core ${aten_libraries} ${sanitize})
set_target_properties(sanitized PROPERTIES OUTPUT_NAME flaggems_cpp)
