file(GLOB test_sources CONFIGURE_DEPENDS cpp/*.cpp)
add_executable(cpp-tests EXCLUDE_FROM_ALL ${test_sources})
target_link_libraries(cpp-tests PRIVATE contprof_runtime contprof_views)
add_test(NAME cpp-tests COMMAND cpp-tests)
