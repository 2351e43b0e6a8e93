# A second libflaggems_cpp_backends.so, with the CPU back end under AddressSanitizer and UBSan. To use
# it, put this folder first on LD_LIBRARY_PATH and preload the sanitizer's runtime.
set(sanitize -fsanitize=address,undefined -fno-sanitize-recover=all)
add_library(sanitized_cpu OBJECT ${cpu_sources})
target_compile_options(sanitized_cpu PUBLIC ${sanitize} -O1 -g1)
target_link_libraries(sanitized_cpu PUBLIC core ${sanitize})

add_library(sanitized SHARED)
target_link_libraries(sanitized PRIVATE sanitized_cpu)
set_target_properties(sanitized PROPERTIES OUTPUT_NAME flaggems_cpp_backends)
