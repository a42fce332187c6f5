#pragma once

#include <atomic>

#include "recorder/source.h"
#include "recorder/status_text.h"

namespace contprof {

// Records the process's memory, page faults and CPU throttling, and torch's GPU memory.
class CounterSource final : public Source {
 public:
  static CounterSource& instance();

  // For the next start.
  void set_wanted(bool wanted);

  std::string_view name() const override { return "counters"; }
  std::string status() const override { return status_.get(); }
  void start() override;
  void stop(bool exiting) override;
  void flush(Ticks deadline, Unfinished unfinished) override;
  void after_fork() override;

 private:
  struct Worker;

  void run(Worker& worker);

  bool wanted_ = true;
  StatusText status_{"off: stopped"};
  Worker* worker_ = nullptr;  // never destroyed, since flush() may be using it
  std::atomic<Worker*> running_{nullptr};
};

}  // namespace contprof
