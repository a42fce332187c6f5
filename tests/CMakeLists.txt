file(GLOB test_sources CONFIGURE_DEPENDS */*_test.cpp support/*.cpp)
add_executable(cpp-tests EXCLUDE_FROM_ALL ${test_sources})
target_link_libraries(cpp-tests PRIVATE contprof_runtime contprof_output)
# The public function stats() would meet fr_dump's namespace of that name.
set_source_files_properties(support/main.cpp runtime/api_test.cpp PROPERTIES
                            SKIP_UNITY_BUILD_INCLUSION ON)
add_test(NAME cpp-tests COMMAND cpp-tests)

add_library(empty_callback MODULE bench/empty_callback.cpp)
target_link_libraries(empty_callback PRIVATE contprof_sources)
add_library(waker MODULE bench/waker.cpp)

# The tests compile these themselves. They are here for clang-tidy.
file(GLOB compiled_by_tests CONFIGURE_DEPENDS gpu/nccl_*.cpp gpu/nvml_*.cpp gpu/nvtx_*.cpp)
add_library(compiled_by_tests OBJECT EXCLUDE_FROM_ALL ${compiled_by_tests})
target_link_libraries(compiled_by_tests PRIVATE contprof_dependencies)
set_target_properties(compiled_by_tests PROPERTIES UNITY_BUILD OFF)

add_subdirectory(fuzz)
add_subdirectory(gpu)
