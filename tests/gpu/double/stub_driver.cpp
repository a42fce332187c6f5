// The toolkit's stubs/libcuda.so, which people leave on LD_LIBRARY_PATH.
#include "program.h"

CUresult cuInit(unsigned /*flags*/) { return CUDA_ERROR_STUB_LIBRARY; }
CUresult cuDriverGetVersion(int* /*version*/) { return CUDA_ERROR_STUB_LIBRARY; }
CUresult cuDeviceGetCount(int* /*count*/) { return CUDA_ERROR_STUB_LIBRARY; }
