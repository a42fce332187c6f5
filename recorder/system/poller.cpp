#include "recorder/system/poller.h"

#include "recorder/ring/span.h"
#include "recorder/text.h"

namespace contprof::nvml {
namespace {

constexpr Ticks kPeriod = kTicksPerSecond;
constexpr Ticks kTimeToStop = kTicksPerSecond;
constexpr Ticks kTimeToAnswer = 3 * kTicksPerSecond;

}  // namespace

bool Poller::try_start(const cuda::Driver& driver) {
  if (!thread_.stop_by(now())) return false;
  status_.set("off: the program has not initialised CUDA yet");
  busy_since_.store(now());
  const auto body = [this, driver](BackgroundThread&) {
    run(driver);
    busy_since_.store(kNever);
  };
  thread_.start("contprof-nvml", body, Files::kPrograms);
  return true;
}

void Poller::stop(bool exiting) {
  exiting_.store(exiting);
  thread_.stop_by(now() + kTimeToStop);
}

std::string Poller::status() const {
  const Ticks since = busy_since_.load();
  const Ticks time = now();
  if (since >= time - kTimeToAnswer) return status_.get();
  return "off: the driver has not answered for " + format_seconds(to_seconds(time - since));
}

void Poller::run(const cuda::Driver& driver) {
  while (!thread_.stopping() && !driver.is_initialised()) rest();
  if (thread_.stopping()) return;

  status_.set("off: NVML is starting");
  std::string why_not;
  const std::optional<Library> nvml = Library::open(why_not);
  if (!nvml) return status_.set("off: " + why_not);

  std::vector<DeviceMeter> meters;
  if (!thread_.stopping()) {
    for (const Device& device : visible_devices(driver, *nvml)) meters.emplace_back(*nvml, device);
  }
  for (; !thread_.stopping(); rest()) poll(*nvml, meters);
  // At exit the driver may be half gone.
  if (!exiting_.load()) nvml->shutdown();
}

void Poller::poll(const Library& nvml, std::vector<DeviceMeter>& meters) {
  bool has_readings = false;
  nvmlReturn_t failure = NVML_ERROR_NOT_SUPPORTED;
  for (DeviceMeter& meter : meters) {
    const Round round = meter.read();
    if (thread_.stopping()) return;
    for (const Reading& reading : round.readings) record_counter(reading.name, reading.value);
    count_loss(Loss::kBadValue, round.failures.size());
    has_readings |= !round.readings.empty();
    if (!round.failures.empty()) failure = round.failures.back();
  }
  status_.set(has_readings ? "on" : "off: NVML gives no readings: " + nvml.describe(failure));
}

void Poller::rest() {
  busy_since_.store(kNever);
  if (!thread_.stopping()) thread_.sleep_until(now() + kPeriod);
  busy_since_.store(now());
}

}  // namespace contprof::nvml
