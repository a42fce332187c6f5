#pragma once

#include <array>
#include <atomic>

#include "recorder/source.h"
#include "recorder/sources/system/poller.h"
#include "recorder/status_text.h"

namespace contprof::nvml {

// Records the health of the program's GPUs: their readings as counters, and their errors as marks.
class NvmlSource final : public Source {
 public:
  static NvmlSource& instance();

  // For the next start.
  void configure(const Settings& settings) { settings_ = settings; }

  std::string_view name() const override { return "nvml"; }
  std::string status() const override;
  void start() override;
  void stop(bool exiting) override;
  void flush(Ticks deadline, Unfinished unfinished) override;
  void after_fork() override;

 private:
  Settings settings_;
  StatusText status_{"off: stopped"};  // while there is no current poller
  // A second, so that a restart during a slow call still records. No more, so that a stuck
  // driver does not collect a thread from each restart.
  std::array<Poller, 2> pollers_;
  std::atomic<Poller*> current_{nullptr};
};

}  // namespace contprof::nvml
