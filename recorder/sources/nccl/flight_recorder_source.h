// The FlightRecorderSource attaches the entries of torch's own flight recorders to dumps.
//
// Torch may ask CUDA about them, which can block for ever. So one thread, made on first use and
// never ended, does the asking, and dumps go on without it while it is stuck.
#pragma once

#include <atomic>

#include "recorder/source.h"

namespace contprof::nccl {

class FlightRecorderSource final : public Source {
 public:
  static FlightRecorderSource& instance();

  // It applies from the next start.
  void set_wanted(bool wanted) { wanted_ = wanted; }

  std::string_view name() const override { return "torch_flight_recorder"; }
  std::string status() const override { return status_.get(); }
  void start() override;
  void stop(bool exiting) override;
  void attach(std::map<std::string, std::string>& attachments, Ticks deadline) override;
  void after_fork() override;

 private:
  class Asker;

  bool wanted_ = true;
  std::atomic<bool> is_on_{false};
  std::mutex attaching_;  // the dump thread of an earlier recording may still be at work
  Asker* asker_ = nullptr;
  StatusText status_{"off: stopped"};
};

}  // namespace contprof::nccl
