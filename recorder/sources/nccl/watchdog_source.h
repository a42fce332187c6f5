// The WatchdogSource has a dump written when torch's NCCL watchdog finds a timeout or an error, and
// holds that thread back from aborting until it is. Nothing here needs the GIL.
//
// The older ProcessGroupNCCL has no hook, but starts a wait counter around its own dump. Its
// successor, nccl2, has no such counter, but runs abort hooks.
#pragma once

#include <future>
#include <mutex>
#include <typeinfo>

#include "recorder/source.h"

namespace contprof::nccl {

class WatchdogSource final : public Source {
 public:
  using Dump = std::shared_future<std::string>;
  struct Settings {
    bool wanted = false;
    bool trusts_any_torch = false;
    Dump (*request_dump)(std::string reason) = nullptr;

    bool operator==(const Settings&) const = default;
  };

  static WatchdogSource& instance();

  // It applies from the next start.
  void configure(const Settings& settings) { settings_ = settings; }
  void set_torch_known() { is_torch_known_ = true; }

  // For torch's threads. Reports of one failure share a dump, and each of them waits for it.
  void report_failure(const char* reason) noexcept;
  void wait_for_dump() noexcept;

  std::string_view name() const override { return "nccl_watchdog"; }
  std::string status() const override { return status_.get(); }
  void start() override;
  void stop(bool exiting) override;
  void after_fork() override;

 private:
  struct Alarm {
    std::mutex mutex;
    Dump (*request_dump)(std::string reason) = nullptr;  // null while stopped
    Dump dump;
    Ticks deadline = 0;
    Ticks quiet_until = 0;
  };

  Settings settings_;
  bool is_torch_known_ = false;
  bool has_counter_ = false;
  Alarm alarm_;
  StatusText status_{"off: stopped"};
};

// These are the two ways into torch's watchdog, restated so that the build needs nothing of
// torch's. Both report to WatchdogSource, and neither can be undone.

// A counter picks its listeners at its first use, which for this one is the failure. False if
// torch has no wait counters.
bool listen_to_wait_counter();

bool has_abort_hooks();
// That of c10d::Backend. Null unless has_abort_hooks().
const std::type_info* backend_type();
// `backend` is of that type, and says that it supports abort hooks.
void add_abort_hook(void* backend);

}  // namespace contprof::nccl
