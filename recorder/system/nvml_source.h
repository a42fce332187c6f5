#pragma once

#include <array>
#include <atomic>

#include "recorder/source.h"
#include "recorder/status_text.h"
#include "recorder/system/poller.h"

namespace contprof::nvml {

// Records the load, clocks, power and temperature of the program's GPUs, as counters.
class NvmlSource final : public Source {
 public:
  static NvmlSource& instance();

  // For the next start.
  void set_wanted(bool wanted) { wanted_ = wanted; }

  std::string_view name() const override { return "nvml"; }
  std::string status() const override;
  void start() override;
  void stop(bool exiting) override;
  void after_fork() override;

 private:
  bool wanted_ = true;
  StatusText status_{"off: stopped"};  // while there is no current poller
  // A second, so that a restart during a slow call still records. No more, so that a stuck
  // driver does not collect a thread from each restart.
  std::array<Poller, 2> pollers_;
  std::atomic<Poller*> current_{nullptr};
};

}  // namespace contprof::nvml
