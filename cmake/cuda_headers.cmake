# The headers of CUPTI, CUDA, NVML and NVTX. Nothing of NVIDIA's is linked. They are required,
# so that no build silently lacks GPU support.
set(places "$ENV{CONTPROF_CUDA_INCLUDE}")
string(REPLACE ":" ";" places "${places}")
list(APPEND places ${PROJECT_SOURCE_DIR}/build/nvidia/nvidia/cu13/include)  # from ./dev
find_package(Python QUIET COMPONENTS Interpreter)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(*sys.path, sep=';', end='')"
                  OUTPUT_VARIABLE python_path)
  foreach(folder IN LISTS python_path)
    file(GLOB found ${folder}/nvidia/*/include)
    list(APPEND places ${found})
  endforeach()
endif()
foreach(toolkit IN ITEMS $ENV{CUDA_HOME} $ENV{CUDA_PATH} /usr/local/cuda)
  list(APPEND places ${toolkit}/include ${toolkit}/extras/CUPTI/include)
endforeach()

set(CUDA_INCLUDE_FOLDERS "")
foreach(header cupti_activity.h cuda.h crt/host_defines.h nvml.h nvtx3/nvToolsExt.h)
  # Not cached: an isolated build's folders are gone by the next one.
  unset(folder)
  find_path(folder ${header} HINTS ${places} NO_CACHE)
  if(NOT folder)
    message(FATAL_ERROR "Building contprof needs NVIDIA's header ${header}. Either run\n"
            "  pip install nvidia-cuda-cupti nvidia-cuda-runtime nvidia-cuda-crt nvidia-nvml-dev "
            "nvidia-nvtx\nor set CUDA_HOME to a toolkit, or CONTPROF_CUDA_INCLUDE to its folder.")
  endif()
  list(APPEND CUDA_INCLUDE_FOLDERS ${folder})
endforeach()
list(REMOVE_DUPLICATES CUDA_INCLUDE_FOLDERS)
target_include_directories(contprof_dependencies SYSTEM INTERFACE ${CUDA_INCLUDE_FOLDERS})
