#include "recorder/sources/nvml/nvml_source.h"

#include <algorithm>
#include <memory>
#include <new>
#include <system_error>

#include "base/text.h"
#include "recorder/ring/span.h"

namespace contprof::nvml {
namespace {

constexpr Ticks kPeriod = kTicksPerSecond;
constexpr int kRoundsForEachCount = 10;
// One failure gives many errors.
constexpr Ticks kSameFailure = 60 * kTicksPerSecond;
constexpr Ticks kLongestFlush = ticks_from_ms(200);
constexpr Ticks kTimeToStop = kTicksPerSecond;
constexpr Ticks kTimeToAnswer = 3 * kTicksPerSecond;

}  // namespace

bool Poller::try_start(const cuda::Driver& driver, const NvmlSettings& settings) {
  if (!thread_.stop_by(now())) return false;
  settings_ = settings;
  dumped_at_ = -kNever;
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

void Poller::flush(Ticks deadline) {
  const bool is_stuck = busy_since_.load() < now() - kTimeToAnswer;
  if (has_gpus_.load() && !is_stuck)
    flush_request_.ask(thread_, std::min(deadline, now() + kLongestFlush));
}

std::string Poller::status() const {
  const Ticks since = busy_since_.load();
  const Ticks time = now();
  if (since >= time - kTimeToAnswer) return status_.get();
  return "off: the driver has not answered for " + format_seconds(to_seconds(time - since));
}

void Poller::run(const cuda::Driver& driver) {
  while (!thread_.stopping() && !driver.is_initialised()) rest_until(now() + kPeriod);
  if (thread_.stopping()) return;

  status_.set("off: NVML is starting");
  std::string why_not;
  const std::optional<Library> nvml = Library::open(why_not);
  if (!nvml) return status_.set("off: " + why_not);

  auto gpus = std::make_unique<Gpus>();
  if (!thread_.stopping()) follow(driver, *nvml, *gpus);
  has_gpus_.store(false);
  // At exit the driver may be half gone.
  if (exiting_.load()) return static_cast<void>(gpus.release());
  gpus.reset();
  nvml->shutdown();
}

// Only the devices in use, as each of a host's processes sees all of its GPUs.
void Poller::follow(const cuda::Driver& driver, const Library& nvml, Gpus& gpus) {
  std::vector<Device> unused = visible_devices(driver, nvml);
  for (std::uint64_t round = 0; !thread_.stopping(); ++round) {
    std::erase_if(unused, [&](const Device& device) {
      const bool is_used = driver.uses(device.number);
      if (is_used) gpus.emplace_back(nvml, device);
      return is_used;
    });
    has_gpus_.store(!gpus.empty());
    poll(nvml, gpus, round % kRoundsForEachCount == 0);
    for (const Ticks next = now() + kPeriod; !thread_.stopping() && now() < next;) {
      rest_until(next);
      flush_request_.serve([&] {
        DeviceReadings unheeded;  // the next round meets the same failures
        for (Gpu& gpu : gpus) check_errors(gpu, /*reads_counters=*/true, unheeded);
      });
    }
  }
}

void Poller::poll(const Library& nvml, Gpus& gpus, bool reads_counters) {
  if (gpus.empty()) return status_.set("off: the program has no context on a GPU yet");
  bool has_readings = false;
  std::optional<Failure> failure;
  for (Gpu& gpu : gpus) {
    DeviceReadings round = gpu.meter.read();
    check_errors(gpu, reads_counters, round);
    if (thread_.stopping()) return;
    for (const DeviceReading& reading : round.readings) record_counter(reading.name, reading.value);
    count_loss(Loss::kBadValue, round.failures.size());
    has_readings |= !round.readings.empty();
    if (!failure && !round.failures.empty()) failure = round.failures.front();
  }
  const std::string why = nvml.describe(failure ? failure->result : NVML_ERROR_NOT_SUPPORTED);
  status_.set(!has_readings ? "off: NVML gives no readings: " + why
              : failure     ? "on, but without " + failure->what + ": " + why
                            : "on");
}

void Poller::check_errors(Gpu& gpu, bool reads_counters, DeviceReadings& round) {
  std::vector<GpuError> errors;
  for (const nvmlReturn_t result :
       {gpu.errors.take_events(errors),
        reads_counters ? gpu.errors.read_counters(errors) : NVML_SUCCESS}) {
    if (result == NVML_SUCCESS) continue;
    round.failures.push_back({"GPU " + std::to_string(gpu.number) + " errors", result});
  }
  for (const Failure& failure : round.failures) gpu.errors.note_result(failure.result, errors);
  if (!thread_.stopping()) report(errors);
}

void Poller::report(const std::vector<GpuError>& errors) {
  const GpuError* worst = nullptr;
  for (const GpuError& error : errors) {
    record(error);
    if (error.kind.is_fatal && (worst == nullptr || error.kind.origin > worst->kind.origin))
      worst = &error;
  }
  if (worst == nullptr) return;
  if (now() < dumped_at_ + kSameFailure && worst->kind.origin <= dumped_for_) return;
  dumped_at_ = now();
  dumped_for_ = worst->kind.origin;
  settings_.request_dump(describe(*worst));
}

void Poller::rest_until(Ticks time) {
  busy_since_.store(kNever);
  if (!thread_.stopping()) thread_.sleep_until(time);
  busy_since_.store(now());
}

NvmlSource& NvmlSource::instance() {
  static auto* const source = new NvmlSource;
  return *source;
}

std::string NvmlSource::status() const {
  const Poller* poller = current_.load();
  return poller != nullptr ? poller->status() : status_.get();
}

void NvmlSource::start() {
  if (!settings_.wanted) return status_.set("off: gpu=off");
  std::string why_not;
  const std::optional<cuda::Driver> driver = cuda::Driver::load(why_not);
  if (!driver) return status_.set("off: " + why_not);
  try {
    for (Poller& poller : pollers_) {
      if (poller.try_start(*driver, settings_)) return current_.store(&poller);
    }
    status_.set("off: calls into NVML never returned");
  } catch (const std::system_error& error) {
    status_.set(std::string("off: its thread did not start: ") + error.what());
  }
}

void NvmlSource::stop(bool exiting) {
  status_.set("off: stopped");
  if (Poller* poller = current_.exchange(nullptr)) poller->stop(exiting);
}

void NvmlSource::flush(Ticks deadline, Unfinished /*unfinished*/) {
  if (Poller* poller = current_.load()) poller->flush(deadline);
}

void NvmlSource::after_fork() { new (this) NvmlSource; }

}  // namespace contprof::nvml
