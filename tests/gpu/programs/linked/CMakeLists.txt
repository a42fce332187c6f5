# A user's project. test_native.py builds it against the installed package.
cmake_minimum_required(VERSION 3.22)
project(linked LANGUAGES CXX)
find_package(contprof REQUIRED)

add_executable(linked main.cpp)
target_compile_features(linked PRIVATE cxx_std_20)
target_include_directories(linked SYSTEM PRIVATE ../../double ${CUDA_INCLUDE})
target_link_libraries(linked PRIVATE contprof::contprof ${CUDA_DRIVER})
