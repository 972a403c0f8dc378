# gpu_sync_add_image(TARGET NAME SOURCES FILES... [OPTIONS...])
#
# Builds the files with `gpu-sync compile`, and embeds the image in the target. The target can then
# include "NAME_image.h", which declares the `gpu_sync_image` NAME_image. The manual's page "C and
# C++" has the options.
function(gpu_sync_add_image target name)
  cmake_parse_arguments(PARSE_ARGV 2 arg "SIMULATOR;DEVICE_LINK;NO_BOUND_WAITS" ""
    "SOURCES;INSTANTIATE;INCLUDE_DIRECTORIES;DEFINITIONS;OPTIONS;ARCHITECTURES")
  if(arg_UNPARSED_ARGUMENTS OR NOT arg_SOURCES)
    message(FATAL_ERROR "expected: gpu_sync_add_image(TARGET NAME SOURCES FILES... [OPTIONS...])")
  endif()
  if(NOT name MATCHES "^[A-Za-z_][A-Za-z0-9_]*$")
    message(FATAL_ERROR "the image name `${name}` is not a C identifier")
  endif()

  if(NOT arg_ARCHITECTURES)
    get_property(arg_ARCHITECTURES TARGET ${target} PROPERTY CUDA_ARCHITECTURES)
  endif()
  if(NOT arg_ARCHITECTURES AND CMAKE_CUDA_ARCHITECTURES)
    set(arg_ARCHITECTURES ${CMAKE_CUDA_ARCHITECTURES})
  endif()
  if(NOT arg_ARCHITECTURES)
    # It may be OFF.
    set(arg_ARCHITECTURES "")
  endif()
  list(TRANSFORM arg_ARCHITECTURES REPLACE "^([0-9]+[af]?)-virtual$" "compute_\\1")
  list(TRANSFORM arg_ARCHITECTURES REPLACE "^([0-9]+[af]?)(-real)?$" "sm_\\1")
  list(TRANSFORM arg_ARCHITECTURES REPLACE "^all-major$" "all")

  list(TRANSFORM arg_ARCHITECTURES PREPEND --arch=)
  list(TRANSFORM arg_INSTANTIATE PREPEND --instantiate=)
  list(TRANSFORM arg_INCLUDE_DIRECTORIES PREPEND --include=)
  list(TRANSFORM arg_DEFINITIONS PREPEND --define=)
  set(options ${arg_ARCHITECTURES} ${arg_INSTANTIATE} ${arg_INCLUDE_DIRECTORIES} ${arg_DEFINITIONS})
  foreach(switch simulator device-link no-bound-waits)
    string(MAKE_C_IDENTIFIER ${switch} keyword)
    string(TOUPPER ${keyword} keyword)
    if(arg_${keyword})
      list(APPEND options --${switch})
    endif()
  endforeach()

  set(environment "")
  if(CMAKE_CUDA_COMPILER AND NOT CMAKE_CUDA_COMPILER_ID STREQUAL "Clang")
    list(APPEND environment "NVCC=${CMAKE_CUDA_COMPILER}")
  endif()
  if(CMAKE_CUDA_HOST_COMPILER)
    list(APPEND environment "NVCC_CCBIN=${CMAKE_CUDA_HOST_COMPILER}")
  endif()

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/gpu_sync_images/${target}")
  set(image "${folder}/${name}.image")
  add_custom_command(OUTPUT "${image}"
    COMMAND ${CMAKE_COMMAND} -E env ${environment} $<TARGET_FILE:gpu_sync::cli> compile ${arg_SOURCES}
      "--output=${image}" "--depfile=${image}.d" ${options} -- ${arg_OPTIONS}
    DEPENDS ${arg_SOURCES} $<TARGET_FILE:gpu_sync::cli>
    DEPFILE "${image}.d"
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Building the kernel image ${name}"
    VERBATIM)

  get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
  if(CXX IN_LIST languages)
    set(source "${folder}/${name}_image.cpp")
  elseif(C IN_LIST languages)
    set(source "${folder}/${name}_image.c")
  else()
    message(FATAL_ERROR "embedding an image needs the language C or CXX to be enabled")
  endif()
  configure_file("${CMAKE_CURRENT_FUNCTION_LIST_DIR}/image.c.in" "${source}" @ONLY)
  configure_file("${CMAKE_CURRENT_FUNCTION_LIST_DIR}/image.h.in" "${folder}/${name}_image.h" @ONLY)
  # Link-time optimisation does not see the symbols that assembly defines.
  set_source_files_properties("${source}" TARGET_DIRECTORY ${target} PROPERTIES
    OBJECT_DEPENDS "${image}" COMPILE_OPTIONS -fno-lto)
  # The target may be of another folder, where the command above is not known.
  add_custom_target(${target}_${name}_image DEPENDS "${image}")
  add_dependencies(${target} ${target}_${name}_image)
  target_sources(${target} PRIVATE "${source}")
  target_include_directories(${target} PRIVATE "${folder}")
endfunction()
