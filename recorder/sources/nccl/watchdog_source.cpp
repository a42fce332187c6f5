#include "recorder/sources/nccl/watchdog_source.h"

#include "base/log.h"
#include "recorder/sources/nccl/watchdog_hooks.h"
#include "recorder/sources/torch/abi.h"
#include "recorder/sources/torch/stream_watcher.h"

namespace contprof::nccl {
namespace {

// Torch gives its own dump 15 s, and would then begin a second.
constexpr Ticks kLongestHold = 12 * kTicksPerSecond;
// A failed group reports again on every round of its watchdog, and at every call.
constexpr Ticks kSameFailure = 60 * kTicksPerSecond;

}  // namespace

WatchdogSource& WatchdogSource::instance() {
  static auto* const source = new WatchdogSource;
  return *source;
}

void WatchdogSource::report_failure(const char* reason) noexcept try {
  StreamWatcher::instance().expect_abort();
  const std::lock_guard lock(alarm_.mutex);
  if (alarm_.request_dump == nullptr) return;
  if (now() < std::exchange(alarm_.quiet_until, now() + kSameFailure)) return;
  alarm_.deadline = now() + kLongestHold;
  alarm_.dump = alarm_.request_dump(reason);
} catch (const std::exception& error) {
  say_once(error.what());
}

void WatchdogSource::wait_for_dump() noexcept {
  std::unique_lock lock(alarm_.mutex);
  const Dump dump = alarm_.dump;
  const Ticks deadline = alarm_.deadline;
  lock.unlock();
  if (dump.valid()) dump.wait_for(std::chrono::nanoseconds((deadline - now()) * kTickNs));
}

void WatchdogSource::start() {
  const bool may_touch_torch = is_torch_known_ || settings_.trusts_any_torch;
  if (settings_.wanted && may_touch_torch && !has_counter_) has_counter_ = listen_to_wait_counter();
  status_.set(!settings_.wanted                        ? "off: collectives=off"
              : torch_abi::loaded_library() == nullptr ? "off: torch is not loaded"
              : has_counter_ || has_abort_hooks()      ? "on"
              : may_touch_torch ? "off: this torch has no hook that contprof knows"
                                : "off: torch's version is unchecked; set torch=trust");
  const std::lock_guard lock(alarm_.mutex);
  alarm_.request_dump = settings_.wanted ? settings_.request_dump : nullptr;
  alarm_.quiet_until = 0;
}

void WatchdogSource::stop(bool /*exiting*/) {
  status_.set("off: stopped");
  const std::lock_guard lock(alarm_.mutex);
  alarm_.request_dump = nullptr;
}

void WatchdogSource::after_fork() {
  status_.reset_after_fork();
  new (&alarm_) Alarm;
}

}  // namespace contprof::nccl
