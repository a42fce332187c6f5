// A launch-bound training loop for gpu.py, played into the fake driver as fast as it goes.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <ctime>
#include <random>
#include <string>
#include <vector>

#include "tests/gpu/double/program.h"

namespace {

constexpr int kNames = 400;
constexpr int kShapesPerName = 4;
constexpr int kKernelsPerStep = 2500;

struct Site {
  const char* call;
  FakeWork work;
  double typical_ns;
};

std::mt19937_64 generator(1);  // NOLINT(cert-msc51-cpp): runs should be comparable

double around(double typical, double spread) {
  return std::lognormal_distribution(std::log(typical), spread)(generator);
}

// Like torch's: 100 to 700 bytes, and alike until near the end.
std::string kernel_name(int index) {
  std::string name = "_ZN2at6native29vectorized_elementwise_kernelILi4E";
  for (auto parts = 1 + generator() % 12; parts > 0; --parts) {
    name += "ZZZNS0_21gpu_kernel_impl_nocastERNS_18TensorIteratorBaseE";
  }
  return name + std::to_string(index) + "EEviT0_T1_";
}

std::vector<Site> make_step() {
  static std::vector<std::string> names(kNames);
  for (int i = 0; i < kNames; ++i) names[i] = kernel_name(i);
  std::vector<Site> step;
  for (int i = 0; i < kKernelsPerStep; ++i) {
    const auto name = static_cast<int>(generator() % kNames);
    const auto shape = static_cast<int>(generator() % kShapesPerName);
    const FakeWork work{.name = names[name].c_str(),
                        .stream = generator() % 20 == 0 ? 20U : 7U,
                        .grid = {1 + name * kShapesPerName + shape, 1 + shape, 1},
                        .block = {64 << shape, 1, 1}};
    step.push_back({name % 8 == 0 ? "cuLaunchKernel" : "cudaLaunchKernel", work, around(6000, 1)});
  }
  return step;
}

}  // namespace

// Plays one step, which ends about now. Returns how many kernels it had.
extern "C" __attribute__((visibility("default"))) int flood_step() {
  static const std::vector<Site> step = make_step();
  static std::uint32_t correlation = 0;
  constexpr double kStepNs = 60e6;
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  double cpu = static_cast<double>(time.tv_sec * 1'000'000'000 + time.tv_nsec) - kStepNs;
  double gpu = cpu;
  for (const Site& site : step) {
    // Calls that are not recorded use up ids too.
    correlation += 1 + generator() % 16;
    const double called = cpu + around(12'000, 0.6);
    cpu = called + around(5000, 0.3);
    const double started = std::max(gpu + around(1200, 0.3), cpu + around(3000, 0.3));
    gpu = started + around(site.typical_ns, 0.05);

    FakeWork work = site.work;
    work.start = std::llround(started);
    work.end = std::llround(gpu);
    work.correlation = correlation;
    fake_play_work(&work);
    const FakeCall call{site.call, static_cast<std::uint64_t>(called),
                        static_cast<std::uint64_t>(cpu), correlation};
    fake_play_call(&call);
  }
  return kKernelsPerStep;
}
