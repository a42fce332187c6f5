cmake_minimum_required(VERSION 3.22)
file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(contprof VERSION ${version} LANGUAGES C CXX)

option(CONTPROF_PYTHON "Build the Python module" OFF)
option(CONTPROF_TESTS "Build the C++ tests" OFF)
set(CONTPROF_SANITIZE "" CACHE STRING "A value for -fsanitize, such as thread")

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "contprof runs on Linux only.")
endif()
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
foreach(config Release RelWithDebInfo)
  string(TOUPPER ${config} config)
  string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_${config} "${CMAKE_CXX_FLAGS_${config}}")
endforeach()

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/cuda_headers.cmake)

include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/runtime/include)
add_compile_definitions(CONTPROF_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -ffunction-sections -fdata-sections
                    -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
# GCC 12 mistakes a matched pair in msgpack's zone for a mismatch.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-mismatched-new-delete>)
add_link_options(LINKER:--gc-sections)
if(CONTPROF_SANITIZE)
  # TSan cannot model fences. Here they only order relaxed atomics, which it does not check.
  add_compile_options(-fsanitize=${CONTPROF_SANITIZE} -fno-sanitize-recover=all
                      $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
  add_link_options(-fsanitize=${CONTPROF_SANITIZE})
endif()

# A library is every .cpp file in its folders, compiled as one unit, since parsing headers and
# instantiating their templates is most of the work. .ci/check_layout.py says who may include whom.
option(CMAKE_UNITY_BUILD "Compile each library as one unit" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
function(contprof_library name)
  cmake_parse_arguments(arg "" "" "FOLDERS;USES" ${ARGN})
  list(TRANSFORM arg_FOLDERS APPEND /*.cpp)
  file(GLOB sources CONFIGURE_DEPENDS ${arg_FOLDERS})
  # Only the shared libraries have these entry points.
  list(FILTER sources EXCLUDE REGEX "/runtime/(.*injection|nccl_plugin)\\.cpp$")
  add_library(contprof_${name} STATIC ${sources})
  target_link_libraries(contprof_${name} PUBLIC ${arg_USES})
endfunction()

# What runs in the host.
contprof_library(base FOLDERS base USES contprof_dependencies)
# See base/static_guard.cpp.
target_link_options(contprof_base INTERFACE
                    LINKER:--wrap=__cxa_guard_acquire,--wrap=__cxa_guard_release,--wrap=__cxa_guard_abort)
contprof_library(recorder FOLDERS recorder recorder/memory recorder/pace recorder/ring
                 recorder/sources/native_stacks USES contprof_base)
file(GLOB source_folders CONFIGURE_DEPENDS recorder/sources/*)
list(FILTER source_folders EXCLUDE REGEX native_stacks$)
contprof_library(sources FOLDERS recorder/budget ${source_folders} USES contprof_recorder)
contprof_library(dump FOLDERS dump dump/* USES contprof_recorder ${LZ4_LIBRARY})
contprof_library(triggers FOLDERS triggers triggers/* USES contprof_dump contprof_sources)
contprof_library(runtime FOLDERS runtime USES contprof_triggers)
set_source_files_properties(base/fmt.cpp runtime/api.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# The offline tool.
contprof_library(input FOLDERS fr_dump/model fr_dump/model/* fr_dump/input fr_dump/input/*
                 fr_dump/select USES contprof_dump ${ZLIB_LIBRARY})
contprof_library(analysis FOLDERS fr_dump/analysis fr_dump/analysis/* fr_dump/analysis/*/*
                 USES contprof_input)
contprof_library(output FOLDERS fr_dump/output fr_dump/output/* fr_dump/output/*/*
                 USES contprof_analysis ${SQLITE_LIBRARY})
include(cmake/report_page.cmake)
if(CONTPROF_SANITIZE AND NOT CONTPROF_SANITIZE MATCHES fuzzer)
  # Their tests are short, and optimising them would take minutes.
  set_property(TARGET contprof_input contprof_analysis contprof_output APPEND PROPERTY
               COMPILE_OPTIONS -O0)
endif()
file(GLOB cli_sources CONFIGURE_DEPENDS fr_dump/cli/*.cpp)
add_executable(fr-dump ${cli_sources})
target_link_libraries(fr-dump PRIVATE contprof_output)

if(CONTPROF_PYTHON OR SKBUILD)
  include(cmake/python.cmake)
endif()
if(NOT SKBUILD)
  include(cmake/library.cmake)
endif()
if(CONTPROF_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
