find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

file(GLOB native_sources CONFIGURE_DEPENDS python/native/*.cpp python/native/*.c)
pybind11_add_module(_native NO_EXTRAS ${native_sources} runtime/nvtx_injection.cpp
                    runtime/nccl_plugin.cpp)
set_source_files_properties(runtime/nvtx_injection.cpp PROPERTIES COMPILE_DEFINITIONS
                            $<$<STREQUAL:$<TARGET_PROPERTY:NAME>,_native>:CONTPROF_PYTHON_MODULE>)
target_link_libraries(_native PRIVATE contprof_runtime)
# With its own C++ library it loads beside any other, such as an older one from conda.
# Torch may call it for as long as the process lives, so it is never unloaded.
target_link_options(_native PRIVATE -static-libstdc++ LINKER:-z,nodelete
                    LINKER:--version-script=${PROJECT_SOURCE_DIR}/python/native/exports.map)

if(SKBUILD)
  target_link_options(fr-dump PRIVATE -static-libstdc++)
  install(TARGETS _native LIBRARY DESTINATION contprof)
  install(FILES python/contprof.pth python/_contprof_standby.py DESTINATION .)
  install(TARGETS fr-dump RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
  if(CONTPROF_LICENCES)  # a folder with those of the libraries in NOTICE, for a wheel to give out
    install(DIRECTORY ${CONTPROF_LICENCES}/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses/libraries)
  endif()
endif()
