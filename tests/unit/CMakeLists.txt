# Programs that each test one part of the back ends, on the emulator. Run them with ctest.
foreach(name key_model key_plan ranker row_hash strategy)
  add_executable(${name}_test ${name}.cpp)
  target_link_libraries(${name}_test PRIVATE emulation scheduler)
  add_test(NAME ${name} COMMAND ${name}_test)
endforeach()
