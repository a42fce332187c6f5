#pragma once

#include <string>

#include "base/clock.h"

namespace contprof {

class Ring;
class Writer;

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

}  // namespace contprof
