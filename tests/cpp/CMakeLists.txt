# A LibTorch program that uses the installed package, as a user's would.
cmake_minimum_required(VERSION 3.26)
project(consumer LANGUAGES CXX)

set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
find_package(flaggems_cpp REQUIRED)
add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE flaggems_cpp::flaggems_cpp)
