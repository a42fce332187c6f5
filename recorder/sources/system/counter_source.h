// The CounterSource records the process's memory, page faults and CPU throttling, and torch's GPU
// memory.
#pragma once

#include <atomic>
#include <string>

#include "base/clock.h"
#include "recorder/ring/writer.h"
#include "recorder/source.h"

namespace contprof {

// A counter that is read often, and written only when that says something new.
class Gauge {
 public:
  // A change of less than `step` is no news. `share` is the most of the overview lane that it
  // may fill.
  Gauge(std::string name, double step, double share, const Ring& ring);

  // With `at_once`, it is written in any case.
  void note(Writer& writer, Ticks time, double value, bool at_once);

 private:
  struct Reading {
    Ticks time = -kNever;
    double value = 0;
  };

  bool is_news(double value) const;
  void write(Writer& writer, const Reading& reading);

  std::string name_;
  double step_;
  Ticks cost_;             // the time in which its share pays for one record
  Ticks longest_silence_;  // so that every dump has its value
  Ticks paid_at_ = 0;
  Reading seen_;
  Reading written_;
};

class CounterSource final : public Source {
 public:
  static CounterSource& instance();

  // It applies from the next start.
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
