// A CUDA program that knows nothing of contprof. It ends once the file that it is given exists.
#include <unistd.h>

#include <cstdio>

#include "tests/gpu/double/program.h"

int main(int count, char** arguments) {
  if (count != 2 || cuInit(0) != CUDA_SUCCESS) return 1;
  fake_create_context(1);
  const FakeWork work{.name = "_Z5saxpyifPfS_", .end = 1600, .device = 1, .stream = 7};
  for (int i = 0; i < 10; ++i) fake_launch("cudaLaunchKernel", nullptr, &work, 0);
  std::puts(R"(report: {"launched": 10})");
  std::fflush(stdout);
  while (access(arguments[1], F_OK) != 0) usleep(10'000);
}
