#include "recorder/sources/system/nvml_source.h"

#include <new>
#include <system_error>

namespace contprof::nvml {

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
