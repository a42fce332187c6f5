// A CUDA program that uses the installed C++ API.
#include <contprof/contprof.h>

#include <cstdio>

#include "program.h"

int main() {
  contprof::start();
  if (cuInit(0) != CUDA_SUCCESS) return 1;
  fake_create_context(0);
  {
    const contprof::Span span("solve");
    const FakeWork work{.name = "_Z5saxpyifPfS_", .end = 1600, .stream = 7};
    fake_launch("cudaLaunchKernel", nullptr, &work, 0);
  }
  std::printf("report: %s\n", contprof::stats().c_str());
  return contprof::dump() ? 0 : 1;
}
