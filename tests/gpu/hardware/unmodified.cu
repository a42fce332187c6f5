// A CUDA program that knows nothing of contprof. It prints a line and waits for its input to end.
#include <cstdio>

__global__ void fill(float* values) { values[threadIdx.x] = 1; }

int main() {
  float* values = nullptr;
  cudaMalloc(&values, 32 * sizeof(float));
  for (int i = 0; i < 5; ++i) fill<<<1, 32>>>(values);
  const cudaError_t result = cudaDeviceSynchronize();
  std::puts("done");
  std::fflush(stdout);
  while (std::getchar() != EOF) {
  }
  return result;
}
