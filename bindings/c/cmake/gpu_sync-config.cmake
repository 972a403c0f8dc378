# Defines these, and the function `gpu_sync_add_image`:
#
#   gpu_sync::gpu_sync  The shared library, with the host's and the device's headers
#   gpu_sync::static    The same, as a static library
#   gpu_sync::cli       The command `gpu-sync`

if(CMAKE_VERSION VERSION_LESS 3.24)
  set(gpu_sync_FOUND FALSE)
  set(gpu_sync_NOT_FOUND_MESSAGE "gpu_sync needs CMake 3.24 or later")
  return()
endif()
cmake_policy(VERSION 3.24)

if(NOT TARGET gpu_sync::gpu_sync)
  cmake_path(SET _gpu_sync_prefix NORMALIZE "${CMAKE_CURRENT_LIST_DIR}/../../..")
  string(REGEX MATCH "^[0-9]+" _gpu_sync_major "@GPU_SYNC_VERSION@")

  add_library(gpu_sync::gpu_sync SHARED IMPORTED)
  set_target_properties(gpu_sync::gpu_sync PROPERTIES
    IMPORTED_LOCATION "${_gpu_sync_prefix}lib/libgpu_sync.so.${_gpu_sync_major}"
    IMPORTED_SONAME "libgpu_sync.so.${_gpu_sync_major}")

  add_library(gpu_sync::static STATIC IMPORTED)
  set_target_properties(gpu_sync::static PROPERTIES
    IMPORTED_LOCATION "${_gpu_sync_prefix}lib/libgpu_sync.a"
    INTERFACE_LINK_LIBRARIES "pthread;dl;m")

  set_target_properties(gpu_sync::gpu_sync gpu_sync::static PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${_gpu_sync_prefix}include"
    INTERFACE_COMPILE_FEATURES "cxx_std_17;cuda_std_17")

  add_executable(gpu_sync::cli IMPORTED)
  set_target_properties(gpu_sync::cli PROPERTIES IMPORTED_LOCATION "${_gpu_sync_prefix}bin/gpu-sync")

  unset(_gpu_sync_prefix)
  unset(_gpu_sync_major)
endif()

include("${CMAKE_CURRENT_LIST_DIR}/add_image.cmake")
