# Each stand-in has a folder of its own, to be put on LD_LIBRARY_PATH.
function(stand_in target folder name version)
  add_library(${target} SHARED ${ARGN})
  target_include_directories(${target} SYSTEM PRIVATE ${CUDA_INCLUDE_FOLDERS})
  target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)
  target_link_options(${target} PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version}
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
endfunction()

# The double's names of calls are those of NVIDIA's headers.
set(call_names "")
foreach(domain RUNTIME DRIVER)
  string(TOLOWER cupti_${domain}_cbid.h header)
  unset(path)
  find_file(path ${header} HINTS ${CUDA_INCLUDE_FOLDERS} NO_CACHE REQUIRED)
  set(pattern "CUPTI_${domain}_TRACE_CBID_(_*cu[A-Za-z0-9_]+) *= *([0-9]+)")
  file(STRINGS ${path} lines REGEX ${pattern})
  foreach(line IN LISTS lines)
    string(REGEX MATCH ${pattern} found "${line}")
    string(APPEND call_names
           "{{CUPTI_CB_DOMAIN_${domain}_API, ${CMAKE_MATCH_2}}, \"${CMAKE_MATCH_1}\"},\n")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT call_names.inc CONTENT "${call_names}")

function(cupti_double release major api_version)
  set(target cupti_double_${major})
  stand_in(${target} cupti-${release} cupti ${major}
           double/cupti.cpp double/buffers.cpp double/records.cpp)
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  target_compile_definitions(${target} PRIVATE DOUBLE_API_VERSION=${api_version})
  # libtorch asks for symbols of the version libcupti.so.13.
  target_link_options(${target} PRIVATE LINKER:--default-symver)
endfunction()

stand_in(fake_driver driver cuda 1 double/driver.cpp)
stand_in(stub_driver stub cuda 1 double/stub_driver.cpp)
cupti_double(12.4 12 22)
cupti_double(13.0 13 130001)

add_library(cupti_layout_check OBJECT layout_check.cpp)
target_include_directories(cupti_layout_check SYSTEM PRIVATE ${CUDA_INCLUDE_FOLDERS})

add_library(replay_recorder MODULE replay_recorder.cpp)
target_link_libraries(replay_recorder PRIVATE contprof_runtime)

add_library(gpu_flood MODULE ../bench/gpu_flood.cpp)
add_executable(unmodified_program programs/unmodified.cpp)
foreach(target gpu_flood unmodified_program)
  target_include_directories(${target} SYSTEM PRIVATE ${CUDA_INCLUDE_FOLDERS})
  target_link_libraries(${target} PRIVATE fake_driver)
endforeach()
