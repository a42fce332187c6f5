#pragma once

#include <future>
#include <mutex>

#include "recorder/source.h"
#include "recorder/status_text.h"

namespace contprof::nccl {

// Has a dump written when torch's NCCL watchdog finds a timeout or an error, and holds that
// thread back from aborting until it is. Nothing here needs the GIL.
//
// The older ProcessGroupNCCL has no hook, but starts a wait counter around its own dump. Its
// successor, nccl2, has no such counter, but runs abort hooks.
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

  // For the next start.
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

}  // namespace contprof::nccl
