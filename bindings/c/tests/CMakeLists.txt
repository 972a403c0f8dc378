# `./dev test -p cpp` copies this folder out of the checkout, and adds the examples, the manual's
# page and the API reference's kernels to it.
cmake_minimum_required(VERSION 3.24)
project(gpu_sync_tests LANGUAGES C CXX CUDA)

find_package(gpu_sync 0.2 REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(from_pkg_config REQUIRED IMPORTED_TARGET gpu_sync)
enable_testing()

set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_EXTENSIONS OFF)
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wpedantic;-Wshadow;-Werror>")
# Otherwise the compiler would not warn of the installed headers.
set(CMAKE_NO_SYSTEM_FROM_IMPORTED ON)

add_subdirectory(examples)

add_executable(from_c from_c.c)
target_link_libraries(from_c PRIVATE gpu_sync::static)
gpu_sync_add_image(from_c kernels SOURCES from_c.cu SIMULATOR
  DEFINITIONS "FACTOR=(1 > 0 ? 1 + 2 : 0)" $<0:FACTOR=0> OPTIONS $<0:-G>)

# Its image has the same name as that one. It compiles only for the architecture that is set late.
add_library(other STATIC other_library.c)
target_link_libraries(other PRIVATE gpu_sync::static)
gpu_sync_add_image(other kernels SOURCES other_library.cu DEFINITIONS "$<1:UNUSED;WANTED=800>")
set_property(TARGET other PROPERTY CUDA_ARCHITECTURES 80-virtual)
target_link_libraries(from_c PRIVATE other)
add_test(NAME from_c COMMAND from_c)

add_executable(from_cpp main.cpp failures.cpp launches.cpp patterns.cpp primitives.cpp)
target_link_libraries(from_cpp PRIVATE PkgConfig::from_pkg_config)
target_compile_features(from_cpp PRIVATE cxx_std_17)
gpu_sync_add_image(from_cpp native SOURCES native.cu SIMULATOR)
gpu_sync_add_image(from_cpp foreign SOURCES foreign.cu SIMULATOR INSTANTIATE "ops::scale<float>")
add_test(NAME from_cpp COMMAND from_cpp)

# Each block of code in the manual's page starts with its file's name.
file(READ cpp.md page)
set(manual "${CMAKE_CURRENT_BINARY_DIR}/manual")
file(REMOVE_RECURSE "${manual}")
while(page MATCHES "```(c|cpp|cmake)\n(//|#) ([A-Za-z_]+\\.[a-z]+)\n([^`]*)```(.*)")
  file(APPEND "${manual}/${CMAKE_MATCH_3}" "${CMAKE_MATCH_4}")
  set(page "${CMAKE_MATCH_5}")
endwhile()
add_subdirectory("${manual}" manual_build)
add_test(NAME manual_cpp COMMAND vectors)
add_test(NAME manual_c COMMAND plain_c)
add_test(NAME manual_handle COMMAND step)
set_tests_properties(manual_cpp PROPERTIES PASS_REGULAR_EXPRESSION "^0.6 0.8\n$")
set_tests_properties(manual_handle PROPERTIES LABELS gpu PASS_REGULAR_EXPRESSION "`await_flag` stalled for 100 ms")
