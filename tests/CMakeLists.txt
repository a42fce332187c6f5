file(GLOB test_sources CONFIGURE_DEPENDS cpp/*.cpp)
add_executable(cpp-tests EXCLUDE_FROM_ALL ${test_sources})
target_link_libraries(cpp-tests PRIVATE contprof_runtime contprof_views)
add_test(NAME cpp-tests COMMAND cpp-tests)

add_library(empty_callback MODULE bench/empty_callback.cpp)
target_link_libraries(empty_callback PRIVATE contprof_recorder)
