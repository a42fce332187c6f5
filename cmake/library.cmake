# libcontprof.so, for find_package(contprof) and contprof::contprof.
include(CMakePackageConfigHelpers)

add_library(contprof SHARED runtime/api.cpp runtime/injection.cpp runtime/nvtx_injection.cpp
            runtime/nccl_plugin.cpp)
add_library(contprof::contprof ALIAS contprof)
target_link_libraries(contprof PRIVATE contprof_runtime)
target_include_directories(contprof INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(contprof INTERFACE cxx_std_17)
target_link_options(contprof PRIVATE LINKER:-z,nodelete
                    LINKER:--version-script=${PROJECT_SOURCE_DIR}/runtime/exports.map)
set_target_properties(contprof PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 1)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/contprof)
write_basic_package_version_file(contprofConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS contprof EXPORT contprof)
install(TARGETS fr-dump)
install(DIRECTORY runtime/include/contprof TYPE INCLUDE)
install(EXPORT contprof NAMESPACE contprof:: FILE contprofConfig.cmake DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/contprofConfigVersion.cmake DESTINATION ${package_folder})
