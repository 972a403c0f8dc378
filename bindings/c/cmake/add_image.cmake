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

  # A list inside a generator expression has come with its separators escaped.
  foreach(keyword ARCHITECTURES INCLUDE_DIRECTORIES DEFINITIONS OPTIONS)
    string(REPLACE "\\;" ";" arg_${keyword} "${arg_${keyword}}")
  endforeach()

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/gpu_sync_images/${target}")
  set(image "${folder}/${name}.image")
  # The target may be of another folder, where the command below is not known.
  set(builder ${target}_${name}_image)
  add_custom_target(${builder} DEPENDS "${image}")
  add_dependencies(${target} ${builder})

  if(NOT arg_ARCHITECTURES)
    # The target's own may be set after this call, or be OFF.
    set(own "$<TARGET_PROPERTY:${target},CUDA_ARCHITECTURES>")
    string(REPLACE ";" "$<SEMICOLON>" usual "${CMAKE_CUDA_ARCHITECTURES}")
    set(arg_ARCHITECTURES "$<IF:$<BOOL:${own}>,${own},$<$<BOOL:${usual}>:${usual}>>")
  endif()
  list(TRANSFORM arg_INSTANTIATE PREPEND --instantiate= OUTPUT_VARIABLE options)
  set(keywords ARCHITECTURES INCLUDE_DIRECTORIES DEFINITIONS)
  set(flags --arch= --include= --define=)
  foreach(keyword flag IN ZIP_LISTS keywords flags)
    # A generator expression may give any number of values. Read from a property, they can hold the
    # commas and brackets that would end the expressions here.
    set_property(TARGET ${builder} PROPERTY GPU_SYNC_${keyword} "${arg_${keyword}}")
    set(values "$<TARGET_GENEX_EVAL:${target},$<TARGET_PROPERTY:${builder},GPU_SYNC_${keyword}>>")
    set(joined "$<JOIN:${values},$<SEMICOLON>${flag}>")
    list(APPEND options "$<$<NOT:$<STREQUAL:${joined},>>:${flag}${joined}>")
  endforeach()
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

  add_custom_command(OUTPUT "${image}"
    COMMAND ${CMAKE_COMMAND} -E env ${environment} $<TARGET_FILE:gpu_sync::cli> compile ${arg_SOURCES}
      "--output=${image}" "--depfile=${image}.d" ${options} -- "${arg_OPTIONS}"
    DEPENDS ${arg_SOURCES} $<TARGET_FILE:gpu_sync::cli>
    DEPFILE "${image}.d"
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Building the kernel image ${name}"
    COMMAND_EXPAND_LISTS VERBATIM)

  get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
  if(CXX IN_LIST languages)
    set(source "${folder}/${name}_image.cpp")
  elseif(C IN_LIST languages)
    set(source "${folder}/${name}_image.c")
  else()
    message(FATAL_ERROR "embedding an image needs the language C or CXX to be enabled")
  endif()
  # Static libraries that are linked together may each have an image of this name.
  string(SHA1 symbol "${image}")
  string(PREPEND symbol gpu_sync_${name}_)
  configure_file("${CMAKE_CURRENT_FUNCTION_LIST_DIR}/image.c.in" "${source}" @ONLY)
  configure_file("${CMAKE_CURRENT_FUNCTION_LIST_DIR}/image.h.in" "${folder}/${name}_image.h" @ONLY)
  # Link-time optimisation does not see the symbols that assembly defines.
  set_source_files_properties("${source}" TARGET_DIRECTORY ${target} PROPERTIES
    OBJECT_DEPENDS "${image}" COMPILE_OPTIONS -fno-lto)
  target_sources(${target} PRIVATE "${source}")
  target_include_directories(${target} PRIVATE "${folder}")
endfunction()
