# Copy this folder anywhere. With the folder that `./dev sdk` has installed:
#
#   cmake -B build -DCMAKE_PREFIX_PATH=SDK && cmake --build build -j && ctest --test-dir build
#
# With no GPU, add `-LE gpu` to the last command. The other programs then run in the simulator.
cmake_minimum_required(VERSION 3.24)
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75 80 90)
endif()
project(gpu_sync_examples LANGUAGES CXX CUDA)

find_package(gpu_sync REQUIRED)
enable_testing()

# A program NAME.cpp, with the kernels of NAME.cu. Further arguments are for its image.
function(add_example name)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE gpu_sync::gpu_sync)
  gpu_sync_add_image(${name} kernels SOURCES ${name}.cu SIMULATOR ${ARGN})
  add_test(NAME ${name} COMMAND ${name})
endfunction()

add_example(side_by_side)
add_example(shrink)
add_example(host_step)
add_example(parked)
add_example(child_grid DEVICE_LINK)

# This one launches with `<<<>>>`, so it needs no image, and cannot be simulated.
add_executable(one_argument one_argument.cu)
target_link_libraries(one_argument PRIVATE gpu_sync::gpu_sync)
add_test(NAME one_argument COMMAND one_argument)
set_tests_properties(one_argument PROPERTIES LABELS gpu)

add_executable(bench bench/main.cu)
target_link_libraries(bench PRIVATE gpu_sync::gpu_sync)
gpu_sync_add_image(bench kernels SOURCES bench/kernels.cu)
