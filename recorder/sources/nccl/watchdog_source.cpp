#include "recorder/sources/nccl/watchdog_source.h"

#include <link.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "base/log.h"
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
  torch::StreamWatcher::instance().expect_abort();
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
  status_.set(!settings_.wanted                     ? "off: collectives=off"
              : torch::loaded_libtorch() == nullptr ? "off: torch is not loaded"
              : has_counter_ || has_abort_hooks()   ? "on"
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

// These mirror c10/util/WaitCounter.h. They have external linkage, so that the compiler cannot
// conclude that their virtual functions are never called.
class CounterListener {
 public:
  using Time = std::chrono::steady_clock::time_point;

  virtual ~CounterListener() = default;
  virtual std::intptr_t start(Time /*time*/) noexcept {
    // Torch starts the same counter for a dump that is asked for through its pipe.
    const char* pipe = std::getenv("TORCH_NCCL_DEBUG_INFO_PIPE_FILE");
    WatchdogSource::instance().report_failure(
        pipe != nullptr && *pipe != 0
            ? "torch's NCCL watchdog reported a timeout or an error, or its pipe was written to"
            : "torch's NCCL watchdog reported a timeout or an error");
    return 0;
  }
  // Only now, so that torch's own dump is not held up.
  virtual void stop(Time /*time*/, std::intptr_t /*context*/) noexcept {
    WatchdogSource::instance().wait_for_dump();
  }
};

class CounterListenerFactory {
 public:
  virtual ~CounterListenerFactory() = default;
  virtual std::unique_ptr<CounterListener> create(std::string_view key) noexcept {
    if (key != "pytorch.ProcessGroupNCCL__dumpDebuggingInfo") return nullptr;
    return std::unique_ptr<CounterListener>(new (std::nothrow) CounterListener);
  }
};

namespace {

void* symbol_in(const char* library_name, const char* name) {
  void* library = dlopen(library_name, RTLD_LAZY | RTLD_NOLOAD);
  return library != nullptr ? dlsym(library, name) : nullptr;
}

void* cuda_symbol(const char* name) { return symbol_in("libtorch_cuda.so", name); }

const void* backend_type_symbol() { return cuda_symbol("_ZTIN4c10d7BackendE"); }

// Which of Backend's virtual functions is registerAbortHook. That moves between releases, so it
// is read from the virtual table of nccl2's backend, whose own is exported.
std::optional<std::size_t> abort_hook_slot() {
  const void* function =
      cuda_symbol("_ZN4c10d5nccl216ProcessGroupNCCL17registerAbortHookElSt8functionIFvvEE");
  auto* table = static_cast<void**>(cuda_symbol("_ZTVN4c10d5nccl216ProcessGroupNCCLE"));
  Dl_info info{};
  void* symbol = nullptr;
  if (function == nullptr || table == nullptr ||
      dladdr1(static_cast<void*>(table), &info, &symbol, RTLD_DL_SYMENT) == 0 ||
      symbol == nullptr) {
    return std::nullopt;
  }
  // The functions come after an offset and the type. In the type, the third word is the base
  // class only if there is no other, and only then are the slots the base's.
  if (table[1] == nullptr || static_cast<void**>(table[1])[2] != backend_type_symbol()) {
    return std::nullopt;
  }
  const auto slots =
      std::span(table, static_cast<ElfW(Sym)*>(symbol)->st_size / sizeof(void*)).subspan(2);
  const auto found = std::ranges::find(slots, function);
  return found != slots.end() ? std::optional<std::size_t>(found - slots.begin()) : std::nullopt;
}

}  // namespace

bool listen_to_wait_counter() {
  using Register = void(std::unique_ptr<CounterListenerFactory>);
  auto* add = reinterpret_cast<Register*>(
      symbol_in("libc10.so",
                "_ZN3c107monitor6detail26registerWaitCounterBackendESt10unique_ptrINS1_"
                "27WaitCounterBackendFactoryIfESt14default_deleteIS3_EE"));
  if (add != nullptr) add(std::make_unique<CounterListenerFactory>());
  return add != nullptr;
}

bool has_abort_hooks() { return abort_hook_slot().has_value(); }

const std::type_info* backend_type() {
  return has_abort_hooks() ? static_cast<const std::type_info*>(backend_type_symbol()) : nullptr;
}

void add_abort_hook(void* backend) {
  constexpr std::int64_t kHookId = 0x636f6e7470726f66;  // "contprof"
  using Register = void(void* backend, std::int64_t id, std::function<void()> hook);
  const std::optional<std::size_t> slot = abort_hook_slot();
  if (!slot) return;
  (*static_cast<Register***>(backend))[*slot](backend, kHookId, [] {
    WatchdogSource::instance().report_failure(
        "torch's NCCL watchdog reported a timeout or an error, or the group was aborted");
    WatchdogSource::instance().wait_for_dump();
  });
}

}  // namespace contprof::nccl
